CREATE TABLE public.appended (
    id integer
);
CREATE TABLE public.increments (
    id integer NOT NULL,
    shop text,
    amount integer
);
CREATE TABLE public.loads (
    day integer
);
CREATE TABLE public.orders (
    id integer,
    shop text,
    total integer,
    card text
);
CREATE TABLE public.reports (
    day integer
);
CREATE TABLE public.snapshots_202501 (
    day integer,
    id integer
);
CREATE TABLE public.sqlstamp_alerts (
    project text NOT NULL COLLATE pg_catalog."C",
    channel text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    raised_at bigint NOT NULL,
    cause text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_backfills (
    project text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C",
    first_instant bigint NOT NULL,
    last_instant bigint NOT NULL,
    max_parallel bigint NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.sqlstamp_bodies (
    seq bigint NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE public.sqlstamp_causes (
    project text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    runs bigint NOT NULL
);
CREATE TABLE public.sqlstamp_changes (
    project text NOT NULL COLLATE pg_catalog."C",
    made_at bigint NOT NULL,
    actor text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_channels (
    project text NOT NULL COLLATE pg_catalog."C",
    channel text NOT NULL COLLATE pg_catalog."C",
    dispatch text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_dead (
    seq bigint NOT NULL,
    project text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_deadlines (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    schedule text NOT NULL COLLATE pg_catalog."C",
    checked_to bigint NOT NULL,
    due_at bigint NOT NULL
);
CREATE TABLE public.sqlstamp_lineage (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    target_datasource text NOT NULL COLLATE pg_catalog."C",
    target_table text NOT NULL COLLATE pg_catalog."C",
    target_column text NOT NULL COLLATE pg_catalog."C",
    source_datasource text NOT NULL COLLATE pg_catalog."C",
    source_table text NOT NULL COLLATE pg_catalog."C",
    source_column text NOT NULL COLLATE pg_catalog."C",
    ambiguous bigint NOT NULL
);
CREATE TABLE public.sqlstamp_lineage_tables (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    datasource text NOT NULL COLLATE pg_catalog."C",
    table_name text NOT NULL COLLATE pg_catalog."C",
    access text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_lineage_tasks (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    problems text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_outbox (
    seq bigint NOT NULL,
    project text NOT NULL COLLATE pg_catalog."C",
    precedence bigint NOT NULL,
    size bigint NOT NULL,
    claimed_until bigint NOT NULL
);
CREATE TABLE public.sqlstamp_projects (
    project text NOT NULL COLLATE pg_catalog."C",
    first_seq bigint NOT NULL,
    next_seq bigint NOT NULL,
    recorder_seen_at bigint
);
CREATE TABLE public.sqlstamp_receipts (
    name text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    work_hash text NOT NULL COLLATE pg_catalog."C",
    expires_at bigint NOT NULL,
    rows_affected bigint,
    result text,
    round integer,
    steps integer
);
CREATE TABLE public.sqlstamp_requests (
    project text NOT NULL COLLATE pg_catalog."C",
    request_key text NOT NULL COLLATE pg_catalog."C",
    request text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL
);
CREATE TABLE public.sqlstamp_runs (
    seq bigint NOT NULL,
    project text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    instant bigint NOT NULL,
    line bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    due_at bigint,
    ended_at bigint,
    detail text NOT NULL COLLATE pg_catalog."C",
    result text COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_schema (
    version bigint NOT NULL
);
CREATE TABLE public.sqlstamp_tallies (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    line bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    runs bigint NOT NULL
);
CREATE TABLE public.sqlstamp_tasks (
    project text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    fired_to bigint,
    schedule text COLLATE pg_catalog."C",
    paused bigint DEFAULT 0 NOT NULL,
    watermark text COLLATE pg_catalog."C"
);
CREATE TABLE public.sqlstamp_troubles (
    project text NOT NULL COLLATE pg_catalog."C",
    is_behind bigint NOT NULL,
    task text NOT NULL COLLATE pg_catalog."C",
    instant bigint NOT NULL
);
CREATE TABLE public.steps (
    n integer
);
CREATE TABLE public.summaries (
    day integer
);
INSERT INTO public.appended VALUES (1);
INSERT INTO public.appended VALUES (2);
INSERT INTO public.appended VALUES (3);
INSERT INTO public.increments VALUES (1, 'north', 10);
INSERT INTO public.increments VALUES (2, 'north', 20);
INSERT INTO public.increments VALUES (3, 'south', 30);
INSERT INTO public.loads VALUES (20250101);
INSERT INTO public.loads VALUES (20250102);
INSERT INTO public.orders VALUES (1, 'north', 10, 'a');
INSERT INTO public.orders VALUES (2, 'north', 20, 'b');
INSERT INTO public.orders VALUES (3, 'south', 30, 'c');
INSERT INTO public.reports VALUES (20250101);
INSERT INTO public.reports VALUES (20250102);
INSERT INTO public.snapshots_202501 VALUES (20250101, 1);
INSERT INTO public.snapshots_202501 VALUES (20250101, 2);
INSERT INTO public.snapshots_202501 VALUES (20250101, 3);
INSERT INTO public.sqlstamp_alerts VALUES ('sqlstamp', 'ops', 25, 1799358694354496, 'dead', 'failing', '{"cause":"dead","task":"failing","run":"failing@2024-12-31T16:00:00Z","scheduled_for":"2024-12-31T16:00:00Z","at":"2027-01-07T21:51:34.354496302Z","detail":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"}');
INSERT INTO public.sqlstamp_alerts VALUES ('sqlstamp', 'ops', 26, 1799358694354496, 'dead', 'failing', '{"cause":"dead","task":"failing","run":"failing@2025-01-01T16:00:00Z","scheduled_for":"2025-01-01T16:00:00Z","at":"2027-01-07T21:51:34.354496302Z","detail":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"}');
INSERT INTO public.sqlstamp_alerts VALUES ('sqlstamp', 'ops', 27, 1799358695193620, 'dead', 'failing', '{"cause":"dead","task":"failing","run":"failing@2025-01-01T16:00:00Z","scheduled_for":"2025-01-01T16:00:00Z","at":"2027-01-07T21:51:35.193620461Z","detail":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"}');
INSERT INTO public.sqlstamp_backfills VALUES ('sqlstamp', 1, 'load', 1735668000000000, 1735754400000000, 1, 1799358687714358);
INSERT INTO public.sqlstamp_backfills VALUES ('sqlstamp', 2, 'summary', 1735671600000000, 1735758000000000, 1, 1799358689112921);
INSERT INTO public.sqlstamp_backfills VALUES ('sqlstamp', 3, 'report', 1735675200000000, 1735761600000000, 1, 1799358690195302);
INSERT INTO public.sqlstamp_backfills VALUES ('sqlstamp', 4, 'load', 1735840800000000, 1736013600000000, 1, 1799358695906886);
INSERT INTO public.sqlstamp_backfills VALUES ('sqlstamp', 5, 'report', 1735848000000000, 1735848000000000, 1, 1799358696135065);
INSERT INTO public.sqlstamp_bodies VALUES (0, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~238489d7e9f8","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.016607Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (1, convert_to('{"v":1,"id":"typed@2025-02-01T00:30:00Z","task":"typed","kind":"sql","scheduled_for":"2025-02-01T00:30:00Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20250131'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (2, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~ab9e12d3a57d","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.478758Z","datasource":"data","sql":"select E''it''''s \"茶\"\n\t\\\\  é'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"it''s \"茶\"\n\t\\  é"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (3, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~62691dbd250a","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.492108Z","datasource":"data","sql":"select ''default'' as a, -1.5 as b, false as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":-1.5,"day":"{@date-1}","enabled":false,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (4, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~c23856595b4e","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.518299Z","datasource":"data","sql":"select ''default'' as a, 12345678901234567890123456789012.345678 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":"12345678901234567890123456789012.345678","day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (5, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~6b009c6fe469","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.538649Z","datasource":"data","sql":"select '''' as a, 1 as b, true as c, ''20250101'' as d where ''1'' not in (3,4)","params":{"amount":1,"day":"20250101","enabled":true,"ids":[3,4],"text":""},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (6, convert_to('{"v":1,"id":"typed@2027-01-07T21:51:27Z~80709d5e899d","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:27.557662Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (''a'',''b'')","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":["a","b"],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (7, convert_to('{"v":1,"id":"load@2024-12-31T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2024-12-31T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (8, convert_to('{"v":1,"id":"load@2025-01-01T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-01T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250102)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:27Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (9, convert_to('{"v":1,"id":"summary@2024-12-31T19:00:00Z","task":"summary","kind":"sql","scheduled_for":"2024-12-31T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:29Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (10, convert_to('{"v":1,"id":"summary@2025-01-01T19:00:00Z","task":"summary","kind":"sql","scheduled_for":"2025-01-01T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250102","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:29Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (11, convert_to('{"v":1,"id":"report@2024-12-31T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2024-12-31T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:30Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (12, convert_to('{"v":1,"id":"report@2025-01-01T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2025-01-01T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250102","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:30Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (13, convert_to('{"v":1,"id":"stepwise@2024-12-31T16:00:00Z","task":"stepwise","kind":"sql","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"begin; insert into steps values (1); commit; insert into steps values (2)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (14, convert_to('{"v":1,"id":"increment@2024-12-31T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 0 and shop = ''north'' and total > 0","into":{"datasource":"data","table":"increments","key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:31.445309081Z","params":{"minimum":0,"shop":"north"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (15, convert_to('{"v":1,"id":"snapshot@2024-12-31T16:00:00Z","task":"snapshot","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select 20250101 as day, id from orders","into":{"datasource":"data","table":"snapshots_202501","mode":"replace","where":"day = 20250101","timezone":"Asia/Shanghai"},"resolved_at":"2027-01-07T21:51:31.445309081Z","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (16, convert_to('{"v":1,"id":"append@2024-12-31T16:00:00Z","task":"append","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select id from orders","into":{"datasource":"data","table":"appended","timezone":"Asia/Shanghai"},"resolved_at":"2027-01-07T21:51:31.445309081Z","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (17, convert_to('{"v":1,"id":"increment@2025-01-01T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2025-01-01T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 0 and shop = ''south'' and total > 1.5","into":{"datasource":"data","table":"increments","key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:31.665842771Z","params":{"minimum":1.5,"shop":"south"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (18, convert_to('{"v":1,"id":"typed@2025-02-28T16:00:00Z","task":"typed","kind":"sql","scheduled_for":"2025-02-28T16:00:00Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20250228'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:31Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (19, convert_to('{"id": "external", "task": "external", "datasource": "data", "sql": "select 1"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (20, convert_to('{"v":1,"id":"failing@2024-12-31T16:00:00Z","task":"failing","kind":"sql","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"insert into missing values (20250101)","timeout":"2h","retry":{"attempts":2,"initial":"10ms","max":"10ms","permanent":true},"expires_at":"2999-04-07T21:51:33Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (22, convert_to('{"v":1,"id":"failing@2025-01-01T16:00:00Z","task":"failing","kind":"sql","scheduled_for":"2025-01-01T16:00:00Z","datasource":"data","sql":"insert into missing values (20250102)","timeout":"2h","retry":{"attempts":2,"initial":"10ms","max":"10ms","permanent":true},"expires_at":"2999-04-07T21:51:33Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (24, convert_to('{"v":1,"id":"increment@2025-01-02T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2025-01-02T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 2 and shop = ''north'' and total > 0","into":{"datasource":"data","table":"increments","continues":true,"key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:33.726039662Z","params":{"minimum":0,"shop":"north"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:33Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (28, convert_to('{"v":1,"id":"load@2024-12-31T18:00:00Z~71e7c10b94aa","task":"load","kind":"sql","scheduled_for":"2024-12-31T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (29, convert_to('{"v":1,"id":"summary@2024-12-31T19:00:00Z~470e444f7712","task":"summary","kind":"sql","scheduled_for":"2024-12-31T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (30, convert_to('{"v":1,"id":"report@2024-12-31T20:00:00Z~896dd40ea917","task":"report","kind":"sql","scheduled_for":"2024-12-31T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (31, convert_to('{"v":1,"id":"load@2025-01-02T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-02T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250103)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (32, convert_to('{"v":1,"id":"load@2025-01-03T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-03T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250104)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (33, convert_to('{"v":1,"id":"load@2025-01-04T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-04T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250105)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:35Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_bodies VALUES (34, convert_to('{"v":1,"id":"report@2025-01-02T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2025-01-02T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250103","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:36Z"}', 'UTF8'));
INSERT INTO public.sqlstamp_causes VALUES ('sqlstamp', '', '', 1);
INSERT INTO public.sqlstamp_causes VALUES ('sqlstamp', '', 'failing', 1);
INSERT INTO public.sqlstamp_causes VALUES ('sqlstamp', '1bdef96563b1c5b8', '', 1);
INSERT INTO public.sqlstamp_causes VALUES ('sqlstamp', '1bdef96563b1c5b8', 'failing', 1);
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687016607, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~238489d7e9f8');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687430041, 'local (API)', 'trigger', 'typed@2025-02-01T00:30:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687478758, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~ab9e12d3a57d');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687492108, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~62691dbd250a');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687518299, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~c23856595b4e');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687538649, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~6b009c6fe469');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687557662, 'local (API)', 'trigger', 'typed@2027-01-07T21:51:27Z~80709d5e899d');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358687714358, 'command line', 'backfill', 'load');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358689112921, 'command line', 'backfill', 'summary');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358690195302, 'command line', 'backfill', 'report');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691445309, 'command line', 'trigger', 'stepwise@2024-12-31T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691445309, 'command line', 'trigger', 'increment@2024-12-31T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691445309, 'command line', 'trigger', 'snapshot@2024-12-31T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691445309, 'command line', 'trigger', 'append@2024-12-31T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691665842, 'command line', 'trigger', 'increment@2025-01-01T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358691891509, 'command line', 'trigger', 'typed@2025-02-28T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358692272802, 'command line', 'cancel', 'typed@2025-02-28T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358693292836, 'command line', 'trigger', 'failing@2024-12-31T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358693512248, 'command line', 'trigger', 'failing@2025-01-01T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358693726039, 'command line', 'trigger', 'increment@2025-01-02T16:00:00Z');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358695685257, 'command line', 'rerun', 'load@2024-12-31T18:00:00Z~71e7c10b94aa');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358695685257, 'command line', 'rerun', 'summary@2024-12-31T19:00:00Z~470e444f7712');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358695685257, 'command line', 'rerun', 'report@2024-12-31T20:00:00Z~896dd40ea917');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358695906886, 'command line', 'backfill', 'load');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358696135065, 'command line', 'backfill', 'report');
INSERT INTO public.sqlstamp_changes VALUES ('sqlstamp', 1799358696378781, 'command line', 'pause', 'append');
INSERT INTO public.sqlstamp_channels VALUES ('sqlstamp', 'ops', '{"claimed_until":null,"up_to":26,"next_at":"2027-01-07T21:52:00.304260014Z","sent_at":null,"pause":"0s","failures":4,"error":"HTTP 503 Service Unavailable: "}');
INSERT INTO public.sqlstamp_dead VALUES (22, 'sqlstamp', '1bdef96563b1c5b8', 'failing');
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'append', 'data', 'appended', 'id', 'data', 'orders', 'id', 0);
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'increment', 'data', 'increments', '*', 'data', 'orders', '*', 0);
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'increment', 'data', 'increments', 'amount', 'data', 'orders', 'total', 1);
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'report', 'data', 'reports', 'day', 'data', 'summaries', 'day', 0);
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'snapshot', 'data', 'snapshots_$[yyyymm]', 'id', 'data', 'orders', 'id', 0);
INSERT INTO public.sqlstamp_lineage VALUES ('sqlstamp', 'summary', 'data', 'summaries', 'day', 'data', 'loads', 'day', 0);
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'append', 'data', 'appended', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'append', 'data', 'orders', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'failing', 'data', 'missing', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'follower', 'data', 'missing', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'increment', 'data', 'increments', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'increment', 'data', 'orders', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'load', 'data', 'loads', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'report', 'data', 'reports', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'report', 'data', 'summaries', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'setup', 'data', 'orders', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'snapshot', 'data', 'orders', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'snapshot', 'data', 'snapshots_$[yyyymm]', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'stepwise', 'data', 'steps', 'write');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'summary', 'data', 'loads', 'read');
INSERT INTO public.sqlstamp_lineage_tables VALUES ('sqlstamp', 'summary', 'data', 'summaries', 'write');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'append', '9kpHnQHmZegGreae99T8UI1pPEIAQLH+C5uTCR9osCc=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'failing', 'nBVo8olu2wFYFaCTeuPS0TjCm7DlOzDYbgBRV9HEN9k=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'follower', 'kwfqa4doQHyqlWe6/JuFgjguLw1zuFp2sLYuLtF+QVo=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'increment', 'etzPljNHpTGxpbqOSurL9t6FjE+wQRlqR97CCMvgSBM=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'load', '+6nyxUS7yvnECJp68AeRnYXvcxZeFiwV+j1TNu9Mgg0=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'report', 'P0AiCAWQdgWFUdBtsXCDDk/rwA8zh8DMmvwavqGv6X4=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'setup', '5uR7hPTjbDL/0FUlVLjHRMRXPDTM3MfbRYEo5lPgudw=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'snapshot', 'SYiCM7RlXhHKN1jZ6XvELpshmLPLGJg7cA5qg6Ez1wg=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'stepwise', 'iSNuGIpM/xO2IAQUZIXxmDTGtCosc4C62ztT9EXoNGY=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'summary', 'YnxS1YpZ7b3MI0FFR7Xlcc55nRwlzg0zTUSc3McGspQ=', '');
INSERT INTO public.sqlstamp_lineage_tasks VALUES ('sqlstamp', 'typed', 'sU1ox2NDX8SgRQ2VVgf6BzyC1/QL5TiJDkxBDH190hw=', '');
INSERT INTO public.sqlstamp_projects VALUES ('sqlstamp', 0, 35, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'setup@2027-01-07T21:51:26Z~efcf296c6acd', 'ea06a713bb9ed5a7db35ca2f5da459af', 32480000000, 3, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'load@2024-12-31T18:00:00Z', 'dff3977246771f8addb370271874ee7a', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'load@2025-01-01T18:00:00Z', '149b87fccfc3409581733ed4c787f12e', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'summary@2024-12-31T19:00:00Z', '0ee0371ec5dd542f46cb16743050e866', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'summary@2025-01-01T19:00:00Z', '967ff226eaf8d883916a66823d646b91', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'report@2024-12-31T20:00:00Z', '375b908e99b31a9a33b8cac4151cc0dc', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'report@2025-01-01T20:00:00Z', '66e91bf7fdb81230c438c9c7bb0bb24f', 32480000000, 1, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'stepwise@2024-12-31T16:00:00Z', 'c8aaa87c6ff4be3cce60d1cfed6acfc9', 32480000000, 2, NULL, 0, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('(last writers)', '3932ae008749eeefceb1db26e9d2fb41', '00000000000000000000000000000000', 0, 0, '{"rows_affected":0,"result":{"columns":["scheduled_for","committed_at","where"],"rows":[["2024-12-31T16:00:00Z","2027-01-07T21:51:32.698993916Z","day = 20250101"]],"total":1,"cut":false}}', NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'append@2024-12-31T16:00:00Z', '9fae8c701ad8f896e367a0a2dbdc11c3', 32480000000, 3, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'snapshot@2024-12-31T16:00:00Z', 'af8827428e71e7bf4754ecee4c681b25', 32480000000, 3, NULL, NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'increment@2024-12-31T16:00:00Z', '4930dc83dfdc8dd3efedd6b7753bab5c', 32480000000, 2, '{"rows_affected":2,"watermark":{"type":"number","value":"2"}}', NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'increment@2025-01-01T16:00:00Z', '7da5dbe9af5d6f81d67f669d260de61e', 32480000000, 1, '{"rows_affected":1,"watermark":{"type":"number","value":"3"}}', NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('(last writers)', 'b2aaeb9fa9e350663c09dee5a8e099cf', '00000000000000000000000000000000', 0, 0, '{"rows_affected":0,"result":{"columns":["scheduled_for","committed_at"],"rows":[["2025-01-02T16:00:00Z","2027-01-07T21:51:34.228106715Z"]],"total":1,"cut":false}}', NULL, NULL);
INSERT INTO public.sqlstamp_receipts VALUES ('sqlstamp', 'increment@2025-01-02T16:00:00Z', 'e800e2b51bf1513739423fe1b1049046', 32480000000, 1, '{"rows_affected":1,"watermark":{"type":"number","value":"2"}}', NULL, NULL);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', '1erW/dPRZjCq1PB/XklIYzekLlj7Tu8N6qu4FMADsTQ=', '{"request":"QTyy1x7lRSrV1DsqIVHwK8LAgKbbzA1tEIcA2WPJGkg=","ids":["typed@2027-01-07T21:51:27Z~238489d7e9f8"]}', 1799358687016607);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', 'vil0VGl443OebW2oXEvp8zTOMt8rn9S2/xtVwNV+nUQ=', '{"request":"zb7w9V7M5hC58m2ZDXTxdGO+4+q7G7LiomIlPmhJcuA=","ids":["typed@2025-02-01T00:30:00Z"]}', 1799358687430041);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', 'fDawqd7d4RnHUWWVfGycGH5l3x7l24fExYrVA62Iy+M=', '{"request":"XoJLpwOFi9mt7QgK4p6izArsRVZIHn2x46sLbwA1RqM=","ids":["typed@2027-01-07T21:51:27Z~ab9e12d3a57d"]}', 1799358687478758);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', '2e+BllV8naaYBvtdd39OWtbVwYWTA54P9i+f3wA7AZg=', '{"request":"t163EI+1RNZWAj0kP43G3YZXmh36q77cmp95EROAsoA=","ids":["typed@2027-01-07T21:51:27Z~62691dbd250a"]}', 1799358687492108);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', '9UBNaKhrAe4Tj20TXLmVL8b4BPWrQQSo1KX7BuThsZc=', '{"request":"7XFR2oGmvJfvH7GVH+/p/ISk7b8feSPilOeWnylLMZo=","ids":["typed@2027-01-07T21:51:27Z~c23856595b4e"]}', 1799358687518299);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', 'BD4wlRvE6sbFhxkb4J7GQRCTO2xeYz5pVGIzMxhWHlU=', '{"request":"3TBwoYOTddELA2/mp948syctfdqWNQ14hcsj5YL5Iyw=","ids":["typed@2027-01-07T21:51:27Z~6b009c6fe469"]}', 1799358687538649);
INSERT INTO public.sqlstamp_requests VALUES ('sqlstamp', '8xZr30OdCx2gSO8NOtJFnHfJm6d5ufXjLPK8QlWbWMY=', '{"request":"zfE/sFTzNA6wCdCeigjYERU+M90v+iebMm5JX2ZE1Wo=","ids":["typed@2027-01-07T21:51:27Z~80709d5e899d"]}', 1799358687557662);
INSERT INTO public.sqlstamp_runs VALUES (0, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~238489d7e9f8', 'typed', 1799358687016607, -1, 'succeeded', NULL, 1799358688219851, '{"origin":"trigger","created_at":"2027-01-07T21:51:27.016607269Z","queued_at":"2027-01-07T21:51:27.016607269Z","ended_at":"2027-01-07T21:51:28.219851401Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.219851401Z","started_at":"2027-01-07T21:51:28.013676035Z","worker":"host:1","rows":0}],"size":423,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[],"total":0,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (1, 'sqlstamp', 'typed@2025-02-01T00:30:00Z', 'typed', 1738369800000000, -1, 'succeeded', NULL, 1799358688220280, '{"origin":"trigger","created_at":"2027-01-07T21:51:27.430041112Z","queued_at":"2027-01-07T21:51:27.430041112Z","ended_at":"2027-01-07T21:51:28.220280396Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.220280396Z","started_at":"2027-01-07T21:51:28.015583372Z","worker":"host:1","rows":0}],"size":403,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[],"total":0,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (3, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~62691dbd250a', 'typed', 1799358687492108, -1, 'succeeded', NULL, 1799358688247795, '{"origin":"trigger","params":{"amount":-1.5,"enabled":false},"created_at":"2027-01-07T21:51:27.492108457Z","queued_at":"2027-01-07T21:51:27.492108457Z","ended_at":"2027-01-07T21:51:28.24779544Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.24779544Z","started_at":"2027-01-07T21:51:28.028428999Z","worker":"host:1","rows":0}],"size":431,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[],"total":0,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (4, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~c23856595b4e', 'typed', 1799358687518299, -1, 'succeeded', NULL, 1799358688251600, '{"origin":"trigger","params":{"amount":{"digits":"12345678901234567890123456789012.345678"}},"created_at":"2027-01-07T21:51:27.518299158Z","queued_at":"2027-01-07T21:51:27.518299158Z","ended_at":"2027-01-07T21:51:28.251600665Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.251600665Z","started_at":"2027-01-07T21:51:28.028529327Z","worker":"host:1","rows":0}],"size":501,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[],"total":0,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (2, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~ab9e12d3a57d', 'typed', 1799358687478758, -1, 'succeeded', NULL, 1799358688251765, '{"origin":"trigger","params":{"text":"it''s \"茶\"\n\t\\  é"},"created_at":"2027-01-07T21:51:27.478758214Z","queued_at":"2027-01-07T21:51:27.478758214Z","ended_at":"2027-01-07T21:51:28.251765234Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.251765234Z","started_at":"2027-01-07T21:51:28.017050272Z","worker":"host:1","rows":0}],"size":463,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[],"total":0,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (7, 'sqlstamp', 'load@2024-12-31T18:00:00Z', 'load', 1735668000000000, 1, 'succeeded', NULL, 1799358688260250, '{"origin":"backfill","created_at":"2027-01-07T21:51:27.714358695Z","queued_at":"2027-01-07T21:51:27.714358695Z","ended_at":"2027-01-07T21:51:28.260250264Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.260250264Z","started_at":"2027-01-07T21:51:28.028625187Z","worker":"host:1","rows":1}],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (5, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~6b009c6fe469', 'typed', 1799358687538649, -1, 'succeeded', NULL, 1799358688262155, '{"origin":"trigger","params":{"day":"20250101","ids":[3,4],"text":""},"created_at":"2027-01-07T21:51:27.538649928Z","queued_at":"2027-01-07T21:51:27.538649928Z","ended_at":"2027-01-07T21:51:28.262155477Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.262155477Z","started_at":"2027-01-07T21:51:28.028564233Z","worker":"host:1","rows":0}],"size":408,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[["","1","t","20250101"]],"total":1,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (6, 'sqlstamp', 'typed@2027-01-07T21:51:27Z~80709d5e899d', 'typed', 1799358687557662, -1, 'succeeded', NULL, 1799358688287771, '{"origin":"trigger","params":{"ids":["a","b"]},"created_at":"2027-01-07T21:51:27.5576628Z","queued_at":"2027-01-07T21:51:27.5576628Z","ended_at":"2027-01-07T21:51:28.28777114Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.28777114Z","started_at":"2027-01-07T21:51:28.028594409Z","worker":"host:1","rows":0}],"size":431,"timeout_ms":7200000,"longest_backoff_ms":600000}', '{"columns":["a","b","c","d"],"rows":[["default","1","t","20270107"]],"total":1,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (8, 'sqlstamp', 'load@2025-01-01T18:00:00Z', 'load', 1735754400000000, 1, 'succeeded', NULL, 1799358688606533, '{"origin":"backfill","created_at":"2027-01-07T21:51:27.714358695Z","queued_at":"2027-01-07T21:51:28.523131492Z","ended_at":"2027-01-07T21:51:28.606533421Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:28.606533421Z","started_at":"2027-01-07T21:51:28.601566938Z","worker":"host:1","rows":1}],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (9, 'sqlstamp', 'summary@2024-12-31T19:00:00Z', 'summary', 1735671600000000, 2, 'succeeded', NULL, 1799358689522534, '{"origin":"backfill","created_at":"2027-01-07T21:51:29.112921045Z","queued_at":"2027-01-07T21:51:29.112921045Z","ended_at":"2027-01-07T21:51:29.522534254Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:29.522534254Z","started_at":"2027-01-07T21:51:29.429634244Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (10, 'sqlstamp', 'summary@2025-01-01T19:00:00Z', 'summary', 1735758000000000, 2, 'succeeded', NULL, 1799358689746485, '{"origin":"backfill","created_at":"2027-01-07T21:51:29.112921045Z","queued_at":"2027-01-07T21:51:29.715519417Z","ended_at":"2027-01-07T21:51:29.746485322Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:29.746485322Z","started_at":"2027-01-07T21:51:29.743157281Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (11, 'sqlstamp', 'report@2024-12-31T20:00:00Z', 'report', 1735675200000000, 3, 'succeeded', NULL, 1799358690557668, '{"origin":"backfill","created_at":"2027-01-07T21:51:30.195302123Z","queued_at":"2027-01-07T21:51:30.195302123Z","ended_at":"2027-01-07T21:51:30.557668999Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:30.557668999Z","started_at":"2027-01-07T21:51:30.459875913Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"parents_done_to":"2024-12-31T20:00:00Z"}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (12, 'sqlstamp', 'report@2025-01-01T20:00:00Z', 'report', 1735761600000000, 3, 'succeeded', NULL, 1799358690941263, '{"origin":"backfill","created_at":"2027-01-07T21:51:30.195302123Z","queued_at":"2027-01-07T21:51:30.853523024Z","ended_at":"2027-01-07T21:51:30.941263198Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:30.941263198Z","started_at":"2027-01-07T21:51:30.938987291Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"parents_done_to":"2025-01-01T20:00:00Z"}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (19, 'sqlstamp', 'external', 'external', 1799358692402186, -1, 'succeeded', NULL, 1799358692639225, '{"origin":"external","created_at":"2027-01-07T21:51:32.85221184Z","ended_at":"2027-01-07T21:51:32.639225773Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.639225773Z","started_at":"2027-01-07T21:51:32.402186873Z","worker":"host:1","rows":0}],"size":79,"timeout_ms":0,"longest_backoff_ms":0,"is_undated":true}', '{"columns":["?column?"],"rows":[["1"]],"total":1,"cut":false}');
INSERT INTO public.sqlstamp_runs VALUES (18, 'sqlstamp', 'typed@2025-02-28T16:00:00Z', 'typed', 1740758400000000, -1, 'cancelled', NULL, 1799358692374571, '{"origin":"trigger","created_at":"2027-01-07T21:51:31.891509656Z","queued_at":"2027-01-07T21:51:31.891509656Z","ended_at":"2027-01-07T21:51:32.374571641Z","progress":[{"round":0,"attempt":0,"what":"withdrawn","at":"2027-01-07T21:51:32.272802751Z"},{"round":0,"attempt":0,"what":"cancelled","at":"2027-01-07T21:51:32.374571641Z","worker":"host:1"}],"size":403,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (14, 'sqlstamp', 'increment@2024-12-31T16:00:00Z', 'increment', 1735660800000000, -1, 'succeeded', NULL, 1799358692723107, '{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:31.445309081Z","queued_at":"2027-01-07T21:51:31.445309081Z","ended_at":"2027-01-07T21:51:32.723107542Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.723107542Z","started_at":"2027-01-07T21:51:32.388749336Z","worker":"host:1","rows":2}],"size":588,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]"}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (13, 'sqlstamp', 'stepwise@2024-12-31T16:00:00Z', 'stepwise', 1735660800000000, -1, 'succeeded', NULL, 1799358692693021, '{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:31.445309081Z","queued_at":"2027-01-07T21:51:31.445309081Z","ended_at":"2027-01-07T21:51:32.693021807Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.693021807Z","started_at":"2027-01-07T21:51:32.383894813Z","worker":"host:1","rows":2}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (17, 'sqlstamp', 'increment@2025-01-01T16:00:00Z', 'increment', 1735747200000000, -1, 'succeeded', NULL, 1799358692815150, '{"origin":"trigger","params":{"minimum":1.5,"shop":"south"},"created_at":"2027-01-07T21:51:31.665842771Z","queued_at":"2027-01-07T21:51:31.665842771Z","ended_at":"2027-01-07T21:51:32.815150004Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.815150004Z","started_at":"2027-01-07T21:51:32.402155104Z","worker":"host:1","rows":1}],"size":592,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",1.5],[\"shop\",\"south\"]]]"}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (15, 'sqlstamp', 'snapshot@2024-12-31T16:00:00Z', 'snapshot', 1735660800000000, -1, 'succeeded', NULL, 1799358692702680, '{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:31.445309081Z","queued_at":"2027-01-07T21:51:31.445309081Z","ended_at":"2027-01-07T21:51:32.70268096Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.70268096Z","started_at":"2027-01-07T21:51:32.402024238Z","worker":"host:1","rows":3}],"size":456,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (16, 'sqlstamp', 'append@2024-12-31T16:00:00Z', 'append', 1735660800000000, -1, 'succeeded', NULL, 1799358692703058, '{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:31.445309081Z","queued_at":"2027-01-07T21:51:31.445309081Z","ended_at":"2027-01-07T21:51:32.703058508Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:32.703058508Z","started_at":"2027-01-07T21:51:32.402123034Z","worker":"host:1","rows":3}],"size":385,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (24, 'sqlstamp', 'increment@2025-01-02T16:00:00Z', 'increment', 1735833600000000, -1, 'succeeded', NULL, 1799358694236355, '{"origin":"trigger","created_at":"2027-01-07T21:51:33.726039662Z","queued_at":"2027-01-07T21:51:33.726039662Z","ended_at":"2027-01-07T21:51:34.236355141Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:34.236355141Z","started_at":"2027-01-07T21:51:34.05589241Z","worker":"host:1","rows":1}],"size":605,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]"}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (21, 'sqlstamp', 'follower@2024-12-31T16:00:00Z', 'follower', 1735660800000000, -1, 'skipped', NULL, 1799358695193620, '{"origin":"parents","reason":"its parent failing@2024-12-31T16:00:00Z was purged","created_at":"2027-01-07T21:51:33.292836008Z","ended_at":"2027-01-07T21:51:35.193620461Z","progress":[],"size":0,"timeout_ms":0,"longest_backoff_ms":0,"is_gated":true}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (20, 'sqlstamp', 'failing@2024-12-31T16:00:00Z', 'failing', 1735660800000000, -1, 'purged', NULL, 1799358694829547, '{"origin":"trigger","created_at":"2027-01-07T21:51:33.292836008Z","queued_at":"2027-01-07T21:51:34.354496302Z","ended_at":"2027-01-07T21:51:34.829547566Z","progress":[{"round":0,"attempt":0,"what":"purged","at":"2027-01-07T21:51:34.829547566Z"},{"round":0,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:34.158092418Z","started_at":"2027-01-07T21:51:34.143691926Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)","next_at":"2027-01-07T21:51:34.168092418Z"},{"round":0,"attempt":2,"what":"dead","at":"2027-01-07T21:51:34.212016403Z","started_at":"2027-01-07T21:51:34.20890065Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"}],"size":299,"lane":"heavy","timeout_ms":7200000,"longest_backoff_ms":10}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (23, 'sqlstamp', 'follower@2025-01-01T16:00:00Z', 'follower', 1735747200000000, -1, 'waiting', 1799358704223757, NULL, '{"origin":"parents","reason":"waits for failing@2025-01-01T16:00:00Z, which is dead: redrive or rerun it","created_at":"2027-01-07T21:51:33.512248175Z","progress":[],"size":0,"timeout_ms":0,"longest_backoff_ms":0,"is_gated":true}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (22, 'sqlstamp', 'failing@2025-01-01T16:00:00Z', 'failing', 1735747200000000, -1, 'dead', NULL, 1799358695005891, '{"origin":"trigger","created_at":"2027-01-07T21:51:33.512248175Z","queued_at":"2027-01-07T21:51:35.193620461Z","ended_at":"2027-01-07T21:51:35.005891213Z","progress":[{"round":0,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:34.256518059Z","started_at":"2027-01-07T21:51:34.143718606Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)","next_at":"2027-01-07T21:51:34.266518059Z"},{"round":0,"attempt":2,"what":"dead","at":"2027-01-07T21:51:34.27614883Z","started_at":"2027-01-07T21:51:34.274454853Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"},{"round":1,"attempt":0,"what":"redriven","at":"2027-01-07T21:51:34.849054964Z"},{"round":1,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:34.987520506Z","started_at":"2027-01-07T21:51:34.897766054Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)","next_at":"2027-01-07T21:51:34.997520506Z"},{"round":1,"attempt":2,"what":"dead","at":"2027-01-07T21:51:35.005891213Z","started_at":"2027-01-07T21:51:35.004238785Z","worker":"host:1","error":"statement 1 of 1: relation \"missing\" does not exist (SQLSTATE 42P01)"}],"size":299,"lane":"heavy","timeout_ms":7200000,"longest_backoff_ms":10}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (28, 'sqlstamp', 'load@2024-12-31T18:00:00Z~71e7c10b94aa', 'load', 1735668000000000, -1, 'queued', 1799365905685257, NULL, '{"origin":"rerun","rerun_of":"load@2024-12-31T18:00:00Z","created_at":"2027-01-07T21:51:35.685257605Z","queued_at":"2027-01-07T21:51:35.685257605Z","progress":[],"size":291,"timeout_ms":7200000,"longest_backoff_ms":600000,"unblocks":[["summary","2024-12-31T19:00:00Z"]]}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (31, 'sqlstamp', 'load@2025-01-02T18:00:00Z', 'load', 1735840800000000, 4, 'queued', 1799365905906886, NULL, '{"origin":"backfill","created_at":"2027-01-07T21:51:35.906886889Z","queued_at":"2027-01-07T21:51:35.906886889Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (32, 'sqlstamp', 'load@2025-01-03T18:00:00Z', 'load', 1735927200000000, 4, 'ready', NULL, NULL, '{"origin":"backfill","created_at":"2027-01-07T21:51:35.906886889Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (33, 'sqlstamp', 'load@2025-01-04T18:00:00Z', 'load', 1736013600000000, 4, 'ready', NULL, NULL, '{"origin":"backfill","created_at":"2027-01-07T21:51:35.906886889Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (29, 'sqlstamp', 'summary@2024-12-31T19:00:00Z~470e444f7712', 'summary', 1735671600000000, -1, 'waiting', 1799358704223757, NULL, '{"origin":"rerun","reason":"waits for load@2024-12-31T18:00:00Z~71e7c10b94aa","rerun_of":"summary@2024-12-31T19:00:00Z","created_at":"2027-01-07T21:51:35.685257605Z","progress":[],"size":331,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"awaits":[["load","2024-12-31T18:00:00Z"]],"unblocks":[["report","2024-12-31T20:00:00Z"]],"ignores_parents":true}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (30, 'sqlstamp', 'report@2024-12-31T20:00:00Z~896dd40ea917', 'report', 1735675200000000, -1, 'waiting', 1799358704223757, NULL, '{"origin":"rerun","reason":"waits for summary@2024-12-31T19:00:00Z~470e444f7712","rerun_of":"report@2024-12-31T20:00:00Z","created_at":"2027-01-07T21:51:35.685257605Z","progress":[],"size":331,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"awaits":[["summary","2024-12-31T19:00:00Z"]],"ignores_parents":true}', NULL);
INSERT INTO public.sqlstamp_runs VALUES (34, 'sqlstamp', 'report@2025-01-02T20:00:00Z', 'report', 1735848000000000, 5, 'waiting', 1799358704223757, NULL, '{"origin":"backfill","reason":"waits for summary to have a run for 2025-01-02T19:00:00Z: backfill it","created_at":"2027-01-07T21:51:36.135065575Z","progress":[],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true}', NULL);
INSERT INTO public.sqlstamp_schema VALUES (1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'typed', -1, 'succeeded', 7);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', 1, 'ready', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', 1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', 1, 'succeeded', 2);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'summary', 2, 'ready', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'summary', 2, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'summary', 2, 'succeeded', 2);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'report', 3, 'ready', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'report', 3, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'report', 3, 'succeeded', 2);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'typed', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'typed', -1, 'cancelled', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'external', -1, 'succeeded', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'snapshot', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'snapshot', -1, 'succeeded', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'append', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'append', -1, 'succeeded', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'stepwise', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'stepwise', -1, 'succeeded', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'failing', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'increment', -1, 'queued', 0);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'increment', -1, 'succeeded', 3);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'failing', -1, 'dead', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'failing', -1, 'purged', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'follower', -1, 'waiting', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'follower', -1, 'skipped', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', -1, 'queued', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'report', -1, 'waiting', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'summary', -1, 'waiting', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', 4, 'ready', 2);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'load', 4, 'queued', 1);
INSERT INTO public.sqlstamp_tallies VALUES ('sqlstamp', 'report', 5, 'waiting', 1);
INSERT INTO public.sqlstamp_tasks VALUES ('sqlstamp', 'load', 1799358687001081, '0 0 2 * * ? 2025 Asia/Shanghai', 0, NULL);
INSERT INTO public.sqlstamp_tasks VALUES ('sqlstamp', 'report', 1799358687001081, '0 0 4 * * ? 2025 Asia/Shanghai', 0, NULL);
INSERT INTO public.sqlstamp_tasks VALUES ('sqlstamp', 'summary', 1799358687001081, '0 0 3 * * ? 2025 Asia/Shanghai', 0, NULL);
INSERT INTO public.sqlstamp_tasks VALUES ('sqlstamp', 'increment', NULL, NULL, 0, '[["[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]",{"type":"number","value":"2","unsettled":[{"type":"number","value":"2"},"2027-01-07T21:51:32.723107542Z"],"latest_run":"2025-01-02T16:00:00Z"}],["[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",1.5],[\"shop\",\"south\"]]]",{"type":"number","value":"3","unsettled":[{"type":"number","value":"3"},"2027-01-07T21:51:32.815150004Z"],"latest_run":"2025-01-01T16:00:00Z"}]]');
INSERT INTO public.sqlstamp_tasks VALUES ('sqlstamp', 'append', NULL, NULL, 1, NULL);
INSERT INTO public.sqlstamp_troubles VALUES ('sqlstamp', 0, 'failing', 1735747200000000);
INSERT INTO public.sqlstamp_troubles VALUES ('sqlstamp', 0, 'follower', 1735660800000000);
INSERT INTO public.steps VALUES (1);
INSERT INTO public.steps VALUES (2);
INSERT INTO public.summaries VALUES (20250101);
INSERT INTO public.summaries VALUES (20250102);
ALTER TABLE ONLY public.increments
    ADD CONSTRAINT increments_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sqlstamp_alerts
    ADD CONSTRAINT sqlstamp_alerts_pkey PRIMARY KEY (project, channel, number);
ALTER TABLE ONLY public.sqlstamp_backfills
    ADD CONSTRAINT sqlstamp_backfills_pkey PRIMARY KEY (project, number);
ALTER TABLE ONLY public.sqlstamp_bodies
    ADD CONSTRAINT sqlstamp_bodies_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.sqlstamp_causes
    ADD CONSTRAINT sqlstamp_causes_pkey PRIMARY KEY (project, cause, task);
ALTER TABLE ONLY public.sqlstamp_channels
    ADD CONSTRAINT sqlstamp_channels_pkey PRIMARY KEY (project, channel);
ALTER TABLE ONLY public.sqlstamp_dead
    ADD CONSTRAINT sqlstamp_dead_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.sqlstamp_deadlines
    ADD CONSTRAINT sqlstamp_deadlines_pkey PRIMARY KEY (project, task);
ALTER TABLE ONLY public.sqlstamp_lineage_tasks
    ADD CONSTRAINT sqlstamp_lineage_tasks_pkey PRIMARY KEY (project, task);
ALTER TABLE ONLY public.sqlstamp_outbox
    ADD CONSTRAINT sqlstamp_outbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.sqlstamp_projects
    ADD CONSTRAINT sqlstamp_projects_pkey PRIMARY KEY (project);
ALTER TABLE ONLY public.sqlstamp_receipts
    ADD CONSTRAINT sqlstamp_receipts_pkey PRIMARY KEY (name, run_id);
ALTER TABLE ONLY public.sqlstamp_requests
    ADD CONSTRAINT sqlstamp_requests_pkey PRIMARY KEY (request_key, project);
ALTER TABLE ONLY public.sqlstamp_runs
    ADD CONSTRAINT sqlstamp_runs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.sqlstamp_tallies
    ADD CONSTRAINT sqlstamp_tallies_pkey PRIMARY KEY (task, project, line, state);
ALTER TABLE ONLY public.sqlstamp_tasks
    ADD CONSTRAINT sqlstamp_tasks_pkey PRIMARY KEY (task, project);
ALTER TABLE ONLY public.sqlstamp_troubles
    ADD CONSTRAINT sqlstamp_troubles_pkey PRIMARY KEY (project, is_behind, task);
CREATE INDEX sqlstamp_causes_by_size ON public.sqlstamp_causes USING btree (task, project, runs, cause);
CREATE INDEX sqlstamp_changes_by_age ON public.sqlstamp_changes USING btree (project, made_at);
CREATE INDEX sqlstamp_changes_by_subject ON public.sqlstamp_changes USING btree (subject, project, made_at);
CREATE INDEX sqlstamp_dead_by_both ON public.sqlstamp_dead USING btree (cause, task, project, seq);
CREATE INDEX sqlstamp_dead_by_cause ON public.sqlstamp_dead USING btree (cause, project, seq);
CREATE INDEX sqlstamp_dead_by_task ON public.sqlstamp_dead USING btree (task, project, seq);
CREATE INDEX sqlstamp_deadlines_in_order ON public.sqlstamp_deadlines USING btree (project, due_at);
CREATE INDEX sqlstamp_lineage_by_task ON public.sqlstamp_lineage USING btree (project, task);
CREATE INDEX sqlstamp_lineage_tables_by_task ON public.sqlstamp_lineage_tables USING btree (project, task);
CREATE INDEX sqlstamp_outbox_in_order ON public.sqlstamp_outbox USING btree (project, precedence, seq);
CREATE INDEX sqlstamp_requests_by_age ON public.sqlstamp_requests USING btree (project, created_at);
CREATE UNIQUE INDEX sqlstamp_runs_by_id ON public.sqlstamp_runs USING btree (id, project);
CREATE INDEX sqlstamp_runs_by_instant ON public.sqlstamp_runs USING btree (task, project, instant, seq);
CREATE INDEX sqlstamp_runs_by_line ON public.sqlstamp_runs USING btree (task, project, state, line, ((instant + 0)), seq) WHERE (state IS NOT NULL);
CREATE INDEX sqlstamp_runs_by_state ON public.sqlstamp_runs USING btree (state, ((seq + 0)));
CREATE INDEX sqlstamp_runs_by_timer ON public.sqlstamp_runs USING btree (project, due_at) WHERE ((state = 'waiting'::text) OR (state = 'delayed'::text));
