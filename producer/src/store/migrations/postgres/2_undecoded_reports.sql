-- Reports that the scheduler that received them could not decode. They are kept for a later version to apply.
create table sqlstamp_undecoded_reports (
    project text collate "C" not null,
    -- Increases in the order of receipt.
    number bigint not null,
    received_at bigint not null,
    body bytea not null,
    primary key (project, number)
);
