//! The `sqlstamp` binary: parses the command line, runs a subcommand, and maps its error to an exit code.

mod commands;
mod output;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use shared::config::secret::redact;
use shared::error::ValidationError;
use shared::telemetry::{self, LogFormat};

use crate::commands::Cli;
use crate::output::stdout::StdoutClosed;

const EXIT_FAILURE: u8 = 1;
/// Invalid arguments or settings, or a request that conflicts with the stored state. Clap uses the same code.
const EXIT_USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let cli = Cli::parse_from(commands::read_process_arguments());
    let log_format = cli.global.log_format;
    let runtime = tokio::runtime::Runtime::new().expect("cannot start the async runtime");
    let result = runtime.block_on(async {
        telemetry::init(log_format);
        let result = Box::pin(cli.execute()).await;
        telemetry::flush(telemetry::FLUSH_TIMEOUT).await;
        result
    });
    // Dropping the runtime would wait for a thread that may be blocked reading standard input.
    runtime.shutdown_background();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&error, log_format);
            ExitCode::from(get_exit_code(&error))
        }
    }
}

fn print_error(error: &anyhow::Error, log_format: LogFormat) {
    for line in redact(&format!("{error:#}")).lines() {
        match log_format {
            LogFormat::Text => eprintln!("error: {}", output::format::sanitize_text(line)),
            LogFormat::Json => tracing::error!("{line}"),
        }
    }
    telemetry::flush_logs();
}

fn get_exit_code(error: &anyhow::Error) -> u8 {
    if error.chain().any(is_usage_error) { EXIT_USAGE_ERROR } else { EXIT_FAILURE }
}

fn is_usage_error(error: &(dyn Error + 'static)) -> bool {
    error.is::<ValidationError>()
        || matches!(error.downcast_ref(), Some(shared::Error::Validation(_)))
        || matches!(error.downcast_ref(), Some(worker::Error::Validation(_)))
        || error.downcast_ref().is_some_and(producer::Error::is_client_error)
        || error.downcast_ref().is_some_and(console::Error::is_client_error)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn client_errors_of_every_crate_exit_with_2_even_with_added_context() {
        let invalid = || ValidationError::new("invalid");
        for error in [
            anyhow!(invalid()),
            anyhow!(shared::Error::Validation(invalid())),
            anyhow!(worker::Error::Validation(invalid())),
            anyhow!(console::Error::Validation(invalid())),
            anyhow!(producer::Error::Validation(invalid())),
            anyhow!(producer::Error::NotFound("missing".into())),
            anyhow!(producer::Error::Conflict("duplicate".into())),
        ] {
            assert_eq!(get_exit_code(&error.context("nothing was published")), 2);
        }
    }

    #[test]
    fn other_errors_exit_with_1() {
        for error in [
            anyhow!("the run is dead"),
            anyhow!(producer::Error::unavailable("connection refused")),
            anyhow!(producer::Error::internal("corrupt row")),
        ] {
            assert_eq!(get_exit_code(&error), 1);
        }
    }
}
