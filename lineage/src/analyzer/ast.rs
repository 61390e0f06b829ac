//! Accessors for sqlparser's syntax tree that do not depend on scope or dialect.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, JsonPathElem, SetExpr, SetOperator};

/// The operands of a set operation after the first, each with the operator that precedes it.
pub(super) type SetOperands<'ast> = Vec<(&'ast SetOperator, &'ast SetExpr)>;

/// Returns the first operand of `body` and the remaining operands in order. The chain is flattened iteratively, because
/// it is left-nested and may be very long.
pub(super) fn flatten_set_operation(mut body: &SetExpr) -> (&SetExpr, SetOperands<'_>) {
    let mut operands = Vec::new();
    while let SetExpr::SetOperation { left, op, right, .. } = body {
        operands.push((op, &**right));
        body = left;
    }
    operands.reverse();
    (body, operands)
}

/// Returns the value of a positional or named argument.
pub(super) fn get_argument_value(argument: &FunctionArg) -> &FunctionArgExpr {
    let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) = argument;
    arg
}

/// Iterates over the values of `arguments`, skipping wildcards.
pub(super) fn iter_argument_expressions(arguments: &[FunctionArg]) -> impl Iterator<Item = &Expr> {
    arguments.iter().filter_map(|argument| match get_argument_value(argument) {
        FunctionArgExpr::Expr(expr) => Some(expr),
        _ => None,
    })
}

/// Appends the operands of `expr` to `operands`. The match is exhaustive, so that a new expression variant in sqlparser
/// causes a compile error instead of missing edges.
pub(super) fn collect_operands<'ast>(expr: &'ast Expr, operands: &mut Vec<&'ast Expr>) {
    match expr {
        Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr)
        | Expr::Nested(expr)
        | Expr::OuterJoin(expr)
        | Expr::Prior(expr)
        | Expr::IsJson { expr, .. }
        | Expr::IsNormalized { expr, .. }
        | Expr::UnaryOp { expr, .. }
        | Expr::Convert { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::Extract { expr, .. }
        | Expr::Ceil { expr, .. }
        | Expr::Floor { expr, .. }
        | Expr::Collate { expr, .. }
        | Expr::Named { expr, .. }
        | Expr::Prefixed { value: expr, .. } => operands.push(expr),
        Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::BinaryOp { left, right, .. }
        | Expr::AnyOp { left, right, .. }
        | Expr::AllOp { left, right, .. }
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::ILike { expr: left, pattern: right, .. }
        | Expr::SimilarTo { expr: left, pattern: right, .. }
        | Expr::RLike { expr: left, pattern: right, .. }
        | Expr::AtTimeZone { timestamp: left, time_zone: right }
        | Expr::Position { expr: left, r#in: right } => operands.extend([&**left, &**right]),
        Expr::MemberOf(member) => operands.extend([&*member.value, &*member.array]),
        Expr::Between { expr, low, high, .. } => operands.extend([&**expr, &**low, &**high]),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            operands.extend([Some(&**expr), substring_from.as_deref(), substring_for.as_deref()].into_iter().flatten());
        }
        Expr::Trim { expr, trim_what, trim_characters, .. } => {
            operands.extend(trim_characters.iter().flatten().chain(trim_what.as_deref()).chain([&**expr]));
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            operands.extend([&**expr, &**overlay_what, &**overlay_from].into_iter().chain(overlay_for.as_deref()));
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            operands.extend(conditions.iter().flat_map(|when| [&when.condition, &when.result]));
            operands.extend(operand.as_deref().into_iter().chain(else_result.as_deref()));
        }
        Expr::JsonAccess { value, path } => {
            operands.push(value);
            operands.extend(path.path.iter().filter_map(|step| match step {
                JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => Some(key),
                JsonPathElem::Dot { .. } => None,
            }));
        }
        Expr::GroupingSets(sets) | Expr::Cube(sets) | Expr::Rollup(sets) => operands.extend(sets.iter().flatten()),
        Expr::Tuple(values) | Expr::Struct { values, .. } => operands.extend(values),
        Expr::Array(array) => operands.extend(&array.elem),
        Expr::Dictionary(fields) => operands.extend(fields.iter().map(|field| &*field.value)),
        Expr::Map(map) => operands.extend(map.entries.iter().flat_map(|entry| [&*entry.key, &*entry.value])),
        Expr::Interval(interval) => operands.push(&interval.value),
        Expr::Value(_) | Expr::TypedString(_) | Expr::Wildcard(_) => {}
        // These variants need name resolution, and are handled by `Analyzer::visit_expression`.
        Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::CompoundFieldAccess { .. }
        | Expr::MatchAgainst { .. }
        | Expr::QualifiedWildcard(..)
        | Expr::Function(_)
        | Expr::Lambda(_)
        | Expr::Subquery(_)
        | Expr::Exists { .. }
        | Expr::In { .. } => {}
    }
}
