//! One handler per task kind, and the dispatch from a message's payload to its handler.

pub mod http;
pub mod kafka;
pub mod sql;
pub mod sync;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use shared::protocol::message::Message;
use shared::protocol::payload::Payload;
use shared::sql::{Guarantee, Script};

use crate::cancellation::Cancellation;
use crate::error::RunError;
use crate::pool::Datasources;
use crate::run_context::{Completion, RunContext};

/// Executes one attempt of `run`. When the future completes, no query of the attempt is still running on a server.
///
/// Each handler's future is boxed separately, so that a run allocates only the state of its own kind.
pub fn execute<'a>(
    run: &'a RunContext,
    datasources: &'a Datasources,
    cancellation: &'a Cancellation,
) -> BoxFuture<'a, Result<Completion, RunError>> {
    match &run.message.payload {
        Payload::Sql(sql) => sql::execute_script(sql, run, datasources, cancellation).boxed(),
        Payload::Sync(payload) => sync::execute_sync(payload, run, datasources, cancellation).boxed(),
        Payload::Http(request) => http::execute_request(request, run, datasources, cancellation).boxed(),
        Payload::Kafka(record) => kafka::produce_record(record, run, datasources, cancellation).boxed(),
    }
}

/// Waits for any delivery of `run` that is still executing, and returns the completion that its receipt records.
pub fn recover_completion<'a>(
    run: &'a RunContext,
    datasources: &'a Datasources,
    cancellation: &'a Cancellation,
) -> BoxFuture<'a, Result<Option<Completion>, RunError>> {
    match &run.message.payload {
        Payload::Sql(_) => sql::recover_script(run, datasources, cancellation).boxed(),
        Payload::Sync(payload) => sync::recover_sync(payload, run, datasources, cancellation).boxed(),
        Payload::Http(_) | Payload::Kafka(_) => std::future::ready(Ok(None)).boxed(),
    }
}

/// Whether every successful run of `message` leaves a receipt. A query leaves one only if it calls a function that writes.
pub fn always_writes_receipt(message: &Message, datasources: &Datasources) -> bool {
    match &message.payload {
        Payload::Sql(sql) => {
            let dialect = datasources.get(&message.datasource).and_then(|datasource| datasource.dialect());
            dialect.is_ok_and(|dialect| Script::new(sql, dialect).guarantee() != Guarantee::ReadOnly)
        }
        Payload::Sync(_) => true,
        Payload::Http(_) | Payload::Kafka(_) => false,
    }
}
