//! The API's enums, and their conversions from the producer's.

use producer::model;
use producer::queries::task_health;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Defines an enum with the same variants as `$source`, and conversions in both directions. The conversions are
/// exhaustive, so a new variant in the producer does not compile until it is added to the API.
macro_rules! define_api_enum {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident from $source:ty { $($(#[$variant_attribute:meta])* $variant:ident),+ $(,)? }
    ) => {
        #[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        $(#[$attribute])*
        pub enum $name {
            $($(#[$variant_attribute])* $variant),+
        }

        impl From<$source> for $name {
            fn from(value: $source) -> Self {
                match value {
                    $(<$source>::$variant => Self::$variant),+
                }
            }
        }

        impl From<$name> for $source {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$variant),+
                }
            }
        }
    };
}

define_api_enum! {
    #[schema(as = State)]
    pub enum RunState from model::RunState {
        Waiting, Delayed, Ready, Queued, Running, Retrying, Succeeded, Dead, Skipped, Cancelled, Purged,
    }
}

define_api_enum! {
    #[schema(as = Origin)]
    pub enum RunOrigin from model::RunOrigin {
        Schedule, Parents, Trigger, Backfill, Rerun, External,
    }
}

define_api_enum! {
    /// Among events with the same `round`, a later value takes precedence over an earlier one.
    #[schema(as = Happening)]
    pub enum RunEventKind from model::RunEventKind {
        Redriven, Running, Released, Retrying, Dead,
        #[serde(rename = "withdrawn")]
        CancelRequested,
        Cancelled, Purged, Succeeded,
    }
}

define_api_enum! {
    /// Ordered by severity, highest first.
    #[schema(as = Trouble)]
    pub enum HealthIssueKind from task_health::HealthIssueKind {
        Broken, Dead, Retrying, Late, Unfired, BackedUp, Stale,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_states_have_the_same_names_as_in_the_producer() {
        for state in model::RunState::ALL {
            assert_eq!(serde_json::to_value(RunState::from(state)).unwrap(), state.as_str());
        }
    }

    #[test]
    fn cancel_request_is_serialized_as_withdrawn() {
        assert_eq!(serde_json::to_value(RunEventKind::CancelRequested).unwrap(), "withdrawn");
    }
}
