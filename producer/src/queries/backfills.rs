//! Backfills and their run counts.

use super::pagination::MAX_PAGE_SIZE;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::Backfill;

pub async fn get_backfill(context: &Context, number: i64) -> Result<Backfill> {
    let nearest = context.store().begin_read().await?.list_backfills(number, 1).await?.pop();
    nearest
        .filter(|backfill| backfill.number == number)
        .ok_or_else(|| Error::NotFound(format!("there is no backfill {number}")))
}

/// Lists at most `limit` backfills, newest first.
pub async fn list_backfills(context: &Context, limit: usize) -> Result<Vec<Backfill>> {
    context.store().begin_read().await?.list_backfills(i64::MAX, limit.min(MAX_PAGE_SIZE)).await
}
