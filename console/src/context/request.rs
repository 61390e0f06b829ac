//! The context of one authenticated request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::Timestamp;
use producer::commands::backfill::{self, BackfillPlan, BackfillRequest};

use super::app_state::AppState;
use crate::auth::Identity;
use crate::config::Role;
use crate::error::{Error, Result};

/// The `authenticate` middleware stores this in the request's extensions, and a handler extracts it.
#[derive(Clone)]
pub struct RequestContext {
    pub state: Arc<AppState>,
    /// Records the caller as the actor of audit entries.
    pub producer: producer::Context,
    pub identity: Identity,
    /// When the request was received.
    pub now: Timestamp,
}

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let context = parts.extensions.remove();
        context.ok_or_else(|| Error::http(StatusCode::UNAUTHORIZED, "request has no authenticated identity"))
    }
}

impl RequestContext {
    pub fn is_operator(&self) -> bool {
        self.identity.role == Role::Operator
    }

    /// Plans a backfill on a blocking thread, one request at a time, because a long range is CPU-bound.
    pub async fn plan_backfill(&self, request: BackfillRequest) -> producer::Result<BackfillPlan> {
        let _guard = self.state.backfill_planning_lock.lock().await;
        let (producer, now) = (self.producer.clone(), self.now);
        tokio::task::spawn_blocking(move || backfill::plan_backfill(&producer, request, now)).await?
    }
}
