//! `sqlstamp lambda`: runs a worker inside an AWS Lambda function.

use std::ffi::OsString;

use anyhow::Result;
use shared::error::ValidationError;
use worker::LambdaFunction;

use super::common::options::GlobalOptions;

const RUNTIME_API_VARIABLE: &str = "AWS_LAMBDA_RUNTIME_API";
/// The environment variables that Lambda sets and the runtime client requires.
const REQUIRED_VARIABLES: [&str; 4] = [
    RUNTIME_API_VARIABLE,
    "AWS_LAMBDA_FUNCTION_NAME",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
    "AWS_LAMBDA_FUNCTION_VERSION",
];

/// Returns the process's arguments. Lambda starts `bootstrap` without any, so inside Lambda the default is `lambda`.
pub fn read_process_arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.len() == 1 && std::env::var_os(RUNTIME_API_VARIABLE).is_some() {
        arguments.push("lambda".into());
    }
    arguments
}

pub async fn execute(global: &GlobalOptions) -> Result<()> {
    if let Some(name) = REQUIRED_VARIABLES.iter().find(|name| std::env::var_os(name).is_none()) {
        let message =
            format!("{name} is not set: this command runs inside AWS Lambda; elsewhere use `sqlstamp worker`");
        return Err(ValidationError(message).into());
    }
    Ok(LambdaFunction::new(&global.load_settings()?)?.serve().await?)
}
