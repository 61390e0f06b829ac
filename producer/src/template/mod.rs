//! Templates: text with time macros and parameters, parsed once per task and rendered for each run.
//!
//! [`placeholder`] finds the placeholders, [`sql`] or [`plain`] determines the lexical context of each, [`clock`]
//! replaces the database's clock functions, and [`render`] escapes each value for its context.

mod clock;
mod dates;
mod dolphin;
mod dynamic_sql;
mod error;
mod literal;
mod macro_definition;
mod macros;
mod options;
mod param;
mod param_type;
mod param_value;
mod parser;
mod placeholder;
mod plain;
mod render;
mod segment;
mod sql;
mod sql_text;

use std::collections::BTreeSet;
use std::ops::Range;

pub use clock::ClockMode;
pub use error::{Diagnostic, TemplateError};
pub use macro_definition::MacroDefinition;
pub use macros::Macros;
use options::ParseOptions;
pub use options::Syntax;
pub use param::{Param, Params, TemporalType};
pub(crate) use param::{has_template_syntax, is_param_name};
pub use param_type::{ParamType, ScalarType};
pub use param_value::{ParamValue, Scalar};
use parser::ParsedTemplate;
pub use render::RenderContext;
use segment::{Segment, Source, TimeReference};

#[derive(Debug, Clone)]
pub struct Template {
    parsed: ParsedTemplate,
    parameters: BTreeSet<String>,
    /// The parameters that `!{name}` inserts as code.
    raw_parameters: BTreeSet<String>,
    uses_window: bool,
    uses_watermark: bool,
}

impl Template {
    pub fn parse(text: &str, syntax: Syntax, clock_mode: ClockMode, macros: &Macros) -> Result<Self, TemplateError> {
        let options = ParseOptions { syntax, clock_mode, macros: macros.clone(), is_param_default: false };
        let parsed = ParsedTemplate::parse(text, options)?;
        let (mut parameters, mut uses_window, mut uses_watermark) = (BTreeSet::new(), false, false);
        let mut raw_parameters = BTreeSet::new();
        segment::visit_sources(&parsed.segments, &mut |source| match source {
            Source::Param(name) => drop(parameters.insert(name.clone())),
            Source::RawParam(name) => drop(raw_parameters.insert(name.clone())),
            Source::Instant(TimeReference::WindowStart) => uses_window = true,
            Source::Watermark => uses_watermark = true,
            Source::FormattedTime(_) | Source::Instant(_) => {}
        });
        parameters.extend(raw_parameters.iter().cloned());
        Ok(Self { parsed, parameters, raw_parameters, uses_window, uses_watermark })
    }

    pub fn render(&self, context: &RenderContext) -> Result<String, TemplateError> {
        render::render_template(&self.parsed, context)
    }

    /// The byte ranges of the template that rendering replaces, in order.
    pub fn replaced_spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.parsed.segments.iter().filter(|segment| !matches!(segment, Segment::Text(_))).map(Segment::span)
    }

    /// The names of the parameters that a run must provide.
    pub fn parameters(&self) -> &BTreeSet<String> {
        &self.parameters
    }

    /// Whether the text itself needs [`RenderContext::window_start`]. A parameter's default may also need it.
    pub fn uses_window(&self) -> bool {
        self.uses_window
    }

    /// Whether the SQL, including the code that `params` add to it, reads the date from the clock in the time zone that
    /// its session starts with.
    pub fn reads_session_date(&self, params: &Params) -> bool {
        let mut date_usage = self.parsed.date_usage;
        for item in
            self.raw_parameters.iter().filter_map(|name| params.get(name)).flat_map(|param| param.value().items())
        {
            let options = ParseOptions { is_param_default: true, ..self.parsed.options.clone() };
            date_usage
                .merge(ParsedTemplate::parse(item.as_str(), options).map(|code| code.date_usage).unwrap_or_default());
        }
        date_usage.reads_session_date()
    }

    pub fn uses_watermark(&self) -> bool {
        self.uses_watermark
    }
}
