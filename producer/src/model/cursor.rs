//! Per-task progress of the cron loop and of the deadline monitor.

use jiff::{SignedDuration, Timestamp};

use super::timeline::Timeline;

/// A cursor that is further ahead of the clock than this was written under another clock.
pub(crate) const MAX_CURSOR_LEAD: SignedDuration = SignedDuration::from_secs(10);

/// Why the fire times of a [`Gap`] were not fired in their time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GapCause {
    Paused,
    /// A pause that was ended with `--skip-missed`.
    PausedAndSkipped,
    Disabled,
    Removed,
    /// The task was broken, or no scheduler was running.
    Unavailable,
    /// The times were fired early, and an operator has set the cursor back.
    Rewound,
}

/// The unprocessed fire times in the interval (`after`, `until`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gap {
    pub after: Timestamp,
    pub until: Timestamp,
    pub cause: GapCause,
}

impl Gap {
    pub fn contains(&self, time: Timestamp) -> bool {
        self.after < time && time <= self.until
    }

    fn find_first_fire_time(&self, timeline: &Timeline) -> Option<Timestamp> {
        timeline.find_next_fire_time(self.after).filter(|time| *time <= self.until)
    }
}

/// The start of a gap that lasts until the task is defined and enabled again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Suspension {
    pub after: Timestamp,
    pub cause: GapCause,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ScheduleCursor {
    /// Every fire time up to and including this one has been processed, except those in `gaps`. `None` while the task
    /// is disabled, removed or has no cron.
    pub fired_until: Option<Timestamp>,
    pub is_paused: bool,
    /// The fire times after this one fall in the current pause.
    pub(crate) paused_after: Option<Timestamp>,
    pub(crate) suspension: Option<Suspension>,
    /// A task that follows its parents has gaps too, although its other runs are not created by the cron loop.
    pub(crate) gaps: Vec<Gap>,
}

impl ScheduleCursor {
    /// Returns the time up to which the task was fired, also while it is suspended.
    pub(crate) fn get_position(&self) -> Option<Timestamp> {
        self.fired_until.or(self.suspension.map(|suspension| suspension.after))
    }

    pub(crate) fn find_first_unprocessed_time(&self, timeline: &Timeline) -> Option<Timestamp> {
        let next_time = self.fired_until.and_then(|time| timeline.find_next_fire_time(time));
        self.gaps.iter().filter_map(|gap| gap.find_first_fire_time(timeline)).chain(next_time).min()
    }

    /// Marks every fire time up to and including `time` as processed.
    pub(crate) fn advance_to(&mut self, time: Timestamp, timeline: &Timeline) {
        self.fired_until = self.fired_until.map(|fired_until| fired_until.max(time));
        self.gaps.iter_mut().for_each(|gap| gap.after = gap.after.max(time));
        self.remove_empty_gaps(timeline);
    }

    /// Returns a cursor that has nothing to process up to `time`.
    pub(crate) fn restart_at(self, time: Timestamp) -> Self {
        Self { fired_until: self.fired_until.map(|_| time), suspension: None, gaps: Vec::new(), ..self }
    }

    pub(crate) fn remove_empty_gaps(&mut self, timeline: &Timeline) {
        self.gaps.retain(|gap| gap.find_first_fire_time(timeline).is_some());
    }

    pub(crate) fn add_gap(&mut self, after: Timestamp, until: Timestamp, cause: GapCause) {
        self.gaps.extend((after < until).then_some(Gap { after, until, cause }));
    }

    /// Returns `fired_until` if it is ahead of `now`, so that upcoming fire times of `timeline` will not fire.
    pub(crate) fn find_lead(&self, timeline: &Timeline, now: Timestamp) -> Option<Timestamp> {
        let fired_until = self.fired_until.filter(|time| *time > now + MAX_CURSOR_LEAD)?;
        (timeline.find_next_fire_time(now)? <= fired_until).then_some(fired_until)
    }
}

#[derive(Debug)]
pub struct DeadlineCursor {
    /// The cron expressions to which `checked_until` applies; empty for an on-demand task.
    pub schedule: String,
    /// The deadline of every scheduled time up to and including this one has been checked.
    pub checked_until: Timestamp,
    /// Time of the next check.
    pub due_at: Timestamp,
}
