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
INSERT INTO "sqlstamp_alerts" VALUES('sqlstamp','ops',25,1799358684338081,'dead','failing','{"cause":"dead","task":"failing","run":"failing@2025-01-01T16:00:00Z","scheduled_for":"2025-01-01T16:00:00Z","at":"2027-01-07T21:51:24.338081279Z","detail":"statement 1 of 1: no such table: missing (SQLite error 1)"}');
INSERT INTO "sqlstamp_alerts" VALUES('sqlstamp','ops',26,1799358684344294,'dead','failing','{"cause":"dead","task":"failing","run":"failing@2024-12-31T16:00:00Z","scheduled_for":"2024-12-31T16:00:00Z","at":"2027-01-07T21:51:24.34429454Z","detail":"statement 1 of 1: no such table: missing (SQLite error 1)"}');
INSERT INTO "sqlstamp_alerts" VALUES('sqlstamp','ops',27,1799358684944447,'dead','failing','{"cause":"dead","task":"failing","run":"failing@2025-01-01T16:00:00Z","scheduled_for":"2025-01-01T16:00:00Z","at":"2027-01-07T21:51:24.944447185Z","detail":"statement 1 of 1: no such table: missing (SQLite error 1)"}');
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
INSERT INTO "sqlstamp_backfills" VALUES('sqlstamp',1,'load',1735668000000000,1735754400000000,1,1799358681722241);
INSERT INTO "sqlstamp_backfills" VALUES('sqlstamp',2,'summary',1735671600000000,1735758000000000,1,1799358682311894);
INSERT INTO "sqlstamp_backfills" VALUES('sqlstamp',3,'report',1735675200000000,1735761600000000,1,1799358682891914);
INSERT INTO "sqlstamp_backfills" VALUES('sqlstamp',4,'load',1735840800000000,1736013600000000,1,1799358685432230);
INSERT INTO "sqlstamp_backfills" VALUES('sqlstamp',5,'report',1735848000000000,1735848000000000,1,1799358685472273);
CREATE TABLE sqlstamp_bodies (
    seq INTEGER primary key,
    body BLOB not null
);
INSERT INTO "sqlstamp_bodies" VALUES(0,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~a5582be6a157","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.583175Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(1,CAST('{"v":1,"id":"typed@2025-02-01T00:30:00Z","task":"typed","kind":"sql","scheduled_for":"2025-02-01T00:30:00Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20250131'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(2,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~1d52dc5e28e0","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.608482Z","datasource":"data","sql":"select ''it''''s \"茶\"\n\t\\  é'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"it''s \"茶\"\n\t\\  é"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(3,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~e3108ea0bf9a","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.615703Z","datasource":"data","sql":"select ''default'' as a, -1.5 as b, false as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":-1.5,"day":"{@date-1}","enabled":false,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(4,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~2093a82afafe","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.623091Z","datasource":"data","sql":"select ''default'' as a, 12345678901234567890123456789012.345678 as b, true as c, ''20270107'' as d where ''1'' not in (1,2)","params":{"amount":"12345678901234567890123456789012.345678","day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(5,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~f34deff244c8","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.632342Z","datasource":"data","sql":"select '''' as a, 1 as b, true as c, ''20250101'' as d where ''1'' not in (3,4)","params":{"amount":1,"day":"20250101","enabled":true,"ids":[3,4],"text":""},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(6,CAST('{"v":1,"id":"typed@2027-01-07T21:51:21Z~9918c0d54f76","task":"typed","kind":"sql","scheduled_for":"2027-01-07T21:51:21.63938Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20270107'' as d where ''1'' not in (''a'',''b'')","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":["a","b"],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(7,CAST('{"v":1,"id":"load@2024-12-31T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2024-12-31T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(8,CAST('{"v":1,"id":"load@2025-01-01T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-01T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250102)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:21Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(9,CAST('{"v":1,"id":"summary@2024-12-31T19:00:00Z","task":"summary","kind":"sql","scheduled_for":"2024-12-31T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:22Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(10,CAST('{"v":1,"id":"summary@2025-01-01T19:00:00Z","task":"summary","kind":"sql","scheduled_for":"2025-01-01T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250102","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:22Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(11,CAST('{"v":1,"id":"report@2024-12-31T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2024-12-31T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:22Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(12,CAST('{"v":1,"id":"report@2025-01-01T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2025-01-01T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250102","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:22Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(13,CAST('{"v":1,"id":"stepwise@2024-12-31T16:00:00Z","task":"stepwise","kind":"sql","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"begin; insert into steps values (1); commit; insert into steps values (2)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(14,CAST('{"v":1,"id":"increment@2024-12-31T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 0 and shop = ''north'' and total > 0","into":{"datasource":"data","table":"increments","key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:23.476822846Z","params":{"minimum":0,"shop":"north"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(15,CAST('{"v":1,"id":"snapshot@2024-12-31T16:00:00Z","task":"snapshot","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select 20250101 as day, id from orders","into":{"datasource":"data","table":"snapshots_202501","mode":"replace","where":"day = 20250101","timezone":"Asia/Shanghai"},"resolved_at":"2027-01-07T21:51:23.476822846Z","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(16,CAST('{"v":1,"id":"append@2024-12-31T16:00:00Z","task":"append","kind":"sync","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"select id from orders","into":{"datasource":"data","table":"appended","timezone":"Asia/Shanghai"},"resolved_at":"2027-01-07T21:51:23.476822846Z","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(17,CAST('{"v":1,"id":"increment@2025-01-01T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2025-01-01T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 0 and shop = ''south'' and total > 1.5","into":{"datasource":"data","table":"increments","key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:23.521677043Z","params":{"minimum":1.5,"shop":"south"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(18,CAST('{"v":1,"id":"typed@2025-02-28T16:00:00Z","task":"typed","kind":"sql","scheduled_for":"2025-02-28T16:00:00Z","datasource":"data","sql":"select ''default'' as a, 1 as b, true as c, ''20250228'' as d where ''1'' not in (1,2)","params":{"amount":1,"day":"{@date-1}","enabled":true,"ids":[1,2],"text":"default"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:23Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(19,CAST('{"id": "external", "task": "external", "datasource": "data", "sql": "select 1"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(20,CAST('{"v":1,"id":"failing@2024-12-31T16:00:00Z","task":"failing","kind":"sql","scheduled_for":"2024-12-31T16:00:00Z","datasource":"data","sql":"insert into missing values (20250101)","timeout":"2h","retry":{"attempts":2,"initial":"10ms","max":"10ms","permanent":true},"expires_at":"2999-04-07T21:51:24Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(22,CAST('{"v":1,"id":"failing@2025-01-01T16:00:00Z","task":"failing","kind":"sql","scheduled_for":"2025-01-01T16:00:00Z","datasource":"data","sql":"insert into missing values (20250102)","timeout":"2h","retry":{"attempts":2,"initial":"10ms","max":"10ms","permanent":true},"expires_at":"2999-04-07T21:51:24Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(24,CAST('{"v":1,"id":"increment@2025-01-02T16:00:00Z","task":"increment","kind":"sync","scheduled_for":"2025-01-02T16:00:00Z","datasource":"data","sql":"select * from orders where id >= 2 and shop = ''north'' and total > 0","into":{"datasource":"data","table":"increments","continues":true,"key":["id"],"rename":{"total":"amount"},"exclude":["card"],"unfit":"null","timezone":"Europe/Berlin","version":["id"]},"watermark":["id"],"resolved_at":"2027-01-07T21:51:24.253754535Z","params":{"minimum":0,"shop":"north"},"timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:24Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(28,CAST('{"v":1,"id":"load@2024-12-31T18:00:00Z~c7af61b1d47e","task":"load","kind":"sql","scheduled_for":"2024-12-31T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(29,CAST('{"v":1,"id":"summary@2024-12-31T19:00:00Z~0e01a2d02e1f","task":"summary","kind":"sql","scheduled_for":"2024-12-31T19:00:00Z","datasource":"data","sql":"insert into summaries (day) select max(day) from loads where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(30,CAST('{"v":1,"id":"report@2024-12-31T20:00:00Z~0f024e462431","task":"report","kind":"sql","scheduled_for":"2024-12-31T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250101","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(31,CAST('{"v":1,"id":"load@2025-01-02T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-02T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250103)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(32,CAST('{"v":1,"id":"load@2025-01-03T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-03T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250104)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(33,CAST('{"v":1,"id":"load@2025-01-04T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-04T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250105)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
INSERT INTO "sqlstamp_bodies" VALUES(34,CAST('{"v":1,"id":"report@2025-01-02T20:00:00Z","task":"report","kind":"sql","scheduled_for":"2025-01-02T20:00:00Z","datasource":"data","sql":"insert into reports (day) select max(day) from summaries where day = 20250103","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB));
CREATE TABLE sqlstamp_causes (
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null,
    runs INTEGER not null,
    primary key (project, cause, task)
);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','','',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','','failing',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','f0344eaa09506daf','',1);
INSERT INTO "sqlstamp_causes" VALUES('sqlstamp','f0344eaa09506daf','failing',1);
CREATE TABLE sqlstamp_changes (
    project TEXT not null,
    made_at INTEGER not null,
    actor TEXT not null,
    action TEXT not null,
    -- A run's id or a task's key.
    subject TEXT not null
);
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681583175,'local (API)','trigger','typed@2027-01-07T21:51:21Z~a5582be6a157');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681601239,'local (API)','trigger','typed@2025-02-01T00:30:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681608482,'local (API)','trigger','typed@2027-01-07T21:51:21Z~1d52dc5e28e0');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681615703,'local (API)','trigger','typed@2027-01-07T21:51:21Z~e3108ea0bf9a');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681623091,'local (API)','trigger','typed@2027-01-07T21:51:21Z~2093a82afafe');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681632342,'local (API)','trigger','typed@2027-01-07T21:51:21Z~f34deff244c8');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681639380,'local (API)','trigger','typed@2027-01-07T21:51:21Z~9918c0d54f76');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358681722241,'command line','backfill','load');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358682311894,'command line','backfill','summary');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358682891914,'command line','backfill','report');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683476822,'command line','trigger','stepwise@2024-12-31T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683476822,'command line','trigger','increment@2024-12-31T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683476822,'command line','trigger','snapshot@2024-12-31T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683476822,'command line','trigger','append@2024-12-31T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683521677,'command line','trigger','increment@2025-01-01T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683582773,'command line','trigger','typed@2025-02-28T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358683619512,'command line','cancel','typed@2025-02-28T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358684182017,'command line','trigger','failing@2024-12-31T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358684217292,'command line','trigger','failing@2025-01-01T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358684253754,'command line','trigger','increment@2025-01-02T16:00:00Z');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685390212,'command line','rerun','load@2024-12-31T18:00:00Z~c7af61b1d47e');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685390212,'command line','rerun','summary@2024-12-31T19:00:00Z~0e01a2d02e1f');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685390212,'command line','rerun','report@2024-12-31T20:00:00Z~0f024e462431');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685432230,'command line','backfill','load');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685472273,'command line','backfill','report');
INSERT INTO "sqlstamp_changes" VALUES('sqlstamp',1799358685510159,'command line','pause','append');
CREATE TABLE sqlstamp_channels (
    project TEXT not null,
    channel TEXT not null,
    -- JSON: who is sending, and when the next message may go.
    dispatch TEXT not null,
    primary key (project, channel)
);
INSERT INTO "sqlstamp_channels" VALUES('sqlstamp','ops','{"claimed_until":null,"up_to":26,"next_at":"2027-01-07T21:51:34.662703122Z","sent_at":null,"pause":"0s","failures":3,"error":"HTTP 503 Service Unavailable: "}');
CREATE TABLE sqlstamp_dead (
    seq INTEGER primary key,
    project TEXT not null,
    cause TEXT not null,
    task TEXT not null
);
INSERT INTO "sqlstamp_dead" VALUES(22,'sqlstamp','f0344eaa09506daf','failing');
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
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','append','data','appended','id','data','orders','id',0);
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','increment','data','increments','*','data','orders','*',0);
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','increment','data','increments','amount','data','orders','total',1);
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','report','data','reports','day','data','summaries','day',0);
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','snapshot','data','snapshots_$[yyyymm]','id','data','orders','id',0);
INSERT INTO "sqlstamp_lineage" VALUES('sqlstamp','summary','data','summaries','day','data','loads','day',0);
CREATE TABLE sqlstamp_lineage_tables (
    project TEXT not null,
    task TEXT not null,
    datasource TEXT not null,
    table_name TEXT not null,
    -- 'read' or 'write'.
    access TEXT not null
);
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','append','data','appended','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','append','data','orders','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','failing','data','missing','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','follower','data','missing','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','increment','data','increments','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','increment','data','orders','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','load','data','loads','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','report','data','reports','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','report','data','summaries','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','setup','data','orders','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','snapshot','data','orders','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','snapshot','data','snapshots_$[yyyymm]','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','stepwise','data','steps','write');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','summary','data','loads','read');
INSERT INTO "sqlstamp_lineage_tables" VALUES('sqlstamp','summary','data','summaries','write');
CREATE TABLE sqlstamp_lineage_tasks (
    project TEXT not null,
    task TEXT not null,
    -- Of its rows in the two tables above, so that a reload rewrites only what has changed.
    digest TEXT not null,
    -- The statements that could not be traced, one a line.
    problems TEXT not null,
    primary key (project, task)
);
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','append','9kpHnQHmZegGreae99T8UI1pPEIAQLH+C5uTCR9osCc=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','failing','nBVo8olu2wFYFaCTeuPS0TjCm7DlOzDYbgBRV9HEN9k=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','follower','kwfqa4doQHyqlWe6/JuFgjguLw1zuFp2sLYuLtF+QVo=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','increment','etzPljNHpTGxpbqOSurL9t6FjE+wQRlqR97CCMvgSBM=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','load','+6nyxUS7yvnECJp68AeRnYXvcxZeFiwV+j1TNu9Mgg0=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','report','P0AiCAWQdgWFUdBtsXCDDk/rwA8zh8DMmvwavqGv6X4=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','setup','5uR7hPTjbDL/0FUlVLjHRMRXPDTM3MfbRYEo5lPgudw=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','snapshot','SYiCM7RlXhHKN1jZ6XvELpshmLPLGJg7cA5qg6Ez1wg=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','stepwise','iSNuGIpM/xO2IAQUZIXxmDTGtCosc4C62ztT9EXoNGY=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','summary','YnxS1YpZ7b3MI0FFR7Xlcc55nRwlzg0zTUSc3McGspQ=','');
INSERT INTO "sqlstamp_lineage_tasks" VALUES('sqlstamp','typed','sU1ox2NDX8SgRQ2VVgf6BzyC1/QL5TiJDkxBDH190hw=','');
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
INSERT INTO "sqlstamp_projects" VALUES('sqlstamp',0,35,NULL);
CREATE TABLE sqlstamp_requests (
    project TEXT not null,
    request_key TEXT not null,
    -- JSON: what was asked for, and the ids that answered it.
    request TEXT not null,
    created_at INTEGER not null,
    primary key (request_key, project)
);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','1erW/dPRZjCq1PB/XklIYzekLlj7Tu8N6qu4FMADsTQ=','{"request":"QTyy1x7lRSrV1DsqIVHwK8LAgKbbzA1tEIcA2WPJGkg=","ids":["typed@2027-01-07T21:51:21Z~a5582be6a157"]}',1799358681583175);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','vil0VGl443OebW2oXEvp8zTOMt8rn9S2/xtVwNV+nUQ=','{"request":"zb7w9V7M5hC58m2ZDXTxdGO+4+q7G7LiomIlPmhJcuA=","ids":["typed@2025-02-01T00:30:00Z"]}',1799358681601239);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','fDawqd7d4RnHUWWVfGycGH5l3x7l24fExYrVA62Iy+M=','{"request":"XoJLpwOFi9mt7QgK4p6izArsRVZIHn2x46sLbwA1RqM=","ids":["typed@2027-01-07T21:51:21Z~1d52dc5e28e0"]}',1799358681608482);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','2e+BllV8naaYBvtdd39OWtbVwYWTA54P9i+f3wA7AZg=','{"request":"t163EI+1RNZWAj0kP43G3YZXmh36q77cmp95EROAsoA=","ids":["typed@2027-01-07T21:51:21Z~e3108ea0bf9a"]}',1799358681615703);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','9UBNaKhrAe4Tj20TXLmVL8b4BPWrQQSo1KX7BuThsZc=','{"request":"7XFR2oGmvJfvH7GVH+/p/ISk7b8feSPilOeWnylLMZo=","ids":["typed@2027-01-07T21:51:21Z~2093a82afafe"]}',1799358681623091);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','BD4wlRvE6sbFhxkb4J7GQRCTO2xeYz5pVGIzMxhWHlU=','{"request":"3TBwoYOTddELA2/mp948syctfdqWNQ14hcsj5YL5Iyw=","ids":["typed@2027-01-07T21:51:21Z~f34deff244c8"]}',1799358681632342);
INSERT INTO "sqlstamp_requests" VALUES('sqlstamp','8xZr30OdCx2gSO8NOtJFnHfJm6d5ufXjLPK8QlWbWMY=','{"request":"zfE/sFTzNA6wCdCeigjYERU+M90v+iebMm5JX2ZE1Wo=","ids":["typed@2027-01-07T21:51:21Z~9918c0d54f76"]}',1799358681639380);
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
INSERT INTO "sqlstamp_runs" VALUES(0,'sqlstamp','typed@2027-01-07T21:51:21Z~a5582be6a157','typed',1799358681583175,-1,'succeeded',NULL,1799358681793030,'{"origin":"trigger","created_at":"2027-01-07T21:51:21.583175566Z","queued_at":"2027-01-07T21:51:21.583175566Z","ended_at":"2027-01-07T21:51:21.793030943Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.793030943Z","started_at":"2027-01-07T21:51:21.786889938Z","worker":"host:1","rows":0}],"size":423,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["default","1","1","20270107"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(1,'sqlstamp','typed@2025-02-01T00:30:00Z','typed',1738369800000000,-1,'succeeded',NULL,1799358681794604,'{"origin":"trigger","created_at":"2027-01-07T21:51:21.601239309Z","queued_at":"2027-01-07T21:51:21.601239309Z","ended_at":"2027-01-07T21:51:21.794604855Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.794604855Z","started_at":"2027-01-07T21:51:21.786932949Z","worker":"host:1","rows":0}],"size":403,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["default","1","1","20250131"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(2,'sqlstamp','typed@2027-01-07T21:51:21Z~1d52dc5e28e0','typed',1799358681608482,-1,'succeeded',NULL,1799358681795964,'{"origin":"trigger","params":{"text":"it''s \"茶\"\n\t\\  é"},"created_at":"2027-01-07T21:51:21.60848247Z","queued_at":"2027-01-07T21:51:21.60848247Z","ended_at":"2027-01-07T21:51:21.795964814Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.795964814Z","started_at":"2027-01-07T21:51:21.786956292Z","worker":"host:1","rows":0}],"size":460,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["it''s \"茶\"\n\t\\  é","1","1","20270107"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(3,'sqlstamp','typed@2027-01-07T21:51:21Z~e3108ea0bf9a','typed',1799358681615703,-1,'succeeded',NULL,1799358681794072,'{"origin":"trigger","params":{"amount":-1.5,"enabled":false},"created_at":"2027-01-07T21:51:21.61570317Z","queued_at":"2027-01-07T21:51:21.61570317Z","ended_at":"2027-01-07T21:51:21.794072987Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.794072987Z","started_at":"2027-01-07T21:51:21.786983884Z","worker":"host:1","rows":0}],"size":431,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["default","-1.5","0","20270107"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(4,'sqlstamp','typed@2027-01-07T21:51:21Z~2093a82afafe','typed',1799358681623091,-1,'succeeded',NULL,1799358681793773,'{"origin":"trigger","params":{"amount":{"digits":"12345678901234567890123456789012.345678"}},"created_at":"2027-01-07T21:51:21.623091374Z","queued_at":"2027-01-07T21:51:21.623091374Z","ended_at":"2027-01-07T21:51:21.793773716Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.793773716Z","started_at":"2027-01-07T21:51:21.78700822Z","worker":"host:1","rows":0}],"size":501,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["default","1.2345678901234567e31","1","20270107"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(5,'sqlstamp','typed@2027-01-07T21:51:21Z~f34deff244c8','typed',1799358681632342,-1,'succeeded',NULL,1799358681793967,'{"origin":"trigger","params":{"day":"20250101","ids":[3,4],"text":""},"created_at":"2027-01-07T21:51:21.632342491Z","queued_at":"2027-01-07T21:51:21.632342491Z","ended_at":"2027-01-07T21:51:21.793967269Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.793967269Z","started_at":"2027-01-07T21:51:21.787033998Z","worker":"host:1","rows":0}],"size":408,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["","1","1","20250101"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(6,'sqlstamp','typed@2027-01-07T21:51:21Z~9918c0d54f76','typed',1799358681639380,-1,'succeeded',NULL,1799358681793881,'{"origin":"trigger","params":{"ids":["a","b"]},"created_at":"2027-01-07T21:51:21.639380017Z","queued_at":"2027-01-07T21:51:21.639380017Z","ended_at":"2027-01-07T21:51:21.793881759Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.793881759Z","started_at":"2027-01-07T21:51:21.787055067Z","worker":"host:1","rows":0}],"size":430,"timeout_ms":7200000,"longest_backoff_ms":600000}','{"columns":["a","b","c","d"],"rows":[["default","1","1","20270107"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(7,'sqlstamp','load@2024-12-31T18:00:00Z','load',1735668000000000,1,'succeeded',NULL,1799358681795357,'{"origin":"backfill","created_at":"2027-01-07T21:51:21.722241233Z","queued_at":"2027-01-07T21:51:21.722241233Z","ended_at":"2027-01-07T21:51:21.795357956Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.795357956Z","started_at":"2027-01-07T21:51:21.787081096Z","worker":"host:1","rows":1}],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(8,'sqlstamp','load@2025-01-01T18:00:00Z','load',1735754400000000,1,'succeeded',NULL,1799358681814621,'{"origin":"backfill","created_at":"2027-01-07T21:51:21.722241233Z","queued_at":"2027-01-07T21:51:21.804256162Z","ended_at":"2027-01-07T21:51:21.814621428Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:21.814621428Z","started_at":"2027-01-07T21:51:21.81227579Z","worker":"host:1","rows":1}],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(9,'sqlstamp','summary@2024-12-31T19:00:00Z','summary',1735671600000000,2,'succeeded',NULL,1799358682374631,'{"origin":"backfill","created_at":"2027-01-07T21:51:22.31189415Z","queued_at":"2027-01-07T21:51:22.31189415Z","ended_at":"2027-01-07T21:51:22.374631902Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:22.374631902Z","started_at":"2027-01-07T21:51:22.37129238Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(10,'sqlstamp','summary@2025-01-01T19:00:00Z','summary',1735758000000000,2,'succeeded',NULL,1799358682387143,'{"origin":"backfill","created_at":"2027-01-07T21:51:22.31189415Z","queued_at":"2027-01-07T21:51:22.377531299Z","ended_at":"2027-01-07T21:51:22.387143743Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:22.387143743Z","started_at":"2027-01-07T21:51:22.384887162Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(11,'sqlstamp','report@2024-12-31T20:00:00Z','report',1735675200000000,3,'succeeded',NULL,1799358682955905,'{"origin":"backfill","created_at":"2027-01-07T21:51:22.891914565Z","queued_at":"2027-01-07T21:51:22.891914565Z","ended_at":"2027-01-07T21:51:22.955905557Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:22.955905557Z","started_at":"2027-01-07T21:51:22.952748126Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"parents_done_to":"2024-12-31T20:00:00Z"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(12,'sqlstamp','report@2025-01-01T20:00:00Z','report',1735761600000000,3,'succeeded',NULL,1799358682968799,'{"origin":"backfill","created_at":"2027-01-07T21:51:22.891914565Z","queued_at":"2027-01-07T21:51:22.958753777Z","ended_at":"2027-01-07T21:51:22.968799264Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:22.968799264Z","started_at":"2027-01-07T21:51:22.966504501Z","worker":"host:1","rows":1}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"parents_done_to":"2025-01-01T20:00:00Z"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(13,'sqlstamp','stepwise@2024-12-31T16:00:00Z','stepwise',1735660800000000,-1,'succeeded',NULL,1799358683680840,'{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:23.476822846Z","queued_at":"2027-01-07T21:51:23.476822846Z","ended_at":"2027-01-07T21:51:23.680840756Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.680840756Z","started_at":"2027-01-07T21:51:23.66736093Z","worker":"host:1","rows":2}],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(14,'sqlstamp','increment@2024-12-31T16:00:00Z','increment',1735660800000000,-1,'succeeded',NULL,1799358683687829,'{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:23.476822846Z","queued_at":"2027-01-07T21:51:23.476822846Z","ended_at":"2027-01-07T21:51:23.68782923Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.68782923Z","started_at":"2027-01-07T21:51:23.667406976Z","worker":"host:1","rows":2}],"size":588,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(15,'sqlstamp','snapshot@2024-12-31T16:00:00Z','snapshot',1735660800000000,-1,'succeeded',NULL,1799358683694836,'{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:23.476822846Z","queued_at":"2027-01-07T21:51:23.476822846Z","ended_at":"2027-01-07T21:51:23.694836049Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.694836049Z","started_at":"2027-01-07T21:51:23.667438064Z","worker":"host:1","rows":3}],"size":456,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(16,'sqlstamp','append@2024-12-31T16:00:00Z','append',1735660800000000,-1,'succeeded',NULL,1799358683700207,'{"origin":"trigger","traceparent":"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01","created_at":"2027-01-07T21:51:23.476822846Z","queued_at":"2027-01-07T21:51:23.476822846Z","ended_at":"2027-01-07T21:51:23.700207501Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.700207501Z","started_at":"2027-01-07T21:51:23.667461398Z","worker":"host:1","rows":3}],"size":385,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(17,'sqlstamp','increment@2025-01-01T16:00:00Z','increment',1735747200000000,-1,'succeeded',NULL,1799358683705353,'{"origin":"trigger","params":{"minimum":1.5,"shop":"south"},"created_at":"2027-01-07T21:51:23.521677043Z","queued_at":"2027-01-07T21:51:23.521677043Z","ended_at":"2027-01-07T21:51:23.70535333Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.70535333Z","started_at":"2027-01-07T21:51:23.667485714Z","worker":"host:1","rows":1}],"size":592,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",1.5],[\"shop\",\"south\"]]]"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(18,'sqlstamp','typed@2025-02-28T16:00:00Z','typed',1740758400000000,-1,'cancelled',NULL,1799358683666765,'{"origin":"trigger","created_at":"2027-01-07T21:51:23.582773647Z","queued_at":"2027-01-07T21:51:23.582773647Z","ended_at":"2027-01-07T21:51:23.666765143Z","progress":[{"round":0,"attempt":0,"what":"withdrawn","at":"2027-01-07T21:51:23.619512507Z"},{"round":0,"attempt":0,"what":"cancelled","at":"2027-01-07T21:51:23.666765143Z","worker":"host:1"}],"size":403,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(19,'sqlstamp','external','external',1799358683667507,-1,'succeeded',NULL,1799358683673191,'{"origin":"external","created_at":"2027-01-07T21:51:23.6766779Z","ended_at":"2027-01-07T21:51:23.673191212Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:23.673191212Z","started_at":"2027-01-07T21:51:23.667507585Z","worker":"host:1","rows":0}],"size":79,"timeout_ms":0,"longest_backoff_ms":0,"is_undated":true}','{"columns":["1"],"rows":[["1"]],"total":1,"cut":false}');
INSERT INTO "sqlstamp_runs" VALUES(20,'sqlstamp','failing@2024-12-31T16:00:00Z','failing',1735660800000000,-1,'purged',NULL,1799358684853050,'{"origin":"trigger","created_at":"2027-01-07T21:51:24.182017779Z","queued_at":"2027-01-07T21:51:24.331401442Z","ended_at":"2027-01-07T21:51:24.853050945Z","progress":[{"round":0,"attempt":0,"what":"purged","at":"2027-01-07T21:51:24.853050945Z"},{"round":0,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:24.321401442Z","started_at":"2027-01-07T21:51:24.317654306Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)","next_at":"2027-01-07T21:51:24.331401442Z"},{"round":0,"attempt":2,"what":"dead","at":"2027-01-07T21:51:24.337483939Z","started_at":"2027-01-07T21:51:24.335456397Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)"}],"size":299,"lane":"heavy","timeout_ms":7200000,"longest_backoff_ms":10}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(21,'sqlstamp','follower@2024-12-31T16:00:00Z','follower',1735660800000000,-1,'skipped',NULL,1799358684922439,'{"origin":"parents","reason":"its parent failing@2024-12-31T16:00:00Z was purged","created_at":"2027-01-07T21:51:24.182017779Z","ended_at":"2027-01-07T21:51:24.922439227Z","progress":[],"size":0,"timeout_ms":0,"longest_backoff_ms":0,"is_gated":true}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(22,'sqlstamp','failing@2025-01-01T16:00:00Z','failing',1735747200000000,-1,'dead',NULL,1799358684941623,'{"origin":"trigger","created_at":"2027-01-07T21:51:24.217292785Z","queued_at":"2027-01-07T21:51:24.936735684Z","ended_at":"2027-01-07T21:51:24.94162329Z","progress":[{"round":0,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:24.319522318Z","started_at":"2027-01-07T21:51:24.317721542Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)","next_at":"2027-01-07T21:51:24.329522318Z"},{"round":0,"attempt":2,"what":"dead","at":"2027-01-07T21:51:24.333636084Z","started_at":"2027-01-07T21:51:24.332320928Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)"},{"round":1,"attempt":0,"what":"redriven","at":"2027-01-07T21:51:24.874252872Z"},{"round":1,"attempt":1,"what":"retrying","at":"2027-01-07T21:51:24.926735684Z","started_at":"2027-01-07T21:51:24.923602639Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)","next_at":"2027-01-07T21:51:24.936735684Z"},{"round":1,"attempt":2,"what":"dead","at":"2027-01-07T21:51:24.94162329Z","started_at":"2027-01-07T21:51:24.939950303Z","worker":"host:1","error":"statement 1 of 1: no such table: missing (SQLite error 1)"}],"size":299,"lane":"heavy","timeout_ms":7200000,"longest_backoff_ms":10}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(23,'sqlstamp','follower@2025-01-01T16:00:00Z','follower',1735747200000000,-1,'waiting',1799358686534456,NULL,'{"origin":"parents","reason":"waits for failing@2025-01-01T16:00:00Z, which is dead: redrive or rerun it","created_at":"2027-01-07T21:51:24.217292785Z","progress":[],"size":0,"timeout_ms":0,"longest_backoff_ms":0,"is_gated":true}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(24,'sqlstamp','increment@2025-01-02T16:00:00Z','increment',1735833600000000,-1,'succeeded',NULL,1799358684315393,'{"origin":"trigger","created_at":"2027-01-07T21:51:24.253754535Z","queued_at":"2027-01-07T21:51:24.253754535Z","ended_at":"2027-01-07T21:51:24.315393897Z","progress":[{"round":0,"attempt":1,"what":"succeeded","at":"2027-01-07T21:51:24.315393897Z","started_at":"2027-01-07T21:51:24.307526264Z","worker":"host:1","rows":1}],"size":605,"timeout_ms":7200000,"longest_backoff_ms":600000,"watermark_scope":"[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]"}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(28,'sqlstamp','load@2024-12-31T18:00:00Z~c7af61b1d47e','load',1735668000000000,-1,'queued',1799365895390212,NULL,'{"origin":"rerun","rerun_of":"load@2024-12-31T18:00:00Z","created_at":"2027-01-07T21:51:25.390212785Z","queued_at":"2027-01-07T21:51:25.390212785Z","progress":[],"size":291,"timeout_ms":7200000,"longest_backoff_ms":600000,"unblocks":[["summary","2024-12-31T19:00:00Z"]]}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(29,'sqlstamp','summary@2024-12-31T19:00:00Z~0e01a2d02e1f','summary',1735671600000000,-1,'waiting',1799358686534456,NULL,'{"origin":"rerun","reason":"waits for load@2024-12-31T18:00:00Z~c7af61b1d47e","rerun_of":"summary@2024-12-31T19:00:00Z","created_at":"2027-01-07T21:51:25.390212785Z","progress":[],"size":331,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"awaits":[["load","2024-12-31T18:00:00Z"]],"unblocks":[["report","2024-12-31T20:00:00Z"]],"ignores_parents":true}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(30,'sqlstamp','report@2024-12-31T20:00:00Z~0f024e462431','report',1735675200000000,-1,'waiting',1799358686534456,NULL,'{"origin":"rerun","reason":"waits for summary@2024-12-31T19:00:00Z~0e01a2d02e1f","rerun_of":"report@2024-12-31T20:00:00Z","created_at":"2027-01-07T21:51:25.390212785Z","progress":[],"size":331,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true,"awaits":[["summary","2024-12-31T19:00:00Z"]],"ignores_parents":true}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(31,'sqlstamp','load@2025-01-02T18:00:00Z','load',1735840800000000,4,'queued',1799365895432230,NULL,'{"origin":"backfill","created_at":"2027-01-07T21:51:25.432230805Z","queued_at":"2027-01-07T21:51:25.432230805Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(32,'sqlstamp','load@2025-01-03T18:00:00Z','load',1735927200000000,4,'ready',NULL,NULL,'{"origin":"backfill","created_at":"2027-01-07T21:51:25.432230805Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(33,'sqlstamp','load@2025-01-04T18:00:00Z','load',1736013600000000,4,'ready',NULL,NULL,'{"origin":"backfill","created_at":"2027-01-07T21:51:25.432230805Z","progress":[],"size":278,"timeout_ms":7200000,"longest_backoff_ms":600000}',NULL);
INSERT INTO "sqlstamp_runs" VALUES(34,'sqlstamp','report@2025-01-02T20:00:00Z','report',1735848000000000,5,'waiting',1799358686534456,NULL,'{"origin":"backfill","reason":"waits for summary to have a run for 2025-01-02T19:00:00Z: backfill it","created_at":"2027-01-07T21:51:25.472273941Z","progress":[],"size":318,"timeout_ms":7200000,"longest_backoff_ms":600000,"is_gated":true}',NULL);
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
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','typed',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',1,'ready',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','typed',-1,'succeeded',7);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',1,'succeeded',2);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','summary',2,'ready',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','summary',2,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','summary',2,'succeeded',2);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','report',3,'ready',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','report',3,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','report',3,'succeeded',2);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','increment',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','stepwise',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','append',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','snapshot',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','typed',-1,'cancelled',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','external',-1,'succeeded',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','stepwise',-1,'succeeded',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','increment',-1,'succeeded',3);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','snapshot',-1,'succeeded',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','append',-1,'succeeded',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','follower',-1,'waiting',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','failing',-1,'queued',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','failing',-1,'retrying',0);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','failing',-1,'dead',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','failing',-1,'purged',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','follower',-1,'skipped',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',-1,'queued',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','summary',-1,'waiting',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','report',-1,'waiting',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',4,'ready',2);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','load',4,'queued',1);
INSERT INTO "sqlstamp_tallies" VALUES('sqlstamp','report',5,'waiting',1);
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
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','load',1799358681574237,'0 0 2 * * ? 2025 Asia/Shanghai',0,NULL);
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','report',1799358681574237,'0 0 4 * * ? 2025 Asia/Shanghai',0,NULL);
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','summary',1799358681574237,'0 0 3 * * ? 2025 Asia/Shanghai',0,NULL);
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','increment',NULL,NULL,0,'[["[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",0],[\"shop\",\"north\"]]]",{"type":"number","value":"2","unsettled":[{"type":"number","value":"2"},"2027-01-07T21:51:23.68782923Z"],"latest_run":"2025-01-02T16:00:00Z"}],["[\"data\",\"data\",\"increments\",[\"id\"],\"0\",[[\"minimum\",1.5],[\"shop\",\"south\"]]]",{"type":"number","value":"3","unsettled":[{"type":"number","value":"3"},"2027-01-07T21:51:23.70535333Z"],"latest_run":"2025-01-01T16:00:00Z"}]]');
INSERT INTO "sqlstamp_tasks" VALUES('sqlstamp','append',NULL,NULL,1,NULL);
CREATE TABLE sqlstamp_troubles (
    project TEXT not null,
    is_behind INTEGER not null,
    task TEXT not null,
    instant INTEGER not null,
    primary key (project, is_behind, task)
);
INSERT INTO "sqlstamp_troubles" VALUES('sqlstamp',0,'failing',1735747200000000);
INSERT INTO "sqlstamp_troubles" VALUES('sqlstamp',0,'follower',1735660800000000);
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
PRAGMA user_version = 0;
