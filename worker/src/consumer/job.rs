//! A job: one run, or one group commit, executing in its own Tokio task.

use std::time::Duration;

use tokio::task::{self, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::context::WorkerContext;
use super::dispatcher::Slot;
use super::queued_run::QueuedRun;
use super::subscription::InFlightDelivery;
use crate::cancellation::Cancellation;
use crate::delivery::AttemptTracker;
use crate::error::RunError;
use crate::run_context::Completion;
use crate::tasks::sql::group_commit::{GroupCommitError, GroupMember, commit_group};

/// After this time a group commit is aborted, and its members are executed individually.
const GROUP_TIMEOUT: Duration = Duration::from_secs(1);

pub type ReceivedRun = QueuedRun<InFlightDelivery>;

pub enum JobOutcome {
    /// One result for each member, in order.
    Finished(Vec<Result<Completion, RunError>>),
    /// No member has a result, and each must be executed individually.
    GroupFailed(GroupCommitError),
}

impl JobOutcome {
    /// The outcome of a job whose task panicked. In a group, the member that caused the panic is not known yet.
    pub fn from_panic(panic: JoinError, member_count: usize) -> Self {
        match member_count {
            1 => Self::Finished(vec![Err(panic.into())]),
            _ => Self::GroupFailed(GroupCommitError::ExecutionFailed),
        }
    }
}

pub struct Job {
    pub members: Vec<ReceivedRun>,
    pub slot: Slot,
    pub tracker: AttemptTracker,
    /// Cancels the attempt in response to `sqlstamp cancel`.
    pub cancel: CancellationToken,
}

impl Job {
    /// Starts executing `members` in `tasks`, and returns the id of the new task.
    pub fn spawn(
        context: &WorkerContext,
        tasks: &mut JoinSet<JobOutcome>,
        slot: Slot,
        members: Vec<ReceivedRun>,
    ) -> (task::Id, Self) {
        let (executor, release, cancel) = (context.executor.clone(), context.release.clone(), CancellationToken::new());
        let timeout = members.iter().map(|member| member.run.message.timeout.0).min().unwrap_or_default();
        let handle = if let [member] = &members[..] {
            let (run, cancellation) = (member.run.clone(), Cancellation::new(timeout, release, cancel.clone()));
            tasks.spawn(async move { JobOutcome::Finished(vec![executor.execute(&run, &cancellation).await]) })
        } else {
            let cancellation = Cancellation::new(timeout.min(GROUP_TIMEOUT), release, cancel.clone());
            let to_group_member = |member: &ReceivedRun| {
                Some(GroupMember { run: member.run.clone(), write: member.batchable_write.clone()? })
            };
            let group: Vec<_> = members.iter().filter_map(to_group_member).collect();
            tasks.spawn(async move {
                match commit_group(&group, &executor.reload_datasources(), &cancellation).await {
                    Ok(completions) => JobOutcome::Finished(completions.into_iter().map(Ok).collect()),
                    Err(error) => JobOutcome::GroupFailed(error),
                }
            })
        };
        (handle.id(), Self { members, slot, tracker: AttemptTracker::start(), cancel })
    }
}
