//! A handle to one queue in the SQLite file, with the operations that consumers and browsers share.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

use super::database::{Database, Durability};
use super::liveness::ConsumerRegistry;
use super::table;
use crate::broker::message::Delivery;
use crate::error::Result;

#[derive(Clone)]
pub struct SqliteQueue {
    database: Arc<Database>,
    name: Arc<str>,
    pub registry: ConsumerRegistry,
}

impl SqliteQueue {
    pub fn new(database: Arc<Database>, state_directory: &Path, name: &str) -> Self {
        Self { database, name: name.into(), registry: ConsumerRegistry::new(state_directory, name) }
    }

    /// Calls `query` with the read connection and the queue's name.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.database.read(move |connection| query(connection, &name)).await
    }

    /// Calls `update` with the write connection and the queue's name, in a transaction that commits without fsync.
    /// If a power failure undoes a claim, release or delete, the only effect is a redelivery.
    pub async fn write<T: Send + 'static>(
        &self,
        update: impl FnOnce(&Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.database.write(Durability::Normal, move |connection| update(connection, &name)).await
    }

    /// Requeues the messages that are claimed by consumers which no longer exist.
    pub async fn recover_orphaned_messages(&self) -> Result<()> {
        for consumer_id in self.read(table::list_consumer_ids).await? {
            if !self.registry.is_alive(consumer_id) {
                self.release_messages(consumer_id).await?;
            }
        }
        Ok(())
    }

    /// Requeues every message that `consumer_id` has claimed.
    pub async fn release_messages(&self, consumer_id: i64) -> Result<()> {
        self.write(move |connection, name| table::release_messages(connection, name, consumer_id)).await?;
        self.registry.notify_consumers();
        Ok(())
    }

    pub async fn delete_messages(&self, consumer_id: i64, deliveries: &[Delivery]) -> Result<()> {
        if deliveries.is_empty() {
            return Ok(());
        }
        let ids: Vec<i64> = deliveries.iter().map(|delivery| delivery.tag as i64).collect();
        self.write(move |connection, _| table::delete_messages(connection, consumer_id, &ids)).await
    }
}
