//! Decides for each due fire time whether it runs or is skipped, by the cursor's gaps and the task's `misfire` policy.

use jiff::{SignedDuration, Timestamp};

use super::cursor::{Gap, GapCause, ScheduleCursor};
use super::instant::TIMESTAMP_RESOLUTION;
use super::task::{MisfirePolicy, Task};

/// Of a longer interval of skipped fire times, only the latest this many get a run, so that live runs do not wait.
pub(crate) const MAX_RECORDED_SKIPS: usize = 1000;
/// A fire time that is later than this is missed.
const MISFIRE_THRESHOLD: SignedDuration = SignedDuration::from_secs(60);
/// A fire time that is later than this is missed if the next one is due too.
const SUPERSEDED_MISFIRE_THRESHOLD: SignedDuration = SignedDuration::from_secs(5);
/// A fire time that precedes the scheduler's start by more than this is missed, since a running scheduler would have
/// fired it.
const STARTUP_MISFIRE_THRESHOLD: SignedDuration = SignedDuration::from_millis(500);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FireAction {
    Run,
    /// Runs even if the time has a succeeded run, which was fired early.
    Repeat,
    /// The string is the run's `reason`.
    Skip(String),
}

/// Iterates over the fire times of a task that are due at `now`, oldest first, and advances `cursor` past each.
pub(crate) struct DueFireTimes<'a> {
    task: &'a Task,
    cursor: &'a mut ScheduleCursor,
    /// When this process's scheduler started.
    started_at: Timestamp,
    now: Timestamp,
    /// The end of the last interval of skipped times whose length was compared with `MAX_RECORDED_SKIPS`.
    measured_until: Timestamp,
}

impl<'a> DueFireTimes<'a> {
    pub fn new(task: &'a Task, cursor: &'a mut ScheduleCursor, started_at: Timestamp, now: Timestamp) -> Self {
        Self { task, cursor, started_at, now, measured_until: Timestamp::MIN }
    }

    fn iter_gaps_at(&self, time: Timestamp) -> impl Iterator<Item = &Gap> {
        self.cursor.gaps.iter().filter(move |gap| gap.contains(time))
    }

    /// If `time` is in a gap that is skipped whatever `misfire` says, returns the reason and the end of that gap.
    fn find_skipped_gap(&self, time: Timestamp) -> Option<(&'static str, Timestamp)> {
        self.iter_gaps_at(time).find_map(|gap| {
            let reason = match gap.cause {
                GapCause::Unavailable | GapCause::Rewound => return None,
                GapCause::PausedAndSkipped => "its task was paused, and resumed with `--skip-missed`",
                // No later run covers a skipped window.
                _ if self.task.uses_window() => return None,
                GapCause::Paused => "its task was paused",
                GapCause::Disabled => "its task was disabled",
                GapCause::Removed => "its task was not defined",
            };
            Some((reason, gap.until))
        })
    }

    /// If `misfire` skips `time`, returns the reason and a time up to which it skips all but perhaps the last.
    fn find_misfire(&self, time: Timestamp) -> Option<(&'static str, Timestamp)> {
        let reason = match self.task.misfire {
            MisfirePolicy::All => return None,
            MisfirePolicy::Latest => "it was missed, and `misfire` is \"latest\"",
            MisfirePolicy::Skip => "it was missed, and `misfire` is \"skip\"",
        };
        let gap_end = self.iter_gaps_at(time).find(|gap| gap.cause != GapCause::Rewound).map(|gap| gap.until);
        let is_next_due = self.is_next_due(time);
        let is_missed = gap_end.is_some() || is_missed(time, is_next_due, self.started_at, self.now);
        let next_gap_starts = self.cursor.gaps.iter().map(|gap| gap.after).filter(|after| *after >= time);
        let until = next_gap_starts.fold(gap_end.unwrap_or(self.now - MISFIRE_THRESHOLD), Timestamp::min);
        (is_missed && (is_next_due || self.task.misfire == MisfirePolicy::Skip)).then_some((reason, until))
    }

    /// True if a fire time after `time` is due, and is not in a skipped gap.
    fn is_next_due(&self, mut time: Timestamp) -> bool {
        while let Some(next_time) = self.task.schedule.find_next_fire_time(time).filter(|next| *next <= self.now) {
            let Some((_, gap_end)) = self.find_skipped_gap(next_time) else { return true };
            time = gap_end;
        }
        false
    }

    /// Returns the oldest of the latest `MAX_RECORDED_SKIPS` fire times up to `until`, if that is after `time`.
    fn find_first_recorded_skip(&mut self, time: Timestamp, until: Timestamp) -> Option<Timestamp> {
        if until <= self.measured_until {
            return None;
        }
        self.measured_until = until;
        self.task.schedule.find_nth_latest(MAX_RECORDED_SKIPS, time, until.min(self.now))
    }
}

impl Iterator for DueFireTimes<'_> {
    type Item = (Timestamp, FireAction);

    fn next(&mut self) -> Option<Self::Item> {
        let timeline = &self.task.schedule.timeline;
        let time = self.cursor.find_first_unprocessed_time(timeline).filter(|time| *time <= self.now)?;
        let (time, action) = match self.find_skipped_gap(time).or_else(|| self.find_misfire(time)) {
            Some((reason, until)) => match self.find_first_recorded_skip(time, until) {
                Some(first_recorded) => {
                    let last_omitted = timeline.find_previous_fire_time(first_recorded);
                    let last_omitted = last_omitted.unwrap_or(first_recorded - TIMESTAMP_RESOLUTION);
                    let note =
                        format!("the fire times from {time} to {last_omitted} were skipped too, and have no runs");
                    (first_recorded, FireAction::Skip(format!("{reason}; {note}")))
                }
                None => (time, FireAction::Skip(reason.into())),
            },
            None if self.iter_gaps_at(time).any(|gap| gap.cause == GapCause::Rewound) => (time, FireAction::Repeat),
            None => (time, FireAction::Run),
        };
        self.cursor.advance_to(time, timeline);
        Some((time, action))
    }
}

fn is_missed(fire_time: Timestamp, is_next_due: bool, started_at: Timestamp, now: Timestamp) -> bool {
    let lateness = now.duration_since(fire_time);
    lateness > MISFIRE_THRESHOLD
        || (is_next_due && lateness > SUPERSEDED_MISFIRE_THRESHOLD)
        || started_at.duration_since(fire_time) > STARTUP_MISFIRE_THRESHOLD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fire_time_is_missed_if_it_is_late_superseded_or_before_startup() {
        let at_second = |second| Timestamp::from_second(second).unwrap();
        for (started_at, now, is_next_due, expected) in [
            (0, 160, false, false),
            (0, 161, false, true),
            (0, 105, true, false),
            (0, 106, true, true),
            (100, 101, false, false),
            (101, 101, false, true),
        ] {
            let actual = is_missed(at_second(100), is_next_due, at_second(started_at), at_second(now));
            assert_eq!(actual, expected, "started at {started_at}, now {now}");
        }
    }
}
