//! Schedules, triggers, backfills, dependencies and redrives.

mod notices_example;
mod redrive;
mod repairs;
mod schedule_changes;
mod scheduler;
mod shop_example;
