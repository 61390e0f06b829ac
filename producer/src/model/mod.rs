//! Tasks, runs, watermarks and alerts as plain data with pure logic. Nothing here performs I/O.
//!
//! The `Serialize` implementations define `--json` output and webhook bodies. The stored formats are separate types
//! in `store::records`.

mod alert;
mod audit;
mod backfill;
mod calendar_unit;
mod concurrency_group;
mod cursor;
mod dependency;
mod dependency_config;
mod error_fingerprint;
mod frequency;
mod hashing;
mod idempotency;
mod instant;
mod lineage_event;
mod misfire;
mod repair;
mod run;
mod run_dependencies;
mod run_event;
mod run_id;
mod run_params;
mod run_repair;
mod run_state;
mod sample_times;
mod schedule;
mod schedule_change;
mod sourced_template;
mod state_counts;
mod task;
mod task_body;
mod task_history;
mod task_params;
mod task_times;
mod time_range;
mod timeline;
mod watermark;

pub use alert::{Alert, AlertKind, ChannelState};
pub use audit::{AuditAction, AuditEntry};
pub use backfill::Backfill;
pub use calendar_unit::CalendarUnit;
pub use concurrency_group::ConcurrencyGroup;
pub use cursor::{DeadlineCursor, ScheduleCursor};
pub(crate) use cursor::{Gap, GapCause, MAX_CURSOR_LEAD, Suspension};
pub use dependency::Dependency;
pub use dependency_config::{DependencyConfig, NamedWindow};
pub use error_fingerprint::compute_error_fingerprint;
pub(crate) use hashing::{hash_text, quote_for_hash};
pub use idempotency::{IdempotencyRecord, compute_request_fingerprint, hash_idempotency_key};
pub use instant::{
    TIMESTAMP_RESOLUTION, parse_instant, parse_range_end, saturating_add_duration, truncate_to_microseconds,
};
pub use lineage_event::{LineageEvent, LineageEventKind};
pub(crate) use misfire::{DueFireTimes, FireAction, MAX_RECORDED_SKIPS};
pub(crate) use repair::{DependencyPolicy, RepairScope};
pub use run::{Run, RunRef, RunSummary};
pub use run_dependencies::STALE_REASON;
pub use run_event::{RunEvent, RunEventKind, RunEventLog};
pub use run_id::{deterministic_run_id, normalize_run_id, parse_run_id_time, unique_run_id};
pub use run_state::{RunOrigin, RunState};
pub use schedule::{EffectiveSchedule, parse_scheduled_time};
pub(crate) use schedule_change::{find_switch_time, overlay_run_times};
pub use sourced_template::{SourceLocation, SourcedTemplate, TemplateSource};
pub use state_counts::StateCounts;
pub use task::{MisfirePolicy, Task};
pub use task_body::{
    ContentFormat, ContentTemplate, HeaderTemplates, HttpBody, KafkaBody, SqlBody, SyncBody, TaskBody,
};
pub(crate) use task_history::{FormerKey, TaskHistory};
pub use task_params::{ParamDefinitions, validate_params};
pub use time_range::{TimeRange, decrement_time, increment_time};
pub use timeline::TaskCron;
pub(crate) use timeline::{FireTimeSource, Period, Timeline};
pub use watermark::{Lookback, WatermarkConfig, WatermarkObservation, WatermarkState, WatermarksByScope};
