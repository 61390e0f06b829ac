//! The console's HTML pages. Every page works without JavaScript, which adds only live updates and keyboard shortcuts.

mod assets;
mod audit_log;
mod backfills;
mod dead_letters;
mod dependencies;
mod error_page;
mod layout;
mod lineage;
mod login;
mod notice;
mod overview;
mod run;
mod runs;
mod task;
mod task_health;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
pub use error_page::render_error_page;

use crate::context::AppState;

/// Returns the routes that require authentication.
pub fn build_router() -> Router {
    Router::new()
        .route("/", get(overview::show_overview))
        .route("/tasks/{key}", get(task::show_task))
        .route("/tasks/{key}/trigger", post(task::trigger_task))
        .route("/tasks/{key}/pause", post(task::pause_task))
        .route("/tasks/{key}/resume", post(task::resume_task))
        .route("/runs", get(runs::list_runs))
        .route("/runs/{id}", get(run::show_run))
        .route("/runs/{id}/message", get(run::get_raw_message))
        .route("/runs/{id}/cancel", post(run::cancel_run))
        .route("/runs/{id}/rerun", post(run::rerun_run))
        .route("/dead-letters", get(dead_letters::list_dead_letters).post(dead_letters::handle_action))
        .route("/dead-letters/unrecorded", get(dead_letters::list_orphaned_dead_letters))
        .route("/backfills", get(backfills::list_backfills).post(backfills::start_backfill))
        .route("/backfills/{number}", get(backfills::show_backfill))
        .route("/backfills/{number}/cancel", post(backfills::cancel_backfill))
        .route("/dependencies", get(dependencies::show_dependencies))
        .route("/lineage", get(lineage::show_lineage))
        .route("/changes", get(audit_log::list_audit_entries))
}

/// Returns the routes that are available without authentication.
pub fn build_public_router() -> Router<Arc<AppState>> {
    Router::new()
        .route("/login", get(login::show_login_form).post(login::log_in))
        .route("/logout", post(login::log_out))
        .merge(assets::build_router())
}
