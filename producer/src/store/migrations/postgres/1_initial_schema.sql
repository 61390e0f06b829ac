-- The initial schema on PostgreSQL.
-- Times are microseconds since the Unix epoch. `project` is the `name` in the settings.

-- Every write transaction locks its project's row first.
create table sqlstamp_projects (
    project text collate "C" primary key,
    -- Each project numbers its runs in a range of its own, so `seq` alone identifies a run.
    first_seq bigint not null,
    next_seq bigint not null,
    -- The last heartbeat of a scheduler's report consumer.
    recorder_seen_at bigint
);

create table sqlstamp_tasks (
    project text collate "C" not null,
    task text collate "C" not null,
    -- Every fire time up to this one has been processed. Null while the task is disabled.
    fired_to bigint,
    -- The cron expression and time zone to which `fired_to` applies.
    schedule text collate "C",
    paused bigint not null default 0,
    -- JSON: the watermark state by scope.
    watermark text collate "C",
    primary key (task, project)
);

create table sqlstamp_runs (
    seq bigint primary key,
    project text collate "C" not null,
    id text collate "C" not null,
    task text collate "C" not null,
    -- The scheduled time.
    instant bigint not null,
    -- The concurrency group: -1 is unlimited, 0 is the task's `max_active`, and a positive value is a backfill number.
    line bigint not null,
    state text collate "C" not null,
    -- When the scheduler next evaluates the run, unless a report arrives first.
    due_at bigint,
    ended_at bigint,
    -- JSON: the fields that no query filters by.
    detail text collate "C" not null,
    -- JSON: the rows that the run returned.
    result text collate "C"
);
create unique index sqlstamp_runs_by_id on sqlstamp_runs (id, project);
create index sqlstamp_runs_by_instant on sqlstamp_runs (task, project, instant, seq);
-- A query selects one of the next two indexes by ordering by its `+ 0` expression. Otherwise PostgreSQL would scan and
-- filter another index whenever statistics show most runs in the requested state, as at the start of a backfill.
-- The predicate is always true. It stops a planner without statistics from using the index for lookups by `instant`.
create index sqlstamp_runs_by_line on sqlstamp_runs (task, project, state, line, (instant + 0), seq) where state is not null;
create index sqlstamp_runs_by_state on sqlstamp_runs (state, (seq + 0));
create index sqlstamp_runs_by_timer on sqlstamp_runs (project, due_at) where state = 'waiting' or state = 'delayed';

-- Message bodies are separate from the run rows, which every report rewrites.
create table sqlstamp_bodies (
    seq bigint primary key,
    body bytea not null
);

create table sqlstamp_outbox (
    seq bigint primary key,
    project text collate "C" not null,
    -- Lower is published first: 0 for live runs, 1 for backfills, 2 after a failed publish.
    precedence bigint not null,
    size bigint not null,
    -- The expiry of a relay's claim; 0 if the entry has never been claimed.
    claimed_until bigint not null
);
create index sqlstamp_outbox_in_order on sqlstamp_outbox (project, precedence, seq);

-- Run counts, updated with every state transition so that no query has to count runs.
create table sqlstamp_tallies (
    project text collate "C" not null,
    task text collate "C" not null,
    line bigint not null,
    state text collate "C" not null,
    runs bigint not null,
    primary key (task, project, line, state)
);

-- The index of dead runs. `cause` is the error fingerprint.
create table sqlstamp_dead (
    seq bigint primary key,
    project text collate "C" not null,
    cause text collate "C" not null,
    task text collate "C" not null
);
create index sqlstamp_dead_by_cause on sqlstamp_dead (cause, project, seq);
create index sqlstamp_dead_by_task on sqlstamp_dead (task, project, seq);
create index sqlstamp_dead_by_both on sqlstamp_dead (cause, task, project, seq);

-- Dead run counts by error fingerprint and task. An empty `cause` or `task` is the total over that column.
create table sqlstamp_causes (
    project text collate "C" not null,
    cause text collate "C" not null,
    task text collate "C" not null,
    runs bigint not null,
    primary key (project, cause, task)
);
create index sqlstamp_causes_by_size on sqlstamp_causes (task, project, runs, cause);

create table sqlstamp_backfills (
    project text collate "C" not null,
    number bigint not null,
    task text collate "C" not null,
    first_instant bigint not null,
    last_instant bigint not null,
    max_parallel bigint not null,
    created_at bigint not null,
    primary key (project, number)
);

-- Idempotency records of triggers.
create table sqlstamp_requests (
    project text collate "C" not null,
    request_key text collate "C" not null,
    -- JSON: the request fingerprint and the returned run ids.
    request text collate "C" not null,
    created_at bigint not null,
    primary key (request_key, project)
);
create index sqlstamp_requests_by_age on sqlstamp_requests (project, created_at);

-- The audit log.
create table sqlstamp_changes (
    project text collate "C" not null,
    made_at bigint not null,
    actor text collate "C" not null,
    action text collate "C" not null,
    -- A run id or a task key.
    subject text collate "C" not null
);
create index sqlstamp_changes_by_age on sqlstamp_changes (project, made_at);
create index sqlstamp_changes_by_subject on sqlstamp_changes (subject, project, made_at);

-- The outbox of alerts and OpenLineage events.
create table sqlstamp_alerts (
    project text collate "C" not null,
    channel text collate "C" not null,
    number bigint not null,
    raised_at bigint not null,
    cause text collate "C" not null,
    task text collate "C" not null,
    -- JSON: the alert or the event.
    content text collate "C" not null,
    primary key (project, channel, number)
);

create table sqlstamp_channels (
    project text collate "C" not null,
    channel text collate "C" not null,
    -- JSON: the channel's delivery state.
    dispatch text collate "C" not null,
    primary key (project, channel)
);

-- Open alerts: tasks that raised an alert and have not recovered.
create table sqlstamp_troubles (
    project text collate "C" not null,
    is_behind bigint not null,
    task text collate "C" not null,
    instant bigint not null,
    primary key (project, is_behind, task)
);

create table sqlstamp_deadlines (
    project text collate "C" not null,
    task text collate "C" not null,
    -- The cron expressions to which `checked_to` applies.
    schedule text collate "C" not null,
    -- The deadline of every scheduled time up to this one has been checked.
    checked_to bigint not null,
    due_at bigint not null,
    primary key (project, task)
);
create index sqlstamp_deadlines_in_order on sqlstamp_deadlines (project, due_at);

-- Column lineage: one row for each source column of each column that a task writes.
create table sqlstamp_lineage (
    project text collate "C" not null,
    task text collate "C" not null,
    target_datasource text collate "C" not null,
    target_table text collate "C" not null,
    target_column text collate "C" not null,
    source_datasource text collate "C" not null,
    source_table text collate "C" not null,
    source_column text collate "C" not null,
    ambiguous bigint not null
);
create index sqlstamp_lineage_by_task on sqlstamp_lineage (project, task);

-- The tables that each task reads, including in filters, and writes.
create table sqlstamp_lineage_tables (
    project text collate "C" not null,
    task text collate "C" not null,
    datasource text collate "C" not null,
    table_name text collate "C" not null,
    -- 'read' or 'write'.
    access text collate "C" not null
);
create index sqlstamp_lineage_tables_by_task on sqlstamp_lineage_tables (project, task);

create table sqlstamp_lineage_tasks (
    project text collate "C" not null,
    task text collate "C" not null,
    -- A hash of the task's lineage, so that a reload rewrites only the tasks that changed.
    digest text collate "C" not null,
    -- The statements that could not be analyzed, one per line.
    problems text collate "C" not null,
    primary key (project, task)
);
