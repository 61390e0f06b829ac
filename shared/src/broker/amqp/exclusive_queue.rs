//! Exclusive queues, which the server deletes when their connection closes.

use lapin::options::QueueDeclareOptions;
use lapin::protocol::AMQPSoftError::{ACCESSREFUSED, RESOURCELOCKED};
use lapin::{Channel, Connection};

use super::error::await_reply;
use crate::error::Result;

pub enum ExclusiveQueue {
    Declared(Channel),
    /// Another connection has a queue of this name.
    InUse,
    /// The account has no `configure` permission.
    AccessRefused,
}

pub async fn declare_exclusive_queue(connection: &Connection, name: &str) -> Result<ExclusiveQueue> {
    let channel = await_reply(connection.create_channel()).await?;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    match await_reply(channel.queue_declare(name.into(), exclusive, Default::default())).await {
        Ok(_) => Ok(ExclusiveQueue::Declared(channel)),
        Err(error) => match error.as_channel_error() {
            Some(RESOURCELOCKED) => Ok(ExclusiveQueue::InUse),
            Some(ACCESSREFUSED) => Ok(ExclusiveQueue::AccessRefused),
            _ => Err(error.into()),
        },
    }
}
