//! Templates: macros, parameters and clock functions.

mod clocks;
mod fixture;
mod fuzz;
mod parsing;
mod pinned_clocks;
mod plain;
mod session_date;
mod times;
mod values;
mod warehouses;
