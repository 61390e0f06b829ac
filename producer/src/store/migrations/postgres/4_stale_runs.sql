-- Stale runs, and backfills of several tasks.

-- Null, or the run's redrive count when a run that it depends on last succeeded after its release. A succeeded run
-- with a value is stale.
alter table sqlstamp_runs add column outdated_round bigint;
create index sqlstamp_runs_outdated on sqlstamp_runs (project, task, instant) where outdated_round is not null;

-- The keys of the backfill's tasks other than `task`, separated by spaces.
alter table sqlstamp_backfills add column other_tasks text not null default '';
