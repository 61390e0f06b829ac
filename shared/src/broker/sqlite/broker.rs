//! The [`Broker`] implementation of the embedded queue.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use super::browser::SqliteBrowser;
use super::cancel_reader::SqliteCancelReader;
use super::consumer::SqliteConsumer;
use super::database::{Database, Durability};
use super::queue::SqliteQueue;
use super::table::{self, NewRow};
use crate::broker::limits::{BrokerLimits, DEFAULT_MAX_BODY_BYTES, MAX_REPORT_QUEUE_BYTES};
use crate::broker::message::OutgoingMessage;
use crate::broker::queue::{Queue, QueueDepth};
use crate::broker::selector::DeadLetterSelector;
use crate::broker::traits::{Broker, CancelReader, Consumer};
use crate::error::Result;

/// Trimming scans the report queue, so a process trims with its first report and then once per this many report bytes.
const TRIM_INTERVAL_BYTES: usize = MAX_REPORT_QUEUE_BYTES / 32;

pub struct SqliteBroker {
    project: String,
    state_directory: PathBuf,
    database: Arc<Database>,
    report_bytes_since_trim: AtomicUsize,
}

impl SqliteBroker {
    pub fn new(project: &str, state_directory: PathBuf) -> Self {
        Self {
            project: project.to_owned(),
            database: Arc::new(Database::new(&state_directory)),
            state_directory,
            report_bytes_since_trim: AtomicUsize::new(TRIM_INTERVAL_BYTES),
        }
    }

    fn get_queue(&self, queue: &Queue) -> SqliteQueue {
        SqliteQueue::new(self.database.clone(), &self.state_directory, &queue.format_name(&self.project))
    }

    /// Adds the reports in `messages` to the byte count, and returns true if the report queue must be trimmed.
    fn count_report_bytes(&self, messages: &[OutgoingMessage]) -> bool {
        let reports = messages.iter().filter(|message| message.queue == Queue::Reports);
        let bytes: usize = reports.map(|report| report.body.len()).sum();
        let is_trim_due = bytes > 0
            && self.report_bytes_since_trim.fetch_add(bytes, Ordering::Relaxed) + bytes >= TRIM_INTERVAL_BYTES;
        if is_trim_due {
            self.report_bytes_since_trim.store(0, Ordering::Relaxed);
        }
        is_trim_due
    }
}

#[async_trait]
impl Broker for SqliteBroker {
    fn system_name(&self) -> &'static str {
        "sqlstamp"
    }

    fn limits(&self) -> BrokerLimits {
        BrokerLimits {
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            max_lease_duration: None,
            max_delay: None,
            poll_interval: Duration::from_millis(200),
            max_cancel_staleness: Duration::from_millis(100),
        }
    }

    async fn publish(&self, messages: &[OutgoingMessage]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> = messages.iter().map(|message| NewRow::new(&self.project, message)).collect();
        let queue_to_trim = self.count_report_bytes(messages).then(|| Queue::Reports.format_name(&self.project));
        let transaction = self.database.write(Durability::Full, move |connection| {
            table::insert_messages(connection, &rows)?;
            queue_to_trim.map_or(Ok(()), |queue| table::trim_queue(connection, &queue, MAX_REPORT_QUEUE_BYTES))
        });
        transaction.await?;
        let queues: HashSet<&Queue> = messages.iter().map(|message| &message.queue).collect();
        queues.into_iter().for_each(|queue| self.get_queue(queue).registry.notify_consumers());
        Ok(())
    }

    async fn consume(&self, queue: &Queue, prefetch: usize) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SqliteConsumer::start(self.get_queue(queue), prefetch).await?))
    }

    async fn browse(&self, queue: &Queue) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SqliteBrowser::start(self.get_queue(queue), &DeadLetterSelector::All).await?))
    }

    async fn browse_dead_letters(&self, selector: &DeadLetterSelector) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SqliteBrowser::start(self.get_queue(&Queue::DeadLetter), selector).await?))
    }

    async fn get_depth(&self, queue: &Queue) -> Result<QueueDepth> {
        let queue = self.get_queue(queue);
        queue.recover_orphaned_messages().await?;
        queue.read(table::count_messages).await
    }

    async fn check_writable(&self) -> Result<()> {
        self.database.write(Durability::Normal, |_| Ok(())).await
    }

    fn create_cancel_reader(&self) -> Box<dyn CancelReader> {
        Box::new(SqliteCancelReader::new(self.get_queue(&Queue::CancelRequests)))
    }
}
