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
INSERT INTO "messages" VALUES(54,'sqlstamp-dead',0,0,0,'[["sqlstamp-attempts","2"],["sqlstamp-round","1"],["sqlstamp-error","statement 1 of 1: no such table: missing (SQLite error 1)"],["sqlstamp-lane","heavy"],["sqlstamp-dead-at","2027-01-07T21:51:24.94162329Z"],["sqlstamp-stored","1"]]',CAST('{"v":1,"id":"failing@2025-01-01T16:00:00Z","task":"failing","kind":"sql","scheduled_for":"2025-01-01T16:00:00Z","datasource":"data","sql":"insert into missing values (20250102)","timeout":"2h","retry":{"attempts":2,"initial":"10ms","max":"10ms","permanent":true},"expires_at":"2999-04-07T21:51:24Z"}' AS BLOB),'failing@2025-01-01T16:00:00Z','failing');
INSERT INTO "messages" VALUES(55,'sqlstamp-work',0,0,0,'[["sqlstamp-stored","1"]]',CAST('{"v":1,"id":"load@2024-12-31T18:00:00Z~c7af61b1d47e","task":"load","kind":"sql","scheduled_for":"2024-12-31T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250101)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB),NULL,NULL);
INSERT INTO "messages" VALUES(56,'sqlstamp-work',0,0,0,'[["sqlstamp-stored","1"]]',CAST('{"v":1,"id":"load@2025-01-02T18:00:00Z","task":"load","kind":"sql","scheduled_for":"2025-01-02T18:00:00Z","datasource":"data","sql":"insert into loads (day) values (20250103)","timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"},"expires_at":"2999-04-07T21:51:25Z"}' AS BLOB),NULL,NULL);
CREATE INDEX messages_in_order on messages (queue, holder, due);
CREATE INDEX messages_by_run on messages (run) where run is not null;
CREATE INDEX messages_by_task on messages (task) where task is not null;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('messages',56);
COMMIT;
PRAGMA user_version = 1;
