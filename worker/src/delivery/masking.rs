//! Removes a message's own secrets from the result of an attempt, before it reaches logs, headers and reports.

use std::borrow::Cow;

use shared::protocol::message::Message;
use shared::protocol::secret_mask::{SecretMask, mask_result_set};

use crate::error::RunError;
use crate::run_context::Completion;

pub fn mask_secrets(mut result: Result<Completion, RunError>, message: &Message) -> Result<Completion, RunError> {
    match &mut result {
        Ok(completion) => {
            if let Some(result_set) = &mut completion.result.result_set {
                mask_result_set(result_set, message);
            }
        }
        Err(error) => {
            if let Cow::Owned(text) = SecretMask::from_message(message).apply(&error.to_string()) {
                *error = RunError::new(error.class, text).with_retry_after(error.retry_after);
            }
        }
    }
    result
}
