//! The description of a dialect's clock functions, and of the syntax that affects pinning them.

/// There is no `Default`, so a new dialect must state every value.
pub(super) struct ClockSpec {
    /// The first entry is the plain current timestamp, whose replacement `{@now}` uses.
    pub functions: &'static [ClockFunction],
    /// The SQL for `{@live_now}`.
    pub live_timestamp: &'static str,
    pub implicit_clocks: ImplicitClocks,
    /// A function can be called by its quoted name.
    pub allows_quoted_function_names: bool,
    /// The schema that may qualify a built-in function.
    pub built_in_schema: Option<&'static str>,
    pub variable_syntax: VariableSyntax,
    pub column_naming: ColumnNaming,
    /// The schema of objects that are dropped with the session.
    pub temporary_schema: Option<&'static str>,
    /// The first words of statements that define an object, in addition to CREATE and ALTER.
    pub extra_definition_verbs: &'static [&'static str],
    /// Words in ALTER TABLE that start a clause which is evaluated immediately and not stored.
    pub immediate_alter_keywords: &'static [&'static str],
    /// Rows are changed with `ALTER TABLE … UPDATE a = 1`, which has no SET, and the keywords of such mutations also
    /// occur in the stored clauses MODIFY TTL and MODIFY QUERY.
    pub has_alter_table_mutations: bool,
    /// INSERT ALL has one INTO clause for each table.
    pub has_multi_table_insert: bool,
    /// `insert(…)` is a string function, even after THEN.
    pub has_insert_function: bool,
}

/// The ways to read the clock other than by a function in [`ClockSpec::functions`].
#[derive(Clone, Copy)]
pub(super) enum ImplicitClocks {
    None,
    /// PostgreSQL's `'now'` and `'today'` as times, and `age(x)`.
    SpecialLiteralsAndAge,
    /// Spark's `date 'today'`, which Hive does not have.
    NonPortableSpecialLiterals,
    /// SQLite's date functions with `'now'`, or without a time argument.
    DateFunctionArguments,
    /// MySQL's `@@timestamp`.
    TimestampVariable,
    /// ClickHouse's `now` without parentheses.
    UncalledFunctions,
}

/// How a variable is written, whose name may equal that of a clock function.
#[derive(Clone, Copy)]
pub(super) enum VariableSyntax {
    None,
    /// `@name`
    AtSign,
    /// `:name`, `@name` or `$name`, without whitespace.
    BindParameter,
}

/// How the server names a result column that has no alias. Pinning adds an alias to keep that name.
#[derive(Clone, Copy)]
pub(super) enum ColumnNaming {
    /// No alias is added.
    NotPreserved,
    FunctionName,
    ExpressionText,
}

/// Clock functions with the same value, and an expression that has this value and type at a fixed instant.
pub(super) struct ClockFunction {
    /// A name that ends in `()` is a clock function only when it is called. The others are keywords.
    pub names: &'static [&'static str],
    pub arguments: Arguments,
    /// The number of fractional digits in the instant. If it is 0, a precision argument overrides it.
    pub fraction_digits: usize,
    /// The SQL of a timestamp replacement, in which `{p}` is the precision argument in parentheses, if there is one.
    pub sql: &'static str,
}

/// The optional arguments of a clock function.
#[derive(Clone, Copy)]
pub(super) enum Arguments {
    /// With arguments, the function does not read the clock.
    None,
    Precision,
    /// The arguments are kept, and this SQL replaces the name and the opening parenthesis.
    Forwarded(&'static str),
}
