//! `sqlstamp render`: prints a task or an ad hoc template with its macros and parameters resolved.

use anyhow::Result;
use jiff::tz::TimeZone;
use producer::cron::Schedule;
use producer::model::parse_scheduled_time;
use producer::template::{ClockMode, Macros, RenderContext, Syntax, Template};
use serde_json::json;
use shared::config::parse_time_zone;
use shared::error::ValidationError;
use shared::sql::Dialect;
use shared::text::read_to_string;

use super::common::options::{GlobalOptions, ParamOptions};
use crate::output::stdout::{print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Key of the task to render
    #[arg(required_unless_present = "sql", conflicts_with = "sql")]
    task: Option<String>,
    /// Render this template instead of a task, without a settings file; `-` reads it from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "dialect")]
    sql: Option<String>,
    /// SQL dialect of --sql: postgres, mysql, sqlite, clickhouse, hive or oracle
    #[arg(long, requires = "sql")]
    dialect: Option<Dialect>,
    /// Time zone of the macros in --sql and of a local time in --at [default: UTC]
    #[arg(long = "timezone", value_name = "ZONE", value_parser = parse_time_zone, requires = "sql")]
    time_zone: Option<TimeZone>,
    /// Cron expression whose previous fire time is {@window_start} in --sql
    #[arg(long, value_name = "EXPR", requires = "sql")]
    cron: Option<String>,
    /// Clock mode of --sql, as in a task's `clock` setting: pinned or live
    #[arg(long, requires = "sql")]
    clock: Option<ClockMode>,
    /// Scheduled time of the run [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[command(flatten)]
    params: ParamOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let (Some(template), Some(dialect)) = (&args.sql, args.dialect) else { return print_task(&args, global).await };
    let sql = render_template(template, dialect, &args)?;
    if global.json { print_json(json!({ "sql": sql })) } else { print_line(sql) }
}

/// With `--json`, prints the whole message in the format that `enqueue` reads.
async fn print_task(args: &Args, global: &GlobalOptions) -> Result<()> {
    let key = args.task.as_deref().unwrap_or_default();
    let definitions = global.load_definitions_with_history(key).await?;
    let task = definitions.require_task(key)?;
    let message = task.render_standalone_message(args.at.as_deref(), &args.params.to_params(), shared::clock::now())?;
    if global.json { print_json(message) } else { print_line(message.format_payload()) }
}

fn render_template(source: &str, dialect: Dialect, args: &Args) -> Result<String, ValidationError> {
    let source = if source == "-" { &read_to_string(std::io::stdin(), "standard input")? } else { source };
    let time_zone = &args.time_zone.clone().unwrap_or(TimeZone::UTC);
    let schedule = args.cron.as_ref().map(|expression| Schedule::parse(&[expression])).transpose()?;
    let parse_time =
        |text| parse_scheduled_time(text, time_zone, |time| schedule.as_ref()?.find_next_fire_time(time, time_zone));
    let scheduled_for = args.at.as_deref().map_or_else(|| Ok(shared::clock::now()), parse_time)?;
    let window_start = schedule.and_then(|schedule| schedule.find_previous_fire_time(scheduled_for, time_zone));
    let params = &args.params.to_params();
    let template = Template::parse(source, Syntax::Sql(dialect), args.clock.unwrap_or_default(), &Macros::default())?;
    Ok(template.render(&RenderContext { scheduled_for, time_zone, window_start, params, watermark: None })?)
}
