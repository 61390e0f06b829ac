BEGIN TRANSACTION;
CREATE TABLE messages (
        id integer primary key autoincrement,
        queue text not null,
        holder integer not null default 0,
        due integer not null,
        redeliveries integer not null default 0,
        headers text,
        body blob not null,
        run text,
        task text
    );
INSERT INTO "messages" VALUES(11,'sqlstamp-dead',0,0,0,'[["sqlstamp-attempts","1"],["sqlstamp-round","1"],["sqlstamp-error","statement 1 of 1: no such table: later (SQLite error 1)"],["sqlstamp-dead-at","2027-01-02T17:25:43.494376462Z"],["sqlstamp-stored","1"]]',CAST('{"v":1,"id":"early@2025-01-01T00:00:00Z","task":"early","kind":"sql","scheduled_for":"2025-01-01T00:00:00Z","datasource":"data","sql":"insert into later values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:42Z"}' AS BLOB),'early@2025-01-01T00:00:00Z','early');
INSERT INTO "messages" VALUES(13,'sqlstamp-reports',0,0,0,NULL,CAST('{"v":1,"reports":[{"id":"note@2025-01-02T00:00:00Z","task":"note","scheduled_for":"2025-01-02T00:00:00Z","round":0,"attempt":1,"started_at":"2027-01-02T17:25:44.056350936Z","at":"2027-01-02T17:25:44.065118997Z","worker":"host:1","event":{"succeeded":{"outcome":{"rows_affected":1,"result":{"columns":["count(*)"],"rows":[["2"]],"total":1,"cut":false}},"duplicate":false}}}]}' AS BLOB),NULL,NULL);
INSERT INTO "messages" VALUES(14,'sqlstamp-work',0,0,0,'[["sqlstamp-stored","1"]]',CAST('{"v":1,"id":"note@2025-01-03T00:00:00Z","task":"note","kind":"sql","scheduled_for":"2025-01-03T00:00:00Z","datasource":"data","sql":"create table if not exists notes (day integer); insert into notes values (20250103); select count(*) from notes","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-02T17:25:44Z"}' AS BLOB),NULL,NULL);
CREATE INDEX messages_in_order on messages (queue, holder, due);
CREATE INDEX messages_by_run on messages (run) where run is not null;
CREATE INDEX messages_by_task on messages (task) where task is not null;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('messages',14);
COMMIT;
PRAGMA user_version = 1;
