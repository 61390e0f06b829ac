//! Selection of dead letters by run id or task.

use sha2::{Digest, Sha256};

use crate::protocol::identity::MessageIdentity;

#[derive(Debug, Clone)]
pub enum DeadLetterSelector {
    /// Every dead letter with one of these ids. A run that was delivered twice may have two dead letters.
    Ids(Vec<String>),
    /// Every dead letter with one of these task keys. A task that was renamed has several.
    Tasks(Vec<String>),
    All,
}

/// The values that a [`DeadLetterSelector`] matches.
pub struct DeadLetterKey {
    /// The run id or, if the body has none, an id derived from the body's hash.
    pub id: String,
    pub task: Option<String>,
}

impl DeadLetterKey {
    pub fn from_body(body: &[u8]) -> Self {
        let identity = MessageIdentity::from_body(body);
        let derive_id = || {
            let hash = Sha256::digest(body);
            format!("undecodable-{:016x}", u64::from_be_bytes(std::array::from_fn(|index| hash[index])))
        };
        Self { id: identity.id().map_or_else(derive_id, str::to_owned), task: identity.task().map(str::to_owned) }
    }
}
