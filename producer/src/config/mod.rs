//! Loads and validates the producer's configuration: tasks, macros, parameters and alert channels.

mod alerts;
mod definitions;
mod file_watcher;
mod loader;
mod params;
mod renames;
mod table_reader;
mod task_graph;
mod task_spec;

pub use alerts::{
    ChannelConfig, ChannelTransport, ChannelsConfig, EmailConfig, HttpEndpoint, OPENLINEAGE_CHANNEL, OpenLineageConfig,
    WebhookConfig, WebhookService,
};
pub use definitions::Definitions;
pub use file_watcher::FileSnapshot;
pub use task_graph::{Ancestry, TaskAncestors};
