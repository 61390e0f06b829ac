-- Shared receipts, `max_active` across origins, and notes in the audit log.

-- The key of the run's receipt, if it is not the run's own id.
alter table sqlstamp_runs add column receipt_id TEXT;

-- The concurrency key, a hash of the project, task and parameters. `active_key` has it while the run occupies a slot of
-- `max_active`, and `ready_key` while the run waits for one. Separate columns leave the planner one usable index each.
-- In `line`, -1 now means a trigger or an external run, and -2 a rerun or a redrive.
alter table sqlstamp_runs add column active_key INTEGER;
alter table sqlstamp_runs add column ready_key INTEGER;
create index sqlstamp_runs_by_active_key on sqlstamp_runs (active_key) where active_key is not null;
create index sqlstamp_runs_by_ready_key on sqlstamp_runs (ready_key, line, instant, seq) where ready_key is not null;
-- A run without a concurrency key is found by a key of its own.
update sqlstamp_runs set ready_key = -seq where state = 'ready' and line < 0;

-- Runs that history has resolved, and whose dead letters are still to be deleted from the broker.
create table sqlstamp_pending_purges (
    project TEXT not null,
    id TEXT not null,
    primary key (project, id)
);

-- The last heartbeat of each scheduler.
create table sqlstamp_heartbeats (
    project TEXT not null,
    scheduler TEXT not null,
    seen_at INTEGER not null,
    -- On PostgreSQL, the server process of the connection that wrote the heartbeat.
    backend_pid INTEGER,
    primary key (project, scheduler)
);

alter table sqlstamp_changes add column note TEXT;
