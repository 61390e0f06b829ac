//! The syntax tree of a parsed template. All spans are byte ranges of the template's text.

use std::ops::Range;
use std::sync::Arc;

use shared::sql::Quoting;

use super::clock::ClockEdit;
use super::dolphin;
use super::macro_definition::MacroDefinition;

#[derive(Debug, Clone)]
pub(super) enum Segment {
    /// Text that is copied unchanged.
    Text(Range<usize>),
    Substitution(Substitution),
    Clock(ClockEdit),
    Quoted(Box<QuotedSegment>),
}

impl Segment {
    pub(super) fn span(&self) -> Range<usize> {
        match self {
            Self::Text(span) | Self::Substitution(Substitution { span, .. }) | Self::Clock(ClockEdit { span, .. }) => {
                span.clone()
            }
            Self::Quoted(quoted) => quoted.span.clone(),
        }
    }
}

/// A placeholder that rendering replaces by a value.
#[derive(Debug, Clone)]
pub(super) struct Substitution {
    pub span: Range<usize>,
    pub source: Source,
    pub context: LexicalContext,
}

/// Where the value of a substitution comes from.
#[derive(Debug, Clone)]
pub(super) enum Source {
    /// A time that is formatted as text and inserted without quotes.
    FormattedTime(TimeExpression),
    /// An instant, which becomes a typed expression in SQL.
    Instant(TimeReference),
    Watermark,
    /// `${name}`, which is escaped.
    Param(String),
    /// `!{name}`, which is inserted verbatim.
    RawParam(String),
}

impl Source {
    /// Whether the value is data that may not come from the template's author, and so must be escaped.
    pub(super) fn is_untrusted(&self) -> bool {
        matches!(self, Self::Param(_) | Self::Watermark)
    }
}

#[derive(Debug, Clone)]
pub(super) enum TimeExpression {
    /// `{@name+offset}`
    Macro { definition: Arc<MacroDefinition>, offset: i64 },
    /// `$[…]`
    Dolphin(dolphin::Expression),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum TimeReference {
    Scheduled,
    WindowStart,
    /// The database's clock at execution.
    Live,
}

/// The lexical context of a substitution, which determines how its value is escaped.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LexicalContext {
    /// Inside a string or a quoted identifier.
    pub is_quoted: bool,
    /// Written as `"'"${name}"'"`, so even a number becomes a string literal.
    pub forces_string: bool,
    /// After an unescaped backslash.
    pub follows_backslash: bool,
    /// Part of dynamic SQL, where no escaping is sufficient.
    pub is_dynamic_sql: bool,
    /// Inside `/*! … */`, which an older MySQL skips up to the first `*/`.
    pub is_in_executable_comment: bool,
}

/// A SQL string, quoted identifier or dollar-quoted body that contains a substitution or a clock function.
#[derive(Debug, Clone)]
pub(super) struct QuotedSegment {
    pub span: Range<usize>,
    /// The span between the delimiters.
    pub content_span: Range<usize>,
    /// `None` for a quoted identifier.
    pub quoting: Option<Quoting>,
    /// Whether there is no prefix and no adjacent string, so that another form of literal can replace this one.
    pub is_standalone: bool,
    pub segments: Vec<Segment>,
}

/// Sorts `replacements`, which must not overlap, and inserts text segments so that the result covers `span`.
pub(super) fn insert_text_segments(span: Range<usize>, mut replacements: Vec<Segment>) -> Vec<Segment> {
    replacements.sort_by_key(|replacement| (replacement.span().start, replacement.span().end));
    let (mut segments, mut position) = (Vec::with_capacity(replacements.len() * 2 + 1), span.start);
    for replacement in replacements {
        let Range { start, end } = replacement.span();
        segments.extend((position < start).then_some(Segment::Text(position..start)));
        segments.push(replacement);
        position = end;
    }
    segments.extend((position < span.end).then_some(Segment::Text(position..span.end)));
    segments
}

/// Calls `visit` with the source of every substitution, including those in quoted segments.
pub(super) fn visit_sources(segments: &[Segment], visit: &mut impl FnMut(&Source)) {
    for segment in segments {
        match segment {
            Segment::Substitution(substitution) => visit(&substitution.source),
            Segment::Quoted(quoted) => visit_sources(&quoted.segments, visit),
            Segment::Text(_) | Segment::Clock(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn text_segments_cover_the_gaps_between_replacements() {
        let replacements = [6..8, 1..3, 3..4].map(|span| {
            Segment::Substitution(Substitution { span, source: Source::Watermark, context: LexicalContext::default() })
        });
        let segments = insert_text_segments(1..9, replacements.into());
        assert_eq!(segments.iter().map(Segment::span).collect_vec(), [1..3, 3..4, 4..6, 6..8, 8..9]);
    }
}
