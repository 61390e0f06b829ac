//! State that handlers receive: one [`AppState`] per server, and one [`RequestContext`] per authenticated request.

mod app_state;
mod queue_depths;
mod request;

pub use app_state::AppState;
pub use request::RequestContext;
