-- Schedule history, and the audit actions `rename` and `rewind`.

-- JSON: the task's past schedules and former keys. While it is null, the column `schedule` is the only known one.
alter table sqlstamp_tasks add column history TEXT;
-- The fire times after this one fall in the current pause.
alter table sqlstamp_tasks add column paused_after INTEGER;
-- JSON: the intervals whose fire times were not fired in their time, and are not processed yet.
alter table sqlstamp_tasks add column gaps TEXT;

-- Incremented when a schedule or cursor changes other than by firing, so that each scheduler reads them again.
alter table sqlstamp_projects add column schedule_version INTEGER not null default 0;
