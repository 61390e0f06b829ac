//! Sleeps between the polls of `--wait`, and times out if no scheduler is running to record the results.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use producer::{Context, queries};

use crate::output::stderr::print_warning;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for a scheduler to start or restart.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct CompletionPoller<'a> {
    context: &'a Context,
    poll_interval: Duration,
    scheduler_missing_since: Option<Instant>,
}

impl<'a> CompletionPoller<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, poll_interval: MIN_POLL_INTERVAL, scheduler_missing_since: None }
    }

    /// Sleeps with exponential backoff. Fails if no scheduler has been running for `SCHEDULER_TIMEOUT`.
    pub async fn wait_for_next_poll(&mut self) -> Result<()> {
        let is_scheduler_running = queries::health::is_scheduler_running(self.context, shared::clock::now()).await?;
        match self.scheduler_missing_since {
            _ if is_scheduler_running => self.scheduler_missing_since = None,
            None => {
                print_warning("no scheduler is recording results; start `sqlstamp up` or `sqlstamp scheduler`");
                self.scheduler_missing_since = Some(Instant::now());
            }
            Some(since) if since.elapsed() > SCHEDULER_TIMEOUT => bail!(
                "stopped waiting after {} seconds, because no scheduler is recording results; \
                 the runs are stored and will still be executed",
                SCHEDULER_TIMEOUT.as_secs()
            ),
            Some(_) => {}
        }
        tokio::time::sleep(self.poll_interval).await;
        self.poll_interval = MAX_POLL_INTERVAL.min(self.poll_interval * 2);
        Ok(())
    }
}
