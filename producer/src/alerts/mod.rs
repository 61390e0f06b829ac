//! Delivers alerts and OpenLineage events.
//!
//! The transaction that causes an alert writes it to the alert outbox, once for each channel whose filter it matches.
//! [`dispatch_channel`] later sends a channel's pending alerts as one digest.

mod delivery_error;
mod digest;
mod dispatcher;
mod email;
mod escape;
mod http;
mod openlineage;
mod transport;
mod webhook;

pub(crate) use digest::Digest;
pub use dispatcher::{DispatchMode, dispatch_channel};
pub(crate) use transport::send_digest;
