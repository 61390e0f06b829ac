//! The methods of [`Task`] that relate a scheduled time to the task's schedule and former keys.

use itertools::Itertools;
use jiff::Timestamp;
use shared::error::ValidationError;
use shared::sql::Guarantee;

use super::instant::truncate_to_microseconds;
use super::schedule::parse_scheduled_time;
use super::task::Task;

impl Task {
    /// Parses `raw_input` in the task's time zone. A date alone means that day's fire time, if there is just one.
    /// Defaults to `now`.
    pub fn resolve_instant(&self, raw_input: Option<&str>, now: Timestamp) -> Result<Timestamp, ValidationError> {
        let parse = |text| parse_scheduled_time(text, &self.time_zone, |time| self.schedule.find_next_fire_time(time));
        raw_input.map_or(Ok(now), parse).map(truncate_to_microseconds)
    }

    /// True if a template, or the default of a used parameter, has `{@window_start}`.
    pub fn uses_window(&self) -> bool {
        let mut defaults = self.used_params.iter().filter_map(|name| self.params.get(name));
        self.body.templates().iter().any(|sourced| sourced.template.uses_window())
            || defaults.any(|default| default.to_json().to_string().to_lowercase().contains("@window_start"))
    }

    /// Fails if a run at `scheduled_for` would write a window that overlaps that of a scheduled run.
    pub fn validate_trigger_time(&self, scheduled_for: Timestamp) -> Result<(), ValidationError> {
        if self.schedule.is_empty() || !self.uses_window() || self.schedule.is_fire_time(scheduled_for) {
            return Ok(());
        }
        let sample = self.render_sample_message(scheduled_for);
        if sample.is_ok_and(|message| self.body.compute_guarantee(&message) == Guarantee::ReadOnly) {
            return Ok(());
        }
        let format_local = |time: Timestamp| time.display_with_offset(self.time_zone.to_offset(time));
        let nearest_times =
            [self.schedule.find_previous_fire_time(scheduled_for), self.schedule.find_next_fire_time(scheduled_for)];
        Err(ValidationError(format!(
            "task `{}` writes the window since `{{@window_start}}`, and {} is not one of its fire times, so part of a \
             window would be written twice; the nearest fire times are {}. Pass one as `--at`, or use `--force` \
             (`at` and `force` in the API)",
            self.key,
            format_local(scheduled_for),
            nearest_times.into_iter().flatten().map(format_local).join(" and "),
        )))
    }

    /// Returns the key that the task had at `scheduled_for`, under which a run for that time has its receipt.
    pub fn get_key_at(&self, scheduled_for: Timestamp) -> &str {
        self.former_keys.iter().find(|former| scheduled_for <= former.until).map_or(&self.key, |former| &former.key)
    }

    /// Returns the key that the task had before all its renames.
    pub(crate) fn get_original_key(&self) -> &str {
        self.get_key_at(Timestamp::MIN)
    }

    /// Returns the advice for a task that was added when another was removed.
    pub fn format_rename_hint(&self) -> Option<String> {
        let setting = self.rename_candidates.iter().map(|key| format!("`renamed_from = \"{key}\"`")).join(" or ");
        let removed_keys = self.rename_candidates.iter().map(|key| format!("`{key}`")).join(", ");
        (!setting.is_empty()).then(|| {
            format!(
                "the task `{}` was added when {removed_keys} was removed; if it was renamed, set {setting} before any \
                 backfill, which would otherwise repeat the work that was done under the old key",
                self.key
            )
        })
    }

    /// Returns the stored form of the settings that determine the task's fire times.
    pub(crate) fn encode_schedule_source(&self) -> String {
        self.cron
            .as_ref()
            .map_or_else(|| format!("after {}", self.iter_followed_parents().join(" ")), |cron| cron.encode())
    }
}
