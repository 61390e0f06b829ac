//! Sets the headers with which workers enforce `max_active` where the store cannot: after a cancellation, for a second
//! delivery, and for runs that are published without a scheduler.

use itertools::Itertools;
use shared::broker::OutgoingMessage;
use shared::protocol::concurrency::{Concurrency, next_position};
use shared::protocol::message::Message;

use crate::config::Definitions;

/// Limits `outgoing` by the current `max_active` of its task. If the task is not defined, a stored run keeps the limit
/// that it was published with, or gets the default of 1, and an external message is unchanged.
pub(crate) fn set_concurrency_header(definitions: &Definitions, outgoing: &mut OutgoingMessage) {
    let Ok(message) = Message::decode(&outgoing.body) else { return };
    let headers = &mut outgoing.headers;
    let limit = match definitions.get(&message.task) {
        _ if message.concurrency.is_some() => return,
        Some(task) => task.max_active.get(),
        None if headers.is_stored && headers.concurrency.is_none() => 1,
        None => return,
    };
    headers.concurrency = Some(Concurrency::for_message(&message, limit));
}

/// Makes workers start `messages` in the order given, for each key that has more of them than it has slots.
pub(crate) fn set_position_headers(messages: &mut [OutgoingMessage]) {
    let concurrencies = messages.iter().filter_map(|message| message.headers.concurrency.as_ref());
    let counts_by_key = concurrencies.map(|concurrency| concurrency.key.clone()).counts();
    for OutgoingMessage { headers, .. } in messages {
        if headers.concurrency.as_ref().is_some_and(|Concurrency { key, limit }| counts_by_key[key] > *limit as usize) {
            headers.position = Some(next_position());
        }
    }
}
