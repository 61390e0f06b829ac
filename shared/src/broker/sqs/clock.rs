//! An estimate of SQS's clock, which sets `SentTimestamp` and may differ from the local clock by minutes.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use jiff::Timestamp;

/// An interceptor that records the `Date` header of a response.
#[derive(Debug, Clone)]
pub struct ServerClock {
    requested_at: Instant,
    date: Arc<OnceLock<Timestamp>>,
}

impl ServerClock {
    pub fn start() -> Self {
        Self { requested_at: Instant::now(), date: Arc::default() }
    }

    /// Returns the local time, clamped to the interval that the `Date` header allows. The header has whole seconds.
    pub fn now(&self) -> Timestamp {
        let local_time = crate::clock::now();
        self.date.get().map_or(local_time, |date| {
            local_time.clamp(*date, *date + Duration::from_secs(1) + self.requested_at.elapsed())
        })
    }
}

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let header = context.response().headers().get("date");
        if let Some(date) = header.and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok())
        {
            let _ = self.date.set(date);
        }
        Ok(())
    }
}
