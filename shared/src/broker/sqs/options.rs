//! The parameters of an `sqs://` URL. Credentials and other settings come from the standard AWS environment.

use std::time::Duration;

use crate::config::ConfigDuration;
use crate::error::{ValidationError, format_suggestion};

const URL_PARAMETERS: [&str; 3] = ["region", "endpoint", "visibility"];
const DEFAULT_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct SqsOptions {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// How long the messages of a crashed consumer stay invisible. A running consumer renews the timeout.
    pub visibility_timeout: Duration,
}

impl SqsOptions {
    pub fn parse(url: &str) -> Result<Self, ValidationError> {
        let (base_url, query) = url.split_once('?').unwrap_or((url, ""));
        if !base_url.trim_end_matches('/').eq_ignore_ascii_case("sqs:") {
            return Err(ValidationError::new(
                "write sqs:// or sqs://?region=NAME; credentials come from AWS's environment",
            ));
        }
        let mut options = Self { region: None, endpoint: None, visibility_timeout: DEFAULT_VISIBILITY_TIMEOUT };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "region" => options.region = Some(value.into()),
                "endpoint" => options.endpoint = Some(value.into()),
                "visibility" => match value.parse::<ConfigDuration>()?.0 {
                    timeout if (2..=3600).contains(&timeout.as_secs()) => options.visibility_timeout = timeout,
                    _ => return Err(ValidationError(format!("`visibility` must be from 2s to 1h, but is `{value}`"))),
                },
                _ => {
                    let suggestion = format_suggestion(&name, URL_PARAMETERS);
                    return Err(ValidationError(format!("unknown parameter `{name}`{suggestion}")));
                }
            }
        }
        Ok(options)
    }
}
