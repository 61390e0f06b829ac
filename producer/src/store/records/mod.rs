//! The stored formats. Every JSON column has a record type here, which is converted to and from the model.
//!
//! A record's field and variant names are the stored names and must not change. Renaming a field of the model breaks
//! only the conversion, at compile time. A new field needs a serde default, so that existing rows still decode.

mod alert;
mod idempotency;
mod json;
mod lineage;
mod repair;
mod run;
mod schedule;
mod watermark;

pub use alert::{
    decode_alert, decode_channel_state, decode_lineage_event, encode_alert, encode_channel_state, encode_lineage_event,
};
pub use idempotency::{decode_idempotency_record, encode_idempotency_record};
pub use lineage::LineageRecord;
pub use run::{decode_result_set, decode_run_detail, encode_result_set, encode_run_detail};
pub use schedule::{HistoryDecoder, decode_gaps, encode_gaps, encode_history};
pub use watermark::{decode_watermarks, encode_watermarks};
