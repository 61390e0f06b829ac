//! Browsing the embedded queue. A browser reads by id and claims nothing, so any number can run at the same time.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::queue::SqliteQueue;
use super::table::{self, DeadLetterColumn, IdRange};
use crate::broker::batch::split_into_batches;
use crate::broker::limits::BATCH_BYTES;
use crate::broker::message::Delivery;
use crate::broker::selector::DeadLetterSelector;
use crate::broker::traits::Consumer;
use crate::error::Result;

const MAX_PAGE_SIZE: usize = 1024;

pub struct SqliteBrowser {
    queue: SqliteQueue,
    cursor: Mutex<Cursor>,
}

/// The ids of the messages that have not been read yet.
enum Cursor {
    Range(IdRange),
    Pages(VecDeque<Vec<i64>>),
}

impl SqliteBrowser {
    pub async fn start(queue: SqliteQueue, selector: &DeadLetterSelector) -> Result<Self> {
        queue.recover_orphaned_messages().await?;
        let cursor = match selector {
            DeadLetterSelector::Ids(ids) => find_pages(&queue, DeadLetterColumn::Run, ids.clone()).await?,
            DeadLetterSelector::Tasks(keys) => find_pages(&queue, DeadLetterColumn::Task, keys.clone()).await?,
            DeadLetterSelector::All => {
                let max_id = queue.read(|connection, _| table::get_max_id(connection)).await?;
                Cursor::Range(IdRange { after: 0, through: max_id })
            }
        };
        Ok(Self { queue, cursor: cursor.into() })
    }
}

async fn find_pages(queue: &SqliteQueue, column: DeadLetterColumn, values: Vec<String>) -> Result<Cursor> {
    let matches =
        queue.read(move |connection, name| table::find_dead_letters(connection, name, column, &values)).await?;
    let pages = split_into_batches(&matches, MAX_PAGE_SIZE, BATCH_BYTES, |(_, size)| *size as usize);
    Ok(Cursor::Pages(pages.into_iter().map(|page| page.iter().map(|(id, _)| *id).collect()).collect()))
}

#[async_trait]
impl Consumer for SqliteBrowser {
    async fn receive(&self, _timeout: Duration) -> Result<Vec<Delivery>> {
        match &mut *self.cursor.lock().await {
            Cursor::Range(unread_ids) => {
                let ids = *unread_ids;
                let query = self
                    .queue
                    .read(move |connection, name| table::read_ready_messages(connection, name, ids, MAX_PAGE_SIZE));
                let page = query.await?;
                unread_ids.after = page.last().map_or(ids.through, |last| last.tag as i64);
                Ok(page)
            }
            Cursor::Pages(pages) => {
                // Skips pages whose messages another process has deleted, because an empty batch signals the end.
                let mut page = Vec::new();
                while page.is_empty()
                    && let Some(ids) = pages.front().cloned()
                {
                    page = self.queue.read(move |connection, _| table::read_messages_by_id(connection, &ids)).await?;
                    pages.pop_front();
                }
                Ok(page)
            }
        }
    }

    async fn set_prefetch(&self, _prefetch: usize) -> Result<()> {
        Ok(())
    }

    async fn ack(&self, deliveries: Vec<Delivery>) -> Result<()> {
        self.queue.delete_messages(table::UNCLAIMED, &deliveries).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
