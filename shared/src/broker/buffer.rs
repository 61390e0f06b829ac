//! The buffer between a consumer's background task and `Consumer::receive`, which makes `receive` cancellation-safe.

use std::time::Duration;

use tokio::sync::watch;

use super::limits::BATCH_BYTES;
use super::message::Delivery;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct DeliveryBuffer(watch::Sender<State>);

#[derive(Default)]
struct State {
    prefetch: usize,
    /// Includes the deliveries in `buffered`.
    unacknowledged_count: usize,
    buffered: Vec<Delivery>,
    buffered_bytes: usize,
    close_reason: Option<Error>,
}

impl State {
    fn available_capacity(&self) -> usize {
        if self.buffered_bytes < BATCH_BYTES { self.prefetch.saturating_sub(self.unacknowledged_count) } else { 0 }
    }
}

impl DeliveryBuffer {
    pub fn new(prefetch: usize) -> Self {
        Self(watch::Sender::new(State { prefetch, ..State::default() }))
    }

    /// Returns the number of further deliveries that the prefetch allows, or 0 while [`BATCH_BYTES`] are buffered.
    pub fn available_capacity(&self) -> usize {
        self.0.borrow().available_capacity()
    }

    pub async fn wait_for_capacity(&self) {
        self.wait_until(|state| state.available_capacity() > 0).await;
    }

    pub fn push(&self, deliveries: Vec<Delivery>) {
        self.0.send_modify(|state| {
            state.unacknowledged_count += deliveries.len();
            state.buffered_bytes += deliveries.iter().map(|delivery| delivery.body.len()).sum::<usize>();
            state.buffered.extend(deliveries);
        });
    }

    /// Removes and returns all buffered deliveries, after waiting up to `timeout` for the first.
    pub async fn take(&self, timeout: Duration) -> Result<Vec<Delivery>> {
        if !timeout.is_zero() {
            let available = self.wait_until(|state| !state.buffered.is_empty() || state.close_reason.is_some());
            let _ = tokio::time::timeout(timeout, available).await;
        }
        self.ensure_open()?;
        let mut deliveries = Vec::new();
        // The capacity changes, and waiters need a notification, only if the byte limit had been reached.
        self.0.send_if_modified(|state| {
            deliveries = std::mem::take(&mut state.buffered);
            std::mem::take(&mut state.buffered_bytes) >= BATCH_BYTES
        });
        Ok(deliveries)
    }

    pub fn record_acks(&self, count: usize) {
        self.0.send_modify(|state| state.unacknowledged_count = state.unacknowledged_count.saturating_sub(count));
    }

    pub fn set_prefetch(&self, prefetch: usize) -> Result<()> {
        self.0.send_modify(|state| state.prefetch = prefetch);
        self.ensure_open()
    }

    /// Makes later calls fail with `reason`, unless the buffer is already closed.
    pub fn close(&self, reason: Error) {
        self.0.send_modify(|state| _ = state.close_reason.get_or_insert(reason));
    }

    pub async fn wait_until_closed(&self) {
        self.wait_until(|state| state.close_reason.is_some()).await;
    }

    pub fn ensure_open(&self) -> Result<()> {
        self.0.borrow().close_reason.clone().map_or(Ok(()), Err)
    }

    async fn wait_until(&self, predicate: impl FnMut(&State) -> bool) {
        let _ = self.0.subscribe().wait_for(predicate).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_delivery(size: usize) -> Delivery {
        Delivery { body: vec![0; size].into(), headers: Default::default(), redelivery_count: 0, tag: 1 }
    }

    #[tokio::test]
    async fn a_delivery_uses_capacity_until_it_is_acknowledged() {
        let buffer = DeliveryBuffer::new(3);
        buffer.push(vec![build_delivery(1), build_delivery(1)]);
        assert_eq!(buffer.take(Duration::ZERO).await.unwrap().len(), 2);
        assert_eq!(buffer.available_capacity(), 1);
        buffer.record_acks(2);
        assert_eq!(buffer.available_capacity(), 3);
    }

    #[tokio::test]
    async fn the_byte_limit_applies_only_to_buffered_deliveries() {
        let buffer = DeliveryBuffer::new(3);
        buffer.push(vec![build_delivery(BATCH_BYTES)]);
        assert_eq!(buffer.available_capacity(), 0);
        buffer.take(Duration::ZERO).await.unwrap();
        assert_eq!(buffer.available_capacity(), 2);
    }

    #[tokio::test]
    async fn a_closed_buffer_reports_the_first_reason() {
        let buffer = DeliveryBuffer::new(1);
        buffer.close(Error::Broker("first".into()));
        buffer.close(Error::Broker("second".into()));
        assert_eq!(buffer.take(Duration::MAX).await.unwrap_err().to_string(), "first");
    }
}
