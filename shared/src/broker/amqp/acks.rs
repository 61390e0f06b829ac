//! Coalescing of acknowledgements into few frames.

use std::collections::BTreeSet;

/// The acknowledgements of one channel, whose delivery tags count up from 1.
#[derive(Default)]
pub struct AckTracker {
    /// Every tag up to and including this one has been sent.
    sent_through: u64,
    /// Tags above `sent_through` that were sent individually.
    sent_individually: BTreeSet<u64>,
    pending: BTreeSet<u64>,
}

impl AckTracker {
    pub fn add_tags(&mut self, tags: impl IntoIterator<Item = u64>) {
        self.pending.extend(tags);
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Removes and returns the pending tags that one `multiple` acknowledgement of the last of them covers. Stops at
    /// the first gap, which is a delivery that is still being processed or has not been received yet.
    pub fn take_contiguous(&mut self) -> Vec<u64> {
        let mut tags = Vec::new();
        loop {
            let next_tag = self.sent_through + 1;
            if self.pending.remove(&next_tag) {
                tags.push(next_tag);
            } else if !self.sent_individually.remove(&next_tag) {
                return tags;
            }
            self.sent_through = next_tag;
        }
    }

    /// Removes and returns all pending tags, each of which needs its own frame.
    pub fn take_remaining(&mut self) -> Vec<u64> {
        let tags = Vec::from_iter(std::mem::take(&mut self.pending));
        self.sent_individually.extend(&tags);
        tags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contiguous_range_stops_at_an_unacknowledged_delivery() {
        let mut acks = AckTracker::default();
        acks.add_tags([2, 1, 4]);
        assert_eq!(acks.take_contiguous(), [1, 2]);
        assert_eq!(acks.pending_count(), 1);
    }

    #[test]
    fn a_contiguous_range_spans_tags_that_were_sent_individually() {
        let mut acks = AckTracker::default();
        acks.add_tags([2, 4]);
        assert!(acks.take_contiguous().is_empty());
        assert_eq!(acks.take_remaining(), [2, 4]);
        acks.add_tags([1, 3]);
        assert_eq!(acks.take_contiguous(), [1, 3]);
        acks.add_tags([5]);
        assert_eq!(acks.take_contiguous(), [5]);
    }
}
