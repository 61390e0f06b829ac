//! Reusable parts of pages. Components receive their data as arguments and never call the store. Each renders through
//! an Askama template, which escapes its values.

pub mod audit_table;
pub mod badge;
pub mod calendar;
pub mod chart;
pub mod code_block;
pub mod description_list;
pub mod format;
pub mod graph;
pub mod health_issue;
pub mod link;
pub mod param_field;
pub mod payload;
pub mod progress_bar;
pub mod recent_runs;
pub mod result_table;
pub mod run_event_table;
pub mod run_table;
pub mod time_label;
pub mod urls;
