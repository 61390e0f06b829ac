//! Entries of the audit log.

use jiff::Timestamp;
use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr)]
#[serde(into = "&str")]
pub enum AuditAction {
    #[strum(serialize = "trigger")]
    Trigger,
    #[strum(serialize = "rerun")]
    Rerun,
    #[strum(serialize = "redrive")]
    Redrive,
    #[strum(serialize = "purge")]
    Purge,
    #[strum(serialize = "cancel")]
    Cancel,
    #[strum(serialize = "pause")]
    Pause,
    #[strum(serialize = "resume")]
    Resume,
    #[strum(serialize = "backfill")]
    Backfill,
    #[strum(serialize = "cancel backfill")]
    CancelBackfill,
    #[strum(serialize = "mark")]
    Mark,
    #[strum(serialize = "replay")]
    Replay,
    #[strum(serialize = "rename")]
    Rename,
    #[strum(serialize = "rewind")]
    Rewind,
}

impl AuditAction {
    /// The name in the store and the API.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// True if [`AuditEntry::subject`] is a task key, false if it is a run id.
    pub fn has_task_subject(self) -> bool {
        match self {
            Self::Pause | Self::Resume | Self::Backfill | Self::CancelBackfill | Self::Rename | Self::Rewind => true,
            Self::Trigger | Self::Rerun | Self::Redrive | Self::Purge | Self::Cancel | Self::Mark | Self::Replay => {
                false
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub actor: String,
    pub action: AuditAction,
    /// A run id or a task key; see [`AuditAction::has_task_subject`].
    pub subject: String,
    /// The operator's explanation, for a mark.
    pub note: Option<String>,
}
