//! Command-line options that several subcommands share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use producer::engine::task_history::load_task_history;
use producer::template::{Param, Params};
use producer::{Context, Definitions};
use shared::broker::QueueName;
use shared::config::{ConfigDuration, Settings};
use shared::error::ValidationError;
use shared::telemetry::LogFormat;
use worker::ConsumerOptions;

use crate::output::stderr::print_warning;

const HISTORY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// Path to the settings file
    #[arg(short = 'c', long = "config", global = true, value_name = "FILE")]
    #[arg(env = "SQLSTAMP_CONFIG", default_value = "sqlstamp.toml")]
    pub config_path: PathBuf,
    /// Print the output as JSON Lines
    #[arg(long, global = true)]
    pub json: bool,
    /// Format of the logs on standard error: text or json
    #[arg(long, global = true, env = "SQLSTAMP_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
}

impl GlobalOptions {
    pub fn load_settings(&self) -> Result<Settings, ValidationError> {
        Settings::load(&self.config_path)
    }

    pub fn load_definitions(&self) -> Result<Definitions, ValidationError> {
        Definitions::load(&self.config_path)
    }

    /// Also reads the tasks' past schedules and former keys from the store.
    pub async fn open_context(&self) -> producer::Result<Context> {
        let context = self.open_context_without_store()?;
        load_task_history(&context, shared::clock::now()).await?;
        Ok(context)
    }

    /// For a scheduler, which must start even while the store is unavailable.
    pub fn open_context_without_store(&self) -> producer::Result<Context> {
        Context::open(self.load_definitions()?)
    }

    /// For a command that works without the store. If the task `key` has a schedule, the definitions have their
    /// history, unless the store is unavailable.
    pub async fn load_definitions_with_history(&self, key: &str) -> producer::Result<Arc<Definitions>> {
        let definitions = self.load_definitions()?;
        if definitions.require_task(key)?.schedule.is_empty() {
            return Ok(definitions.into());
        }
        let load_history = async {
            let context = Context::open(definitions.clone())?;
            load_task_history(&context, shared::clock::now()).await.map(|()| context.definitions())
        };
        let error = match tokio::time::timeout(HISTORY_TIMEOUT, load_history).await {
            Ok(Ok(definitions)) => return Ok(definitions),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("the store did not respond within {}", ConfigDuration(HISTORY_TIMEOUT)),
        };
        print_warning(format_args!(
            "all times count by the present `cron`, since the earlier ones cannot be read: {error}"
        ));
        Ok(definitions.into())
    }
}

#[derive(clap::Args)]
pub struct ParamOptions {
    /// Set a task parameter; may be repeated. VALUE must fit the parameter's type
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = Param::parse_assignment)]
    assignments: Vec<(String, Param)>,
}

impl ParamOptions {
    pub fn to_params(&self) -> Params {
        self.assignments.iter().cloned().collect()
    }
}

#[derive(clap::Args)]
pub struct WorkerOptions {
    /// Maximum number of runs to execute concurrently
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=4096))]
    concurrency: u16,
    /// Time that runs may continue after SIGTERM before they are cancelled and requeued
    #[arg(long = "grace", value_name = "DURATION", default_value = "25s")]
    grace_period: ConfigDuration,
}

impl WorkerOptions {
    pub fn to_consumer_options(&self, queue_name: QueueName, until_idle: bool) -> ConsumerOptions {
        ConsumerOptions {
            queue_name,
            concurrency: self.concurrency.into(),
            until_idle,
            grace_period: self.grace_period.0,
        }
    }
}
