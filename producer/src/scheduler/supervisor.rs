//! Owns the tasks of all loops, and turns the error, panic or early return of any loop into an error.

use std::collections::HashMap;
use std::time::Duration;

use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

/// The stages are stopped in this order, so that the alerts of the last recorded reports are still sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShutdownStage {
    /// The loops that create, publish, record and prune runs.
    RunLoops,
    /// The loops that no run waits for.
    Background,
}

struct SupervisedLoop {
    name: &'static str,
    stage: ShutdownStage,
    shutdown: CancellationToken,
    abort_handle: AbortHandle,
}

/// Each loop is a separate task, so a slow one delays no other. Dropping the supervisor aborts them all.
pub struct Supervisor<State> {
    state: State,
    tasks: JoinSet<Result<()>>,
    running_loops: HashMap<Id, SupervisedLoop>,
}

impl<State: Clone> Supervisor<State> {
    pub fn new(state: State) -> Self {
        Self { state, tasks: JoinSet::new(), running_loops: HashMap::new() }
    }

    /// Spawns `run_loop` with a clone of the state and a shutdown token. It must run until that token is cancelled.
    pub fn spawn<Loop>(
        &mut self,
        name: &'static str,
        stage: ShutdownStage,
        run_loop: impl FnOnce(State, CancellationToken) -> Loop,
    ) where
        Loop: Future<Output = Result<()>> + Send + 'static,
    {
        let shutdown = CancellationToken::new();
        let abort_handle = self.tasks.spawn(run_loop(self.state.clone(), shutdown.clone()));
        self.running_loops.insert(abort_handle.id(), SupervisedLoop { name, stage, shutdown, abort_handle });
    }

    /// Waits for `shutdown`, and fails as soon as a loop ends before that.
    pub async fn watch_until(&mut self, shutdown: &CancellationToken) -> Result<()> {
        while let Some(Some(exit)) = shutdown.run_until_cancelled(self.tasks.join_next_with_id()).await {
            self.handle_exit(exit)?;
        }
        Ok(())
    }

    /// Signals the loops of `stage` to stop, waits up to `timeout`, and aborts those that are still running.
    pub async fn stop_stage(&mut self, stage: ShutdownStage, timeout: Duration) -> Result<()> {
        let is_in_stage = |supervised: &SupervisedLoop| supervised.stage == stage;
        for supervised in self.running_loops.values().filter(|supervised| is_in_stage(supervised)) {
            supervised.shutdown.cancel();
        }
        let deadline = tokio::time::Instant::now() + timeout;
        while self.running_loops.values().any(is_in_stage)
            && let Ok(Some(exit)) = tokio::time::timeout_at(deadline, self.tasks.join_next_with_id()).await
        {
            self.handle_exit(exit)?;
        }
        for (_, supervised) in self.running_loops.extract_if(|_, supervised| is_in_stage(supervised)) {
            supervised.abort_handle.abort();
        }
        Ok(())
    }

    /// Aborts the remaining loops, and waits until they have released their connections and locks.
    pub async fn abort_all(mut self) {
        self.tasks.shutdown().await;
    }

    fn handle_exit(&mut self, exit: Result<(Id, Result<()>), JoinError>) -> Result<()> {
        let id = exit.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        // A loop that `stop_stage` has aborted is no longer registered.
        let Some(SupervisedLoop { name, shutdown, .. }) = self.running_loops.remove(&id) else { return Ok(()) };
        match exit {
            Ok((_, Ok(()))) if shutdown.is_cancelled() => Ok(()),
            Ok((_, Ok(()))) => Err(Error::internal(format!("the scheduler's {name} loop ended before shutdown"))),
            Ok((_, Err(error))) => Err(error),
            Err(error) => Err(Error::internal(format!("the scheduler's {name} loop failed: {error}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use ShutdownStage::{Background, RunLoops};

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(20);

    async fn run_until_shutdown((): (), shutdown: CancellationToken) -> Result<()> {
        shutdown.cancelled().await;
        Ok(())
    }

    /// Returns the supervisor's error for a background loop that ends as `exit` does.
    async fn supervise_exit(exit: fn() -> Result<()>) -> Error {
        let mut supervisor = Supervisor::new(());
        supervisor.spawn("healthy", RunLoops, run_until_shutdown);
        supervisor.spawn("faulty", Background, move |(), _| async move { exit() });
        supervisor.watch_until(&CancellationToken::new()).await.unwrap_err()
    }

    #[tokio::test]
    async fn error_of_a_loop_is_returned_unchanged() {
        assert_matches!(supervise_exit(|| Err(Error::validation("invalid"))).await, Error::Validation(_));
    }

    #[tokio::test]
    async fn panic_of_a_loop_is_an_error_that_names_the_loop() {
        let message = supervise_exit(|| panic!("injected")).await.to_string();
        assert!(message.contains("faulty loop failed") && message.contains("injected"), "{message}");
    }

    #[tokio::test]
    async fn return_before_shutdown_is_an_error() {
        assert!(supervise_exit(|| Ok(())).await.to_string().contains("faulty loop ended before shutdown"));
    }

    #[tokio::test]
    async fn stage_aborts_a_hanging_loop_and_leaves_the_next_stage_running() {
        let mut supervisor = Supervisor::new(());
        let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
        supervisor.spawn("hanging", RunLoops, |(), _| async move {
            let _dropped_on_abort = sender;
            std::future::pending().await
        });
        supervisor.spawn("background", Background, run_until_shutdown);
        supervisor.stop_stage(RunLoops, TIMEOUT).await.unwrap();
        assert!(receiver.await.is_err());
        assert_eq!(Vec::from_iter(supervisor.running_loops.values().map(|running| running.name)), ["background"]);
        supervisor.stop_stage(Background, TIMEOUT).await.unwrap();
    }
}
