//! Serves Lambda's runtime API: converts each SQS event to records, and responds with those to redeliver.

use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use shared::broker::sqs::SqsBroker;
use shared::config::Settings;
use shared::error::ValidationError;
use shared::telemetry;

use super::context::FunctionContext;
use super::deadline::Deadline;
use super::invocation::Invocation;
use super::record::Record;
use crate::error::{Error, format_error_chain};

/// Timeout for the queries that prune receipts at the end of an invocation.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LambdaFunction {
    context: FunctionContext,
    broker: SqsBroker,
}

impl LambdaFunction {
    /// Fails with [`Error::Validation`] unless the broker in `settings` is SQS.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        Ok(Self { broker: SqsBroker::from_settings(settings)?, context: FunctionContext::new(settings) })
    }

    /// Handles invocations until the runtime API becomes unavailable.
    pub async fn serve(&self) -> Result<(), Error> {
        let handler = service_fn(|event: LambdaEvent<SqsEvent>| async move {
            let deadline = Deadline::new(event.context.deadline, shared::clock::now());
            let response = Box::pin(self.handle_event(event.payload, deadline)).await;
            // Lambda freezes the process as soon as it has the response.
            telemetry::flush(deadline.time_until_response().min(telemetry::FLUSH_TIMEOUT)).await;
            response.map_err(|error| Diagnostic { error_type: "NotAnSqsEvent".into(), error_message: error.0 })
        });
        lambda_runtime::run(handler).await.map_err(|error| Error::LambdaRuntime(format_error_chain(&*error)))
    }

    async fn handle_event(&self, event: SqsEvent, deadline: Deadline) -> Result<SqsBatchResponse, ValidationError> {
        let records = event.records.into_iter().map(|message| Record::from_message(message, &self.context.project));
        let records = records.collect::<Result<Vec<_>, _>>()?;
        let is_deletable = Invocation::new(&self.context, &self.broker, &records, deadline).run().await;
        let records_to_redeliver = records.iter().zip(is_deletable).filter(|(_, is_deletable)| !is_deletable);
        let mut response = SqsBatchResponse::default();
        response.set_failures(records_to_redeliver.map(|(record, _)| &record.message_id));
        if deadline.time_until_response() > 4 * MAINTENANCE_TIMEOUT {
            // The outer timeout leaves time to cancel a query that has exceeded the inner one.
            let maintenance = self.context.executor.run_maintenance(MAINTENANCE_TIMEOUT);
            let _ = tokio::time::timeout(2 * MAINTENANCE_TIMEOUT, maintenance).await;
        }
        Ok(response)
    }
}
