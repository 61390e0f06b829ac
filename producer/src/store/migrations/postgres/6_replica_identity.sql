-- Under `create publication ... for all tables`, a table without a primary key needs this for updates and deletes.
alter table sqlstamp_schema replica identity full;
alter table sqlstamp_changes replica identity full;
alter table sqlstamp_lineage replica identity full;
alter table sqlstamp_lineage_tables replica identity full;
