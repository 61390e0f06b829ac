//! The connections and declarations that one broker's consumers, browsers and cancel readers share.

use std::sync::Arc;

use super::connection::{ConnectOptions, ReconnectingConnection};
use super::publisher::Publisher;
use super::topology::Topology;

#[derive(Clone)]
pub struct AmqpClient {
    pub options: Arc<ConnectOptions>,
    pub consumer_connection: Arc<ReconnectingConnection>,
    pub topology: Arc<Topology>,
    pub publisher: Arc<Publisher>,
}

impl AmqpClient {
    pub fn new(project: &str, options: ConnectOptions) -> Self {
        let options = Arc::new(options);
        let consumer_connection = Arc::new(ReconnectingConnection::new(options.clone(), "consuming"));
        let topology = Arc::new(Topology::new(project, consumer_connection.clone()));
        let publisher_connection = ReconnectingConnection::new(options.clone(), "publishing");
        let publisher = Arc::new(Publisher::new(publisher_connection, topology.clone()));
        Self { options, consumer_connection, topology, publisher }
    }
}
