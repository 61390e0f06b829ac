//! Configuration of alert channels (`[alerts.NAME]`) and of the OpenLineage endpoint (`[lineage]`).

mod channel;
mod email;
mod endpoint;
mod openlineage;
mod webhook;

pub use channel::{ChannelConfig, ChannelTransport, ChannelsConfig};
pub use email::EmailConfig;
pub use endpoint::HttpEndpoint;
pub use openlineage::{OPENLINEAGE_CHANNEL, OpenLineageConfig};
pub use webhook::{WebhookConfig, WebhookService};
