//! `sqlstamp alerts`: lists the status of each alert channel, or sends a test alert.

use anyhow::Result;
use producer::queries::alert_channels::{ChannelStatus, list_channel_statuses};
use serde_json::json;

use super::common::options::GlobalOptions;
use crate::output::format::{format_optional, format_utc_time};
use crate::output::stdout::print_json_lines;
use crate::output::table::print_table;

#[derive(clap::Args)]
pub struct Args {
    /// Send a test alert to this channel
    #[arg(long = "test", value_name = "NAME")]
    test_channel: Option<String>,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    if let Some(channel) = &args.test_channel {
        producer::commands::alerts::send_test_alert(&global.load_definitions()?, channel, shared::clock::now()).await?;
        eprintln!("`{channel}` accepted the test alert.");
        return Ok(());
    }
    let statuses = list_channel_statuses(&global.open_context().await?).await?;
    if global.json {
        let records = statuses.into_iter().map(|ChannelStatus { channel, pending_count, last_sent_at, error }| {
            json!({"channel": channel, "waiting": pending_count, "last_sent_at": last_sent_at, "error": error})
        });
        return print_json_lines(records);
    }
    if statuses.is_empty() {
        eprintln!("The settings have no [alerts.NAME] section.");
        return Ok(());
    }
    let rows = statuses.into_iter().map(|ChannelStatus { channel, pending_count, last_sent_at, error }| {
        let last_sent_at = format_optional(last_sent_at.map(format_utc_time));
        vec![channel, pending_count.to_string(), last_sent_at, error.unwrap_or_default()]
    });
    print_table(&["CHANNEL", "WAITING", "LAST SENT", "ERROR"], rows)
}
