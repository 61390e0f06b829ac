BEGIN TRANSACTION;
CREATE TABLE sqlstamp_alerts (
    project TEXT not null,
    channel TEXT not null,
    number INTEGER not null,
    raised_at INTEGER not null,
    cause TEXT not null,
    task TEXT not null,
    -- JSON.
    content TEXT not null,
    primary key (project, channel, number)
);
CREATE TABLE sqlstamp_backfills (
    project TEXT not null,
    number INTEGER not null,
    task TEXT not null,
    first_instant INTEGER not null,
    last_instant INTEGER not null,
    max_parallel INTEGER not null,
    created_at INTEGER not null,
    primary key (project, number)
);
CREATE TABLE sqlstamp_bodies (
    seq INTEGER primary key,
    body BLOB not null
);
INSERT INTO "sqlstamp_bodies" VALUES(0,CAST('{"v":1,"id":"note@2025-01-01T00:00:00Z","task":"note","kind":"sql","scheduled_for":"2025-01-01T00:00:00Z","datasource":"data","sql":"create table if not exists notes (day integer); insert into notes values (20250101); select count(*) from notes","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:42Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(1,CAST('{"v":1,"id":"early@2025-01-01T00:00:00Z","task":"early","kind":"sql","scheduled_for":"2025-01-01T00:00:00Z","datasource":"data","sql":"insert into later values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:42Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(3,CAST('{"v":1,"id":"copy@2025-01-01T00:00:00Z","task":"copy","kind":"sync","scheduled_for":"2025-01-01T00:00:00Z","datasource":"data","sql":"select day from notes where day >= 0","into":{"datasource":"data","table":"copies","key":["day"],"version":["day"]},"watermark":["day"],"resolved_at":"2027-01-02T17:25:43.362538619Z","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:43Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(4,CAST('{"v":1,"id":"note@2025-01-02T00:00:00Z","task":"note","kind":"sql","scheduled_for":"2025-01-02T00:00:00Z","datasource":"data","sql":"create table if not exists notes (day integer); insert into notes values (20250102); select count(*) from notes","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:43Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(5,CAST('{"v":1,"id":"note@2025-01-03T00:00:00Z","task":"note","kind":"sql","scheduled_for":"2025-01-03T00:00:00Z","datasource":"data","sql":"create table if not exists notes (day integer); insert into notes values (20250103); select count(*) from notes","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:44Z"}' AS BLOB));
CREATE TABLE sqlstamp_causes (
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null,
    runs INTEGER not null,
    primary key (project, cause, task)
);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','','',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','','early',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','9207d15e28a8e06a','',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','9207d15e28a8e06a','early',1);
CREATE TABLE sqlstamp_changes (
    project TEXT not null,
    made_at INTEGER not null,
    actor TEXT not null,
    action TEXT not null,
    -- A run's id or a task's key.
    subject TEXT not null
);
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910742719674,'command line','trigger','note@2025-01-01T00:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910742719674,'command line','trigger','early@2025-01-01T00:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910743362538,'command line','trigger','copy@2025-01-01T00:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910743929347,'command line','pause','nightly');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910743955341,'command line','trigger','note@2025-01-02T00:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1798910744226164,'command line','trigger','note@2025-01-03T00:00:00Z');
CREATE TABLE sqlstamp_channels (
    project TEXT not null,
    channel TEXT not null,
    -- JSON: who is sending, and when the next message may go.
    dispatch TEXT not null,
    primary key (project, channel)
);
CREATE TABLE sqlstamp_dead (
    seq INTEGER primary key,
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null
);
INSERT INTO "sqlstamp_dead" VALUES(1,'sqlstamp','9207d15e28a8e06a','early');
CREATE TABLE sqlstamp_deadlines (
    project TEXT not null,
    task TEXT not null,
    -- The crons that `checked_to` belongs to.
    schedule TEXT not null,
    -- The deadline of every instant up to this one has been checked.
    checked_to INTEGER not null,
    due_at INTEGER not null,
    primary key (project, task)
);
CREATE TABLE sqlstamp_lineage (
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
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','copy','data','copies','day','data','notes','day',0);
CREATE TABLE sqlstamp_lineage_tables (
    project TEXT not null,
    task TEXT not null,
    datasource TEXT not null,
    table_name TEXT not null,
    -- 'read' or 'write'.
    access TEXT not null
);
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','copy','data','copies','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','copy','data','notes','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','early','data','later','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','follower','data','later','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','note','data','notes','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','note','data','notes','write');
CREATE TABLE sqlstamp_lineage_tasks (
    project TEXT not null,
    task TEXT not null,
    -- Of its rows in the two tables above, so that a reload rewrites only what has changed.
    digest TEXT not null,
    -- The statements that could not be traced, one a line.
    problems TEXT not null,
    primary key (project, task)
);
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','copy','6sWhjJbxoMVD0ng1EJQbiK5HvMUp3O5tawgrdZ0JKmw=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','early','MU/pWIWLMl7QBTcOeryUlTochBNDQ4KIuo17IuO45Ps=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','follower','El48U+H4pSJ+bdP4zl4P5PLM7hJ3xLQEOYkb8wW/tOc=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','nightly','sU1ox2NDX8SgRQ2VVgf6BzyC1/QL5TiJDkxBDH190hw=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','note','6QrlK8DRCevU02pK6MVb9xisT11L1fEF3N/aJYEU3Lc=','');
CREATE TABLE sqlstamp_outbox (
    seq INTEGER primary key,
    project TEXT not null,
    -- Lower goes first: live runs, backfills, then what the broker has refused before.
    precedence INTEGER not null,
    size INTEGER not null,
    -- A relay has the run until then. 0 if none has ever taken it.
    claimed_until INTEGER not null
);
CREATE TABLE sqlstamp_projects (
    project TEXT primary key,
    -- Each project numbers its runs in a range of its own, so `seq` alone names a run.
    first_seq INTEGER not null,
    next_seq INTEGER not null,
    -- When a scheduler last said that it is recording reports.
    recorder_seen_at INTEGER
);
INSERT INTO "sqlstamp_projects" VALUES('sqlstamp',0,6,NULL);
CREATE TABLE sqlstamp_requests (
    project TEXT not null,
    request_key TEXT not null,
    -- JSON: what was asked for, and the ids that answered it.
    request TEXT not null,
    created_at INTEGER not null,
    primary key (request_key, project)
);
CREATE TABLE sqlstamp_runs (
    seq INTEGER primary key,
    project TEXT not null,
    id TEXT not null,
    task TEXT not null,
    instant INTEGER not null,
    -- Whose limit the run obeys: 0 the task's `max_active`, -1 none, above 0 that backfill's.
    line INTEGER not null,
    state TEXT not null,
    -- When the scheduler next looks at the run, unless a report comes first.
    due_at INTEGER,
    ended_at INTEGER,
    -- JSON: everything that no query filters by.
    detail TEXT not null,
    -- JSON: the rows that the run returned.
    result TEXT
);
INSERT INTO "sqlstamp_runs" VALUES(0,'sqlstamp','note@2025-01-01T00:00:00Z','note',1735689600000000,-1,'succeeded',NULL,1798910742804146,'{"origin":"trigger","created_at":"2027-01-02T17:25:42.719674301Z","queued_at":"2027-01-02T17:25:42.719674301Z","ended_at":"2027-01-02T17:25:42.804146856Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-02T17:25:42.804146856Z","started_at":"2027-01-02T17:25:42.789918205Z","worker":"host:1","rows":1}],"size":348,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["count(*)"],"rows":[["1"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(1,'sqlstamp','early@2025-01-01T00:00:00Z','early',1735689600000000,-1,'dead',NULL,1798910743494376,'{"origin":"trigger","created_at":"2027-01-02T17:25:42.719674301Z","queued_at":"2027-01-02T17:25:43.475326524Z","ended_at":"2027-01-02T17:25:43.494376462Z","progress":[{"round":0,"attempt":1,"what":"dead","at":"2027-01-02T17:25:42.796548329Z","started_at":"2027-01-02T17:25:42.789947048Z","worker":"host:1","error":"statement 1 of 1: no such table: later (SQLite error 1)"},{"round":1,"attempt":0,"what":"redriven","at":"2027-01-02T17:25:43.414548391Z"},{"round":1,"attempt":1,"what":"dead","at":"2027-01-02T17:25:43.494376462Z","started_at":"2027-01-02T17:25:43.481923548Z","worker":"host:1","error":"statement 1 of 1: no such table: later (SQLite error 1)"}],"size":274,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(2,'sqlstamp','follower@2025-01-01T00:00:00Z','follower',1735689600000000,-1,'waiting',NULL,NULL,'{"origin":"parents","reason":"waits for early@2025-01-01T00:00:00Z, which is dead: redrive or rerun it","created_at":"2027-01-02T17:25:42.719674301Z","progress":[],"size":0,"timeout_ms":0,"longest_backoff_ms":0,"is_gated":true}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(3,'sqlstamp','copy@2025-01-01T00:00:00Z','copy',1735689600000000,-1,'succeeded',NULL,1798910743492669,'{"origin":"trigger","created_at":"2027-01-02T17:25:43.362538619Z","queued_at":"2027-01-02T17:25:43.362538619Z","ended_at":"2027-01-02T17:25:43.492669327Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-02T17:25:43.492669327Z","started_at":"2027-01-02T17:25:43.48189109Z","worker":"host:1","rows":1}],"size":419,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"copies\",[\"day\"],\"0\",[]]"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(4,'sqlstamp','note@2025-01-02T00:00:00Z','note',1735776000000000,-1,'queued',1798917953955341,NULL,'{"origin":"trigger","created_at":"2027-01-02T17:25:43.955341109Z","queued_at":"2027-01-02T17:25:43.955341109Z","progress":[],"size":348,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(5,'sqlstamp','note@2025-01-03T00:00:00Z','note',1735862400000000,-1,'queued',1798917954226164,NULL,'{"origin":"trigger","created_at":"2027-01-02T17:25:44.22616432Z","queued_at":"2027-01-02T17:25:44.22616432Z","progress":[],"size":348,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
CREATE TABLE sqlstamp_schema (version bigint not null);
INSERT INTO "sqlstamp_schema" VALUES(1);
CREATE TABLE sqlstamp_tallies (
    project TEXT not null,
    task TEXT not null,
    line INTEGER not null,
    state TEXT not null,
    runs INTEGER not null,
    primary key (task, project, line, state)
);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','early',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','note',-1,'queued',2);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','follower',-1,'waiting',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','early',-1,'dead',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','note',-1,'succeeded',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','copy',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','copy',-1,'succeeded',1);
CREATE TABLE sqlstamp_tasks (
    project TEXT not null,
    task TEXT not null,
    -- The schedule has fired every instant up to this one. Null while the task is off.
    fired_to INTEGER,
    -- The cron text and time zone that `fired_to` belongs to.
    schedule TEXT,
    paused INTEGER not null default 0,
    -- JSON: how far succeeded runs have copied.
    watermark TEXT,
    primary key (task, project)
);
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','copy',NULL,NULL,0,'[["[\"data\",\"data\",\"copies\",[\"day\"],\"0\",[]]",{"type":"number","value":"20250101"}]]');
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','nightly',NULL,NULL,1,NULL);
CREATE TABLE sqlstamp_troubles (
    project TEXT not null,
    is_behind INTEGER not null,
    task TEXT not null,
    instant INTEGER not null,
    primary key (project, is_behind, task)
);
CREATE UNIQUE INDEX sqlstamp_runs_by_id on sqlstamp_runs (id, project);
CREATE INDEX sqlstamp_runs_by_instant on sqlstamp_runs (task, project, instant, seq);
CREATE INDEX sqlstamp_runs_by_line on sqlstamp_runs (task, project, state, line, (instant + 0), seq) where state is not null;
CREATE INDEX sqlstamp_runs_by_state on sqlstamp_runs (state, (seq + 0));
CREATE INDEX sqlstamp_runs_by_timer on sqlstamp_runs (project, due_at) where state = 'waiting' or state = 'delayed';
CREATE INDEX sqlstamp_outbox_in_order on sqlstamp_outbox (project, precedence, seq);
CREATE INDEX sqlstamp_dead_by_cause on sqlstamp_dead (cause, project, seq);
CREATE INDEX sqlstamp_dead_by_task on sqlstamp_dead (task, project, seq);
CREATE INDEX sqlstamp_dead_by_both on sqlstamp_dead (cause, task, project, seq);
CREATE INDEX sqlstamp_causes_by_size on sqlstamp_causes (task, project, runs, cause);
CREATE INDEX sqlstamp_requests_by_age on sqlstamp_requests (project, created_at);
CREATE INDEX sqlstamp_changes_by_age on sqlstamp_changes (project, made_at);
CREATE INDEX sqlstamp_changes_by_subject on sqlstamp_changes (subject, project, made_at);
CREATE INDEX sqlstamp_deadlines_in_order on sqlstamp_deadlines (project, due_at);
CREATE INDEX sqlstamp_lineage_by_task on sqlstamp_lineage (project, task);
CREATE INDEX sqlstamp_lineage_tables_by_task on sqlstamp_lineage_tables (project, task);
COMMIT;
