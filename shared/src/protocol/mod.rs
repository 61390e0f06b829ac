//! The wire formats: messages, their headers, and reports.

pub mod concurrency;
pub mod headers;
pub mod identity;
pub mod message;
mod message_json;
pub mod payload;
pub mod report;
pub mod request;
pub mod retry_policy;
pub mod secret_mask;
pub mod sync_target;
pub mod version;
pub mod watermark;
