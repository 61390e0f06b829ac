-- Reports that the scheduler that received them could not decode. They are kept for a later version to apply.
create table sqlstamp_undecoded_reports (
    project TEXT not null,
    -- Increases in the order of receipt.
    number INTEGER not null,
    received_at INTEGER not null,
    body BLOB not null,
    primary key (project, number)
);
