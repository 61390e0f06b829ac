//! Makes the records of one invocation that share a concurrency key wait for each other, and for other workers.

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::executor::Executor;
use crate::receipt::wait_list::{StartRequest, WaitList, compute_poll_delay};
use crate::run_context::RunContext;

pub struct ConcurrencyGroup {
    limit: u32,
    /// Grants its permits in order of request, which is the order of the records' positions.
    admitted: Semaphore,
    /// Counts the admitted runs that are no longer waiting for other workers.
    running: Semaphore,
    /// `Some` once the key is contended. The lock lets one run at a time ask it.
    wait_list: Mutex<Option<Arc<WaitList>>>,
}

impl ConcurrencyGroup {
    pub fn new(limit: u32) -> Self {
        let [admitted, running] = [limit; 2].map(|limit| Semaphore::new(limit as usize));
        Self { limit, admitted, running, wait_list: Mutex::default() }
    }

    /// Waits for the earlier records of this invocation.
    pub async fn acquire_admission(&self) -> SemaphorePermit<'_> {
        self.admitted.acquire().await.expect("the semaphore is never closed")
    }

    /// Waits until no other worker has a run before `position`. `run` is admitted, and has found its lock held
    /// `blocked_count` times.
    pub async fn wait_for_older_runs(
        &self,
        executor: &Executor,
        run: &RunContext,
        position: i64,
        blocked_count: u32,
    ) -> SemaphorePermit<'_> {
        let mut wait_list = self.wait_list.lock().await;
        if wait_list.is_none() && (run.headers.position.is_some() || blocked_count > 0) {
            let wait_list = wait_list.insert(executor.open_wait_list(run));
            wait_list.add_position(position);
            wait_list.register().await;
        }
        if let Some(wait_list) = &*wait_list {
            for poll_count in blocked_count.. {
                tokio::time::sleep(compute_poll_delay(poll_count)).await;
                let running_count = self.limit - self.running.available_permits() as u32;
                if wait_list.try_start(StartRequest { position, running_count, limit: self.limit }).await.is_some() {
                    break;
                }
            }
        }
        self.running.acquire().await.expect("the semaphore is never closed")
    }

    pub async fn close(&self) {
        if let Some(wait_list) = &*self.wait_list.lock().await {
            wait_list.close().await;
        }
    }
}
