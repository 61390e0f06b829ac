//! A coloured status label.

use askama::Template;
use askama::filters::HtmlSafe;
use producer::model::{Run, RunState};

#[derive(Template, Clone, Copy)]
#[template(ext = "html", source = r#"<span class="badge {{ css_class }}">{{ text }}</span>"#)]
pub struct Badge {
    pub text: &'static str,
    /// Selects the colour: the name of a run state, `stale` or `idle`.
    pub css_class: &'static str,
}

impl HtmlSafe for Badge {}

impl Badge {
    pub const STALE: Self = Self { text: "stale", css_class: "stale" };

    /// Creates the badge of the state of `run`, or `STALE`.
    pub fn from_run(run: &Run) -> Self {
        if run.is_stale() { Self::STALE } else { run.state.into() }
    }

    /// Creates a badge with the colour of `state`.
    pub fn new(text: &'static str, state: RunState) -> Self {
        Self { text, css_class: state.as_str() }
    }

    /// Creates a grey badge.
    pub fn new_neutral(text: &'static str) -> Self {
        Self { text, css_class: "idle" }
    }
}

impl From<RunState> for Badge {
    fn from(state: RunState) -> Self {
        Self::new(state.as_str(), state)
    }
}
