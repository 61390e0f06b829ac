//! The fixture that renders templates, and generators of test input.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use shared::sql::Dialect;
use sqlstamp_producer::template::{ClockMode, Macros, Param, Params, RenderContext, Syntax, Template, TemplateError};

/// The inputs for rendering. By default the run is scheduled for 2020-09-01 02:05:07 in Shanghai, and its window is
/// one hour long.
pub struct Fixture {
    pub syntax: Syntax,
    pub clock_mode: ClockMode,
    pub macros: Macros,
    pub scheduled_for: Timestamp,
    pub time_zone: TimeZone,
    pub params: Params,
    pub watermark: Option<Param>,
}

impl Fixture {
    pub fn new(syntax: Syntax) -> Self {
        Self {
            syntax,
            clock_mode: ClockMode::Unset,
            macros: Macros::default(),
            scheduled_for: "2020-08-31T18:05:07Z".parse().unwrap(),
            time_zone: TimeZone::get("Asia/Shanghai").unwrap(),
            params: Params::new(),
            watermark: None,
        }
    }

    pub fn for_dialect(dialect: Dialect) -> Self {
        Self::new(Syntax::Sql(dialect))
    }

    /// Creates the fixture that a line of a case file describes.
    pub fn from_case(case: &Value) -> Self {
        let mut fixture = Self::for_dialect(case["dialect"].as_str().unwrap_or("mysql").parse().unwrap());
        fixture.scheduled_for = case["at"].as_str().unwrap().parse().unwrap();
        fixture.time_zone = TimeZone::get(case["timezone"].as_str().unwrap()).unwrap();
        for (name, value) in case["params"].as_object().into_iter().flatten() {
            fixture.params.insert(name.clone(), Param::from_text(value.as_str().unwrap()));
        }
        fixture
    }

    /// Sets the parameter `x` as a command-line argument does.
    pub fn with_argument(self, raw_input: &str) -> Self {
        self.with_param(Param::from_text(raw_input))
    }

    /// Sets the parameter `x` as a task's definition does.
    pub fn with_default(self, toml: &str) -> Self {
        Self { params: toml::from_str(&format!("x = {toml}")).unwrap(), ..self }
    }

    pub fn with_param(self, param: Param) -> Self {
        Self { params: [("x".into(), param)].into(), ..self }
    }

    pub fn try_render(&self, text: &str) -> Result<String, TemplateError> {
        Template::parse(text, self.syntax, self.clock_mode, &self.macros)?.render(&RenderContext {
            scheduled_for: self.scheduled_for,
            time_zone: &self.time_zone,
            window_start: Some(self.scheduled_for - jiff::SignedDuration::from_hours(1)),
            params: &self.params,
            watermark: self.watermark.as_ref(),
        })
    }

    #[track_caller]
    pub fn render(&self, text: &str) -> String {
        self.try_render(text).unwrap_or_else(|error| panic!("{error}\nin: {text}"))
    }

    #[track_caller]
    pub fn assert_renders(&self, text: &str, expected: &str) {
        assert_eq!(self.render(text), expected);
    }

    #[track_caller]
    pub fn assert_rejects(&self, text: &str, expected_error: &str) {
        let result = self.try_render(text);
        assert!(
            result.as_ref().is_err_and(|error| error.to_string().contains(expected_error)),
            "{text} rendered as {result:?}"
        );
    }
}

/// Parses a file of JSON lines.
pub fn parse_cases(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// Generates text from fragments that have a special meaning in SQL or in templates.
pub fn generate_special_text(rng: &mut fastrand::Rng) -> String {
    let fragments = [
        "'",
        "\"",
        "`",
        "\\",
        "\\'",
        "$",
        "$$",
        "$v$",
        "$q$",
        "--",
        "-- ",
        "#",
        "/*",
        "*/",
        ";",
        "\n",
        "\r",
        "\t",
        "\u{1a}",
        "%",
        "_",
        "?",
        ":a",
        "${x}",
        "{@date}",
        "now()",
        "n",
        "0",
        "x27",
        " ",
        "茶🍵",
        "縗",
        "’",
        "' or '1'='1",
    ];
    (0..rng.usize(..6)).map(|_| *rng.choice(&fragments).unwrap()).collect()
}
