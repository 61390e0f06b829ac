//! Implements SQLite's math functions. The sqlite3 shell has them, but the bundled library is compiled without
//! `SQLITE_ENABLE_MATH_FUNCTIONS`, and only an environment variable at build time could add that flag.

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type UnaryFunction = (&'static str, fn(f64) -> f64);
type BinaryFunction = (&'static str, fn(f64, f64) -> f64);

/// These return an integer argument unchanged.
const ROUNDING_FUNCTIONS: [UnaryFunction; 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const LOGARITHM_FUNCTIONS: [UnaryFunction; 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];
#[rustfmt::skip]
const UNARY_FUNCTIONS: [UnaryFunction; 16] = [
    ("acos", f64::acos), ("acosh", f64::acosh), ("asin", f64::asin), ("asinh", f64::asinh), ("atan", f64::atan),
    ("atanh", f64::atanh), ("cos", f64::cos), ("cosh", f64::cosh), ("sin", f64::sin), ("sinh", f64::sinh),
    ("tan", f64::tan), ("tanh", f64::tanh), ("degrees", f64::to_degrees), ("radians", f64::to_radians),
    ("exp", f64::exp), ("sqrt", f64::sqrt),
];
const BINARY_FUNCTIONS: [BinaryFunction; 5] = [
    ("atan2", f64::atan2),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
];

/// An argument outside a function's domain produces NaN, which SQLite converts to NULL.
pub fn register_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING_FUNCTIONS {
        connection.create_scalar_function(name, 1, flags, move |context| {
            Ok(match get_numeric_argument(context, 0) {
                Value::Real(x) => Value::Real(round(x)),
                other => other,
            })
        })?;
    }
    for (name, log) in LOGARITHM_FUNCTIONS {
        connection.create_scalar_function(name, 1, flags, move |context| {
            Ok(get_real_argument(context, 0).filter(|x| *x > 0.0).map(log))
        })?;
    }
    for (name, apply) in UNARY_FUNCTIONS {
        connection
            .create_scalar_function(name, 1, flags, move |context| Ok(get_real_argument(context, 0).map(apply)))?;
    }
    for (name, apply) in BINARY_FUNCTIONS {
        let function = move |context: &mut Context| {
            Ok(get_real_argument(context, 0).zip(get_real_argument(context, 1)).map(|(x, y)| apply(x, y)))
        };
        connection.create_scalar_function(name, 2, flags, function)?;
    }
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

fn get_numeric_argument(context: &Context, index: usize) -> Value {
    match context.get_raw(index) {
        ValueRef::Integer(integer) => Value::Integer(integer),
        ValueRef::Real(x) => Value::Real(x),
        other => {
            let text = other.as_str().unwrap_or_default().trim();
            let parse_real = || text.parse().ok().filter(|x: &f64| x.is_finite()).map_or(Value::Null, Value::Real);
            text.parse().map_or_else(|_| parse_real(), Value::Integer)
        }
    }
}

fn get_real_argument(context: &Context, index: usize) -> Option<f64> {
    match get_numeric_argument(context, index) {
        Value::Integer(integer) => Some(integer as f64),
        Value::Real(x) => Some(x),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_match_the_sqlite_shell() {
        let connection = Connection::open_in_memory().unwrap();
        register_functions(&connection).unwrap();
        for (expression, expected) in [
            ("ceil(3)", Value::Integer(3)),
            ("floor('-1.5')", Value::Real(-2.0)),
            ("log(100)", Value::Real(2.0)),
            ("log(2, 4)", Value::Real(2.0)),
            ("ln(0)", Value::Null),
            ("sqrt(-1)", Value::Null),
            ("pow('x', 2)", Value::Null),
        ] {
            let actual: Value = connection.query_row(&format!("SELECT {expression}"), [], |row| row.get(0)).unwrap();
            assert_eq!(actual, expected, "{expression}");
        }
    }
}
