//! `sqlstamp_channels`: the delivery state of each alert channel.

use super::backend::values;
use super::records::{decode_channel_state, encode_channel_state};
use super::transaction::Transaction;
use crate::error::Result;
use crate::model::ChannelState;

impl Transaction {
    pub async fn get_channel_state(&mut self, channel: &str) -> Result<ChannelState> {
        let sql = "select dispatch from sqlstamp_channels where project = $1 and channel = $2";
        let rows = self.query_rows(sql, values![channel]).await?;
        rows.first().map_or(Ok(ChannelState::default()), |row| decode_channel_state(row.get("dispatch")?))
    }

    pub async fn set_channel_state(&mut self, channel: &str, state: &ChannelState) -> Result<()> {
        let sql = "insert into sqlstamp_channels values ($1, $2, $3)
            on conflict (project, channel) do update set dispatch = excluded.dispatch";
        self.execute(sql, values![channel, encode_channel_state(state)]).await
    }
}
