//! The tasks of the model-based test, and the PostgreSQL database that records their effects.

use testkit::{Database, wait_until};

const SOURCE_ROW_COUNT: u64 = 20;

/// No table has a key. The defaults record the interval of each run, and fail the run while its task is broken. The
/// sleep makes the interval long enough for an overlap to show.
const SCHEMA: &str = "
    create table errors (task text, code text);
    insert into errors values ('pay', null), ('refresh', null);
    create function finish_effect(task_key text) returns timestamptz language plpgsql as $$
    declare error_code text := (select code from errors where task = task_key);
    begin
        if error_code is not null then raise exception 'the target is broken' using errcode = error_code; end if;
        perform pg_sleep(0.02);
        return clock_timestamp();
    end $$;
    create table payments (
        instant bigint,
        started_at timestamptz default clock_timestamp(),
        ended_at timestamptz default finish_effect('pay'));
    create table refreshes (
        instant bigint,
        started_at timestamptz default clock_timestamp(),
        ended_at timestamptz default finish_effect('refresh'),
        dim_row_count bigint);
    create table src (id int);
    create table dim (id int)";

/// Commands address the seconds of 2020, and a task has live runs unless it is paused. `misfire` keeps the time between
/// two sequences from becoming a backlog.
pub const TASK_SETTINGS: &str = "
[tasks.pay]
cron = ['* * * * * ? 2020', '*/4 * * * * ?']
misfire = 'latest'
datasource = 'db'
timeout = '10s'
retry = { attempts = 2, initial = '50ms', max = '50ms' }
sql = 'insert into payments (instant) values ({@date_timestamp})'

[tasks.refresh]
cron = ['* * * * * ? 2020', '*/4 * * * * ?']
misfire = 'latest'
datasource = 'db'
timeout = '10s'
retry = { attempts = 2, initial = '50ms', max = '50ms' }
sql = '''
insert into refreshes (instant) values ({@date_timestamp});
delete from dim;
insert into dim select id from src;
update refreshes set ended_at = default, dim_row_count = (select count(*) from dim) where dim_row_count is null'''
";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    /// A keyless INSERT that is eligible for group commit.
    Pay,
    /// A `delete; insert` refresh, which doubles its table if two runs overlap.
    Refresh,
}

impl Task {
    pub const ALL: [Self; 2] = [Self::Pay, Self::Refresh];

    pub fn key(self) -> &'static str {
        match self {
            Self::Pay => "pay",
            Self::Refresh => "refresh",
        }
    }

    pub fn from_key(key: &str) -> Self {
        Self::ALL.into_iter().find(|task| task.key() == key).unwrap_or_else(|| panic!("unknown task `{key}`"))
    }
}

/// A task and a scheduled time in epoch seconds.
pub type LogicalRun = (Task, i64);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TargetState {
    Working,
    PermanentError,
    TransientError,
}

/// One committed execution of a task's SQL.
#[derive(Debug)]
pub struct Effect {
    pub logical_run: LogicalRun,
    /// In epoch microseconds, as is `ended_at`.
    pub started_at: i64,
    pub ended_at: i64,
    /// Whether a refresh left more rows than its source has.
    pub has_extra_rows: bool,
}

pub struct Target {
    pub database: Database,
}

impl Target {
    pub fn create() -> Self {
        let database = Database::postgres_with_fast_login();
        database.execute(&format!("{SCHEMA}; insert into src select generate_series(1, {SOURCE_ROW_COUNT})"));
        Self { database }
    }

    /// Returns whether the state changed.
    pub fn set_state(&self, task: Task, state: TargetState) -> bool {
        let code = match state {
            TargetState::Working => "null",
            TargetState::PermanentError => "'23514'",
            TargetState::TransientError => "'40001'",
        };
        let condition = format!("task = '{}' and code is distinct from {code}", task.key());
        !self.database.query_rows(&format!("update errors set code = {code} where {condition} returning 1")).is_empty()
    }

    /// Returns the effects in the order of their start.
    pub fn list_effects(&self) -> Vec<Effect> {
        let rows = self.database.query_rows(&format!(
            "select task, instant, (extract(epoch from started_at) * 1e6)::bigint,
                 (extract(epoch from ended_at) * 1e6)::bigint, extra_row_count
             from (select 'pay' as task, *, 0 as extra_row_count from payments union all
                   select 'refresh', instant, started_at, ended_at, dim_row_count - {SOURCE_ROW_COUNT} from refreshes) e
             order by started_at"
        ));
        let parse_effect = |row: &Vec<Option<String>>| {
            let parse_number = |index: usize| row[index].as_deref().unwrap().parse::<i64>().unwrap();
            Effect {
                logical_run: (Task::from_key(row[0].as_deref().unwrap()), parse_number(1)),
                started_at: parse_number(2),
                ended_at: parse_number(3),
                has_extra_rows: parse_number(4) != 0,
            }
        };
        rows.iter().map(parse_effect).collect()
    }

    /// Keeps the receipts. An effect that arrives later belongs to no run of the next sequence, and so is a violation.
    pub fn delete_effects(&self) {
        self.database.execute("delete from payments; delete from refreshes");
    }

    /// Waits until the workers' sessions have ended, after which no transaction of theirs can commit.
    pub fn wait_until_disconnected(&self) {
        let other_sessions = "pg_stat_activity where datname = current_database() \
                              and backend_type = 'client backend' and pid <> pg_backend_pid()";
        wait_until("the workers' sessions to end", || self.database.count_rows(other_sessions) == 0);
    }
}
