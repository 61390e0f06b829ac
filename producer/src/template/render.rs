//! Renders a parsed template with the values of one run.

use std::borrow::Cow;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use shared::error::format_suggestion;
use shared::sql::{Dialect, Lexer, Quoting, Token, TokenKind};

use super::clock;
use super::error::{Diagnostics, TemplateError};
use super::literal::{QuotedBuilder, write_literal};
use super::options::{ParseOptions, Syntax};
use super::param::{Param, Params, TemporalType, has_template_syntax};
use super::param_value::{ParamValue, Scalar};
use super::parser::ParsedTemplate;
use super::plain::{UrlValue, check_path_segments, escape_value};
use super::segment::{LexicalContext, QuotedSegment, Segment, Source, Substitution, TimeExpression, TimeReference};
use super::sql_text::{append_code, append_word_separator};

/// The limit on the total size of the substituted values.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// The values of one run.
#[derive(Debug, Clone, Copy)]
pub struct RenderContext<'a> {
    pub scheduled_for: Timestamp,
    pub time_zone: &'a TimeZone,
    /// The fire time before `scheduled_for`, if the task has one.
    pub window_start: Option<Timestamp>,
    pub params: &'a Params,
    pub watermark: Option<&'a Param>,
}

pub(super) fn render_template(template: &ParsedTemplate, context: &RenderContext) -> Result<String, TemplateError> {
    let mut renderer = Renderer {
        template,
        context,
        scheduled_time: context.scheduled_for.to_zoned_datetime(context.time_zone.clone()),
        diagnostics: Diagnostics::default(),
        value_bytes: 0,
        clock_word_offset: None,
        url_values: Vec::new(),
    };
    let mut output = String::with_capacity(template.text.len() + 64);
    renderer.write_segments(&template.segments, &mut output);
    if !renderer.url_values.is_empty() {
        check_path_segments(&output, &renderer.url_values, &mut renderer.diagnostics);
    }
    if let (Some(offset), Syntax::Sql(dialect)) = (renderer.clock_word_offset, template.options.syntax)
        && let Err(error) = clock::check_clock_words(&output, dialect, template.options.clock_mode)
    {
        renderer.diagnostics.add(offset, error);
    }
    renderer.diagnostics.into_result(&template.text).map(|()| output)
}

struct Renderer<'a> {
    template: &'a ParsedTemplate,
    context: &'a RenderContext<'a>,
    /// `context.scheduled_for` in the task's time zone.
    scheduled_time: ZonedDateTime,
    diagnostics: Diagnostics,
    /// The total size of the values substituted so far.
    value_bytes: usize,
    /// The template offset of the first substitution whose value is a word such as `now` or `today`.
    clock_word_offset: Option<usize>,
    url_values: Vec<UrlValue>,
}

impl<'a> Renderer<'a> {
    fn write_segments(&mut self, segments: &[Segment], output: &mut String) {
        for segment in segments {
            if self.diagnostics.is_full() || self.value_bytes > MAX_VALUE_BYTES {
                return;
            }
            let result = match (segment, self.template.options.syntax) {
                (Segment::Substitution(substitution), Syntax::Sql(dialect)) => {
                    self.write_sql_substitution(substitution, dialect, output)
                }
                (Segment::Substitution(substitution), syntax) => {
                    self.write_plain_substitution(substitution, syntax, output)
                }
                (Segment::Quoted(quoted), Syntax::Sql(dialect)) => self.write_quoted(quoted, dialect, output),
                (Segment::Clock(edit), _) => edit.replacement.write(self.context.scheduled_for, output),
                (Segment::Text(_) | Segment::Quoted(_), _) => {
                    output.push_str(&self.template.text[segment.span()]);
                    Ok(())
                }
            };
            if let Err(error) = result {
                self.diagnostics.add(segment.span().start, error);
            }
        }
    }

    fn write_plain_substitution(
        &mut self,
        substitution: &Substitution,
        syntax: Syntax,
        output: &mut String,
    ) -> Result<(), String> {
        let start = output.len();
        let value = self.evaluate(substitution)?;
        let is_raw = match &substitution.source {
            Source::RawParam(name) => syntax != Syntax::Url || self.get_param(name)?.is_from_definition(),
            _ => false,
        };
        output.push_str(&escape_value(&value, substitution, if is_raw { Syntax::Text } else { syntax }));
        if syntax == Syntax::Url && substitution.source.is_untrusted() {
            self.url_values
                .push(UrlValue { template_offset: substitution.span.start, output_span: start..output.len() });
        }
        Ok(())
    }

    /// Writes a substitution that is in SQL code, outside any quotes.
    fn write_sql_substitution(
        &mut self,
        substitution: &Substitution,
        dialect: Dialect,
        output: &mut String,
    ) -> Result<(), String> {
        let Substitution { span, source, context } = substitution;
        match source {
            _ if context.forces_string => {}
            Source::Instant(reference) => return self.write_instant(*reference, dialect, output),
            Source::Watermark if self.try_write_typed_watermark(*context, dialect, output)? => return Ok(()),
            _ => {}
        }
        let value = self.evaluate(substitution)?;
        if source.is_untrusted() || context.forces_string {
            return write_literal(&value, *context, dialect, &self.template.text[span.end..], output);
        }
        let code = value.join_items();
        match source {
            Source::RawParam(name) if !self.get_param(name)?.is_from_definition() => {
                clock::check_raw_value(&code, dialect, self.template.options.clock_mode)?;
            }
            Source::FormattedTime(_) => validate_unquoted_time(&code, output, dialect)?,
            _ => {}
        }
        append_code(&code, output);
        Ok(())
    }

    /// Writes the watermark if it is a time that `dialect` cannot read from a plain string. Returns whether it did.
    fn try_write_typed_watermark(
        &self,
        context: LexicalContext,
        dialect: Dialect,
        output: &mut String,
    ) -> Result<bool, String> {
        let Some(watermark) = self.context.watermark else { return Ok(false) };
        let syntax = &dialect.spec().literals;
        match watermark.temporal_type() {
            Some(TemporalType::Instant(instant)) if !syntax.reads_offset_strings_as_instants => {
                clock::write_timestamp(instant, dialect, output)?;
            }
            Some(TemporalType::LocalDateTime) if syntax.needs_typed_datetime_literals => {
                let has_time_of_day = watermark.value().items()[0].as_str().contains(':');
                append_word_separator(output);
                output.push_str(if has_time_of_day { "TIMESTAMP " } else { "DATE " });
                write_literal(watermark.value(), context, dialect, "", output)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Writes an instant as a typed SQL expression.
    fn write_instant(&self, reference: TimeReference, dialect: Dialect, output: &mut String) -> Result<(), String> {
        if matches!(reference, TimeReference::Live) {
            clock::write_live_timestamp(dialect, output);
            return Ok(());
        }
        clock::write_timestamp(self.resolve_instant(reference)?, dialect, output)
    }

    fn write_quoted(&mut self, quoted: &QuotedSegment, dialect: Dialect, output: &mut String) -> Result<(), String> {
        // A string that contains only a placeholder may be replaced as a whole, by an expression or a list of strings.
        if let [Segment::Substitution(substitution)] = quoted.segments.as_slice()
            && matches!(quoted.quoting, Some(Quoting::Quotes { .. }))
            && quoted.is_standalone
            && !substitution.context.is_dynamic_sql
        {
            let reads_offset_strings = dialect.spec().literals.reads_offset_strings_as_instants;
            match &substitution.source {
                Source::Instant(reference) if !reads_offset_strings || matches!(reference, TimeReference::Live) => {
                    return self.write_instant(*reference, dialect, output);
                }
                Source::Watermark if self.try_write_typed_watermark(substitution.context, dialect, output)? => {
                    return Ok(());
                }
                Source::Param(name) if matches!(self.get_param(name).map(Param::value), Ok(ParamValue::List(_))) => {
                    let context = LexicalContext { forces_string: true, ..substitution.context };
                    return write_literal(&*self.evaluate(substitution)?, context, dialect, "", output);
                }
                _ => {}
            }
        }
        let template = self.template;
        let mut builder = QuotedBuilder::from_segment(&template.text, quoted, dialect);
        for segment in &quoted.segments {
            match segment {
                Segment::Substitution(substitution) if substitution.context.is_quoted => {
                    if let Err(error) = self.push_quoted_substitution(substitution, &mut builder) {
                        self.diagnostics.add(substitution.span.start, error);
                    }
                }
                other => self.write_segments(std::slice::from_ref(other), builder.content_mut()),
            }
            if self.value_bytes > MAX_VALUE_BYTES {
                break;
            }
        }
        builder.finish(output);
        Ok(())
    }

    fn push_quoted_substitution(
        &mut self,
        substitution: &Substitution,
        builder: &mut QuotedBuilder,
    ) -> Result<(), String> {
        match (&substitution.source, &*self.evaluate(substitution)?) {
            (Source::RawParam(_), value) => builder.content_mut().push_str(&value.join_items()),
            (source, ParamValue::Single(scalar)) => {
                builder.push_value(scalar.as_str(), substitution.context, source.is_untrusted())?;
            }
            (_, ParamValue::List(_)) => return Err("a list cannot be part of a string or a name".into()),
        }
        Ok(())
    }

    /// Returns the unescaped value of `substitution`, and counts it against [`MAX_VALUE_BYTES`].
    fn evaluate(&mut self, substitution: &Substitution) -> Result<Cow<'a, ParamValue>, String> {
        let value = match &substitution.source {
            Source::FormattedTime(expression) => {
                let text = match expression {
                    TimeExpression::Macro { definition, offset } => definition.render(&self.scheduled_time, *offset)?,
                    TimeExpression::Dolphin(expression) => expression.render(&self.scheduled_time)?,
                };
                Cow::Owned(ParamValue::Single(Scalar::from_text(text)))
            }
            Source::Instant(reference) => {
                let instant = self.resolve_instant(*reference)?;
                let text = instant.display_with_offset(self.context.time_zone.to_offset(instant)).to_string();
                Cow::Owned(ParamValue::Single(Scalar::Text(text)))
            }
            Source::Watermark => {
                let error = "`{@watermark}` has a value only in a sync task with a watermark";
                Cow::Borrowed(self.context.watermark.ok_or(error)?.value())
            }
            Source::Param(name) | Source::RawParam(name) => self.evaluate_param(name, substitution)?,
        };
        if value.items().iter().any(|item| clock::is_clock_word(item.as_str())) {
            self.clock_word_offset.get_or_insert(substitution.span.start);
        }
        self.value_bytes += value.items().iter().map(|item| item.as_str().len() + 1).sum::<usize>();
        if self.value_bytes > MAX_VALUE_BYTES {
            return Err(format!("the values add up to more than the limit of {} MiB", MAX_VALUE_BYTES >> 20));
        }
        Ok(value)
    }

    fn resolve_instant(&self, reference: TimeReference) -> Result<Timestamp, String> {
        match reference {
            TimeReference::Scheduled => Ok(self.context.scheduled_for),
            TimeReference::WindowStart => self.context.window_start.ok_or_else(|| {
                "`{@window_start}` is the previous fire time, and there is none: it needs a task with a `cron`".into()
            }),
            TimeReference::Live => {
                Err("`{@live_now}` is evaluated by the database, so it is allowed only in SQL, outside strings".into())
            }
        }
    }

    fn get_param(&self, name: &str) -> Result<&'a Param, String> {
        let params = self.context.params;
        params.get(name).ok_or_else(|| {
            let hint = format_suggestion(name, params.keys().map(String::as_str));
            format!("the parameter `{name}` has no value{hint}")
        })
    }

    /// Returns a parameter's value. A default from the task's definition is itself rendered as a template.
    fn evaluate_param(&self, name: &str, substitution: &Substitution) -> Result<Cow<'a, ParamValue>, String> {
        let param = self.get_param(name)?;
        let is_raw = matches!(substitution.source, Source::RawParam(_));
        if !param.is_from_definition() {
            let items = param.value().items();
            if is_raw && (items.is_empty() || !items.iter().all(Scalar::is_identifier_or_number)) {
                return Err(format!(
                    "`!{{{name}}}` accepts only names and numbers, unless the value is in the task's definition; \
                     `${{{name}}}` accepts any value"
                ));
            }
            return Ok(Cow::Borrowed(param.value()));
        }
        let syntax =
            if is_raw && !substitution.context.is_quoted { self.template.options.syntax } else { Syntax::Text };
        let render_default = |scalar: &Scalar| match scalar {
            Scalar::Text(text) if syntax != Syntax::Text || has_template_syntax(text) => {
                let options = ParseOptions { syntax, is_param_default: true, ..self.template.options.clone() };
                ParsedTemplate::parse(text, options)
                    .and_then(|default| render_template(&default, &RenderContext { watermark: None, ..*self.context }))
                    .map(Scalar::Text)
                    .map_err(|error| format!("in the default of `{name}`: {}", error.diagnostics[0].message))
            }
            other => Ok(other.clone()),
        };
        let rendered = match param.value() {
            ParamValue::Single(scalar) => ParamValue::Single(render_default(scalar)?),
            ParamValue::List(items) => ParamValue::List(items.iter().map(render_default).collect::<Result<_, _>>()?),
        };
        let coerced = param.coerce_rendered_value(rendered);
        coerced.map(Cow::Owned).map_err(|error| format!("in the default of `{name}`: {error}"))
    }
}

/// Checks a formatted `time` that is appended to `preceding_sql` without quotes.
fn validate_unquoted_time(time: &str, preceding_sql: &str, dialect: Dialect) -> Result<(), String> {
    // Later values are escaped for their context in the template, which an open quote or comment would change.
    let changes_context = |token: Token| !token.is_terminated || token.kind == TokenKind::Comment;
    if Lexer::new(time, dialect).any(changes_context) {
        return Err(format!("this time is formatted as `{time}`, which opens a quote or a comment"));
    }
    let is_text_setting = || {
        let last_line = preceding_sql.rsplit(['\n', ';']).next().unwrap_or_default();
        dialect.spec().literals.set_value_is_text && Lexer::new(last_line, dialect).any(|token| token.is("set"))
    };
    let is_compared = || preceding_sql.trim_end().ends_with(['=', '<', '>']) && !is_text_setting();
    if time.parse::<Date>().is_ok() && time.contains('-') && is_compared() {
        return Err(format!("without quotes around it, `{time}` is a subtraction"));
    }
    Ok(())
}
