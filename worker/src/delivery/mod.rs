//! The handling of one delivery, shared by the consumer and the Lambda function:
//!
//! 1. [`decode_delivery`] turns the bytes into a run, or the [`DeliveryFinalizer`] rejects them as a dead letter.
//! 2. [`admit_run`] decides whether the run may start.
//! 3. The executor runs the attempt, while an [`AttemptTracker`] reports its progress.
//! 4. [`Disposition::from_result`] decides what happens to the message.
//! 5. The [`DeliveryFinalizer`] records telemetry, and returns the [`PendingPublishes`].
//! 6. The entry point publishes those, and only then acknowledges the delivery.

mod admission;
mod attempt;
mod cancel_requests;
mod disposition;
mod finalizer;
mod logs;
mod masking;
mod metrics;
mod progress;
mod publishes;
mod rejected_message;
mod report;
mod spans;

pub use admission::{Admission, admit_run, decode_delivery, find_rejection};
pub use attempt::AttemptSummary;
pub use cancel_requests::CancelRequests;
pub use disposition::Disposition;
pub use finalizer::DeliveryFinalizer;
pub use logs::log_quarantined;
pub use progress::AttemptTracker;
pub use publishes::{PendingPublishes, PublishBatch};
