-- The initial schema on SQLite.
-- Times are microseconds since the Unix epoch. `project` is the `name` in the settings.

-- Every write transaction locks its project's row first.
create table sqlstamp_projects (
    project TEXT primary key,
    -- Each project numbers its runs in a range of its own, so `seq` alone identifies a run.
    first_seq INTEGER not null,
    next_seq INTEGER not null,
    -- The last heartbeat of a scheduler's report consumer.
    recorder_seen_at INTEGER
);

create table sqlstamp_tasks (
    project TEXT not null,
    task TEXT not null,
    -- Every fire time up to this one has been processed. Null while the task is disabled.
    fired_to INTEGER,
    -- The cron expression and time zone to which `fired_to` applies.
    schedule TEXT,
    paused INTEGER not null default 0,
    -- JSON: the watermark state by scope.
    watermark TEXT,
    primary key (task, project)
);

create table sqlstamp_runs (
    seq INTEGER primary key,
    project TEXT not null,
    id TEXT not null,
    task TEXT not null,
    -- The scheduled time.
    instant INTEGER not null,
    -- The concurrency group: -1 is unlimited, 0 is the task's `max_active`, and a positive value is a backfill number.
    line INTEGER not null,
    state TEXT not null,
    -- When the scheduler next evaluates the run, unless a report arrives first.
    due_at INTEGER,
    ended_at INTEGER,
    -- JSON: the fields that no query filters by.
    detail TEXT not null,
    -- JSON: the rows that the run returned.
    result TEXT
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
    seq INTEGER primary key,
    body BLOB not null
);

create table sqlstamp_outbox (
    seq INTEGER primary key,
    project TEXT not null,
    -- Lower is published first: 0 for live runs, 1 for backfills, 2 after a failed publish.
    precedence INTEGER not null,
    size INTEGER not null,
    -- The expiry of a relay's claim; 0 if the entry has never been claimed.
    claimed_until INTEGER not null
);
create index sqlstamp_outbox_in_order on sqlstamp_outbox (project, precedence, seq);

-- Run counts, updated with every state transition so that no query has to count runs.
create table sqlstamp_tallies (
    project TEXT not null,
    task TEXT not null,
    line INTEGER not null,
    state TEXT not null,
    runs INTEGER not null,
    primary key (task, project, line, state)
);

-- The index of dead runs. `cause` is the error fingerprint.
create table sqlstamp_dead (
    seq INTEGER primary key,
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null
);
create index sqlstamp_dead_by_cause on sqlstamp_dead (cause, project, seq);
create index sqlstamp_dead_by_task on sqlstamp_dead (task, project, seq);
create index sqlstamp_dead_by_both on sqlstamp_dead (cause, task, project, seq);

-- Dead run counts by error fingerprint and task. An empty `cause` or `task` is the total over that column.
create table sqlstamp_causes (
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null,
    runs INTEGER not null,
    primary key (project, cause, task)
);
create index sqlstamp_causes_by_size on sqlstamp_causes (task, project, runs, cause);

create table sqlstamp_backfills (
    project TEXT not null,
    number INTEGER not null,
    task TEXT not null,
    first_instant INTEGER not null,
    last_instant INTEGER not null,
    max_parallel INTEGER not null,
    created_at INTEGER not null,
    primary key (project, number)
);

-- Idempotency records of triggers.
create table sqlstamp_requests (
    project TEXT not null,
    request_key TEXT not null,
    -- JSON: the request fingerprint and the returned run ids.
    request TEXT not null,
    created_at INTEGER not null,
    primary key (request_key, project)
);
create index sqlstamp_requests_by_age on sqlstamp_requests (project, created_at);

-- The audit log.
create table sqlstamp_changes (
    project TEXT not null,
    made_at INTEGER not null,
    actor TEXT not null,
    action TEXT not null,
    -- A run id or a task key.
    subject TEXT not null
);
create index sqlstamp_changes_by_age on sqlstamp_changes (project, made_at);
create index sqlstamp_changes_by_subject on sqlstamp_changes (subject, project, made_at);

-- The outbox of alerts and OpenLineage events.
create table sqlstamp_alerts (
    project TEXT not null,
    channel TEXT not null,
    number INTEGER not null,
    raised_at INTEGER not null,
    cause TEXT not null,
    task TEXT not null,
    -- JSON: the alert or the event.
    content TEXT not null,
    primary key (project, channel, number)
);

create table sqlstamp_channels (
    project TEXT not null,
    channel TEXT not null,
    -- JSON: the channel's delivery state.
    dispatch TEXT not null,
    primary key (project, channel)
);

-- Open alerts: tasks that raised an alert and have not recovered.
create table sqlstamp_troubles (
    project TEXT not null,
    is_behind INTEGER not null,
    task TEXT not null,
    instant INTEGER not null,
    primary key (project, is_behind, task)
);

create table sqlstamp_deadlines (
    project TEXT not null,
    task TEXT not null,
    -- The cron expressions to which `checked_to` applies.
    schedule TEXT not null,
    -- The deadline of every scheduled time up to this one has been checked.
    checked_to INTEGER not null,
    due_at INTEGER not null,
    primary key (project, task)
);
create index sqlstamp_deadlines_in_order on sqlstamp_deadlines (project, due_at);

-- Column lineage: one row for each source column of each column that a task writes.
create table sqlstamp_lineage (
    project TEXT not null,
    task TEXT not null,
    target_datasource TEXT not null,
    target_table TEXT not null,
    target_column TEXT not null,
    source_datasource TEXT not null,
    source_table TEXT not null,
    source_column TEXT not null,
    ambiguous INTEGER not null
);
create index sqlstamp_lineage_by_task on sqlstamp_lineage (project, task);

-- The tables that each task reads, including in filters, and writes.
create table sqlstamp_lineage_tables (
    project TEXT not null,
    task TEXT not null,
    datasource TEXT not null,
    table_name TEXT not null,
    -- 'read' or 'write'.
    access TEXT not null
);
create index sqlstamp_lineage_tables_by_task on sqlstamp_lineage_tables (project, task);

create table sqlstamp_lineage_tasks (
    project TEXT not null,
    task TEXT not null,
    -- A hash of the task's lineage, so that a reload rewrites only the tasks that changed.
    digest TEXT not null,
    -- The statements that could not be analyzed, one per line.
    problems TEXT not null,
    primary key (project, task)
);
