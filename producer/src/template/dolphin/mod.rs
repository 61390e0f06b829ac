//! DolphinScheduler's time expressions, which are written between `$[` and `]`.

mod arithmetic;
mod expression;
mod pattern;

pub(super) use expression::{Expression, resembles_expression, resolve_system_parameter};
