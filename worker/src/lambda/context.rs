//! The state that a Lambda function keeps between invocations.

use std::sync::Arc;

use shared::config::Settings;

use crate::delivery::CancelRequests;
use crate::executor::Executor;

pub struct FunctionContext {
    pub project: String,
    pub executor: Arc<Executor>,
    pub cancel_requests: CancelRequests,
}

impl FunctionContext {
    pub fn new(settings: &Settings) -> Self {
        Self {
            project: settings.name.clone(),
            executor: Executor::new(settings),
            cancel_requests: CancelRequests::default(),
        }
    }
}
