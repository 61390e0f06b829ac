//! `sqlstamp cron`: prints the next fire times of a cron expression.

use anyhow::Result;
use jiff::tz::TimeZone;
use producer::cron::Schedule;
use producer::model::parse_instant;
use serde_json::json;
use shared::config::parse_time_zone;

use super::common::options::GlobalOptions;
use crate::output::stdout::{print_json_lines, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Unix (5 fields) or Quartz (6 or 7 fields) cron expression, quoted; separate several with |
    #[arg(value_name = "EXPR", allow_hyphen_values = true)]
    expression: String,
    /// Time zone in which to evaluate the expression
    #[arg(long = "timezone", default_value = "UTC", value_name = "ZONE", value_parser = parse_time_zone)]
    time_zone: TimeZone,
    /// Print fire times after this time [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// Number of fire times to print
    #[arg(long, default_value_t = 5, value_name = "N")]
    count: usize,
}

pub fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let (schedule, time_zone) = (Schedule::parse(&[args.expression])?, &args.time_zone);
    let after = args.after.map_or_else(|| Ok(shared::clock::now()), |text| parse_instant(&text, time_zone))?;
    let first_time = schedule.find_next_fire_time(after, time_zone);
    let mut fire_times =
        std::iter::successors(first_time, |time| schedule.find_next_fire_time(*time, time_zone)).take(args.count);
    if global.json {
        return print_json_lines(fire_times.map(|time| json!({ "at": time })));
    }
    eprintln!("{}{}", schedule.describe(), if first_time.is_none() { " (no further fire times)" } else { "" });
    fire_times.try_for_each(|time| print_line(time.to_zoned_datetime(time_zone.clone()).strftime("%FT%T%:z  %a")))
}
