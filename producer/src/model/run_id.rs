//! Run ids.

use jiff::Timestamp;

/// Returns the id that schedules, parents, backfills and `trigger --at` share for `task` at `scheduled_for`, which
/// prevents them from creating duplicate runs.
pub fn deterministic_run_id(task: &str, scheduled_for: Timestamp) -> String {
    format!("{task}@{scheduled_for}")
}

/// Returns an id with a random 48-bit suffix.
pub fn unique_run_id(task: &str, scheduled_for: Timestamp) -> String {
    let suffix = uuid::Uuid::new_v4().as_u64_pair().1 & 0xffff_ffff_ffff;
    format!("{task}@{scheduled_for:.0}~{suffix:012x}")
}

/// Returns the scheduled time in an id from [`deterministic_run_id`] or, to the second, from [`unique_run_id`].
pub fn parse_run_id_time(id: &str) -> Option<Timestamp> {
    id.rsplit_once('@')?.1.split('~').next()?.parse().ok()
}

/// Rewrites the time in `TASK@TIME` or `TASK@TIME~SUFFIX` in UTC. Returns `None` if `id` has another form, or its time
/// is already written that way.
pub fn normalize_run_id(id: &str) -> Option<String> {
    let (task, rest) = id.split_once('@')?;
    let (time, suffix) = rest.split_at(rest.find('~').unwrap_or(rest.len()));
    Some(deterministic_run_id(task, time.parse().ok()?) + suffix).filter(|normalized| normalized != id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_with_any_offset_is_rewritten_in_utc() {
        for (id, expected) in [
            ("a@2027-01-05T06:00:00+08:00", Some("a@2027-01-04T22:00:00Z")),
            ("a@2027-01-05 06:00-0530~0123456789ab", Some("a@2027-01-05T11:30:00Z~0123456789ab")),
            ("a@2027-01-05T06:00:00.250+00:00", Some("a@2027-01-05T06:00:00.25Z")),
            ("a@2027-01-05T06:00:00Z", None),
            ("a@2027-01-05T06:00:00", None),
            ("order-17", None),
        ] {
            assert_eq!(normalize_run_id(id).as_deref(), expected, "{id}");
        }
    }
}
