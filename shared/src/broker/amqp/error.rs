//! Errors of AMQP calls, and the timeout that applies to every call.

use std::time::Duration;

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};

use crate::error::Error;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum AmqpError {
    /// Not a `source`, because lapin's error already includes the text of its cause.
    #[error("RabbitMQ: {0}")]
    Client(lapin::Error),
    #[error("RabbitMQ did not respond within {0:?}")]
    Timeout(Duration),
    /// The call was not made, because no connection or channel could be opened.
    #[error(transparent)]
    NoChannel(Error),
}

impl AmqpError {
    /// Returns the reply code if the server rejected the call and closed the channel.
    pub fn as_channel_error(&self) -> Option<&AMQPSoftError> {
        if let Self::Client(error) = self
            && let ErrorKind::ProtocolError(error) = error.kind()
            && let AMQPErrorKind::Soft(code) = error.kind()
        {
            return Some(code);
        }
        None
    }
}

impl From<AmqpError> for Error {
    fn from(error: AmqpError) -> Self {
        Self::Broker(error.to_string())
    }
}

/// Waits up to [`REPLY_TIMEOUT`] for the result of `call`.
pub async fn await_reply<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T, AmqpError> {
    await_with_timeout(REPLY_TIMEOUT, call).await
}

pub async fn await_with_timeout<T>(
    timeout: Duration,
    call: impl Future<Output = lapin::Result<T>>,
) -> Result<T, AmqpError> {
    tokio::time::timeout(timeout, call).await.map_err(|_| AmqpError::Timeout(timeout))?.map_err(AmqpError::Client)
}
