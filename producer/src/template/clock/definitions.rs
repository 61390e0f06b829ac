//! Finds definitions that the server stores and evaluates later, such as views, whose clock functions must stay live.

use std::ops::Range;

use shared::sql::Token;

use super::token_stream::TokenStream;

/// Objects whose definitions may contain semicolons, and so extend to the end of the statement.
const ROUTINE_KEYWORDS: [&str; 7] = ["function", "procedure", "trigger", "event", "package", "type", "rule"];
const OTHER_OBJECT_KEYWORDS: [&str; 7] = ["view", "index", "domain", "policy", "dictionary", "schema", "as"];
/// How many tokens after CREATE or ALTER are searched for the object's keyword.
const MAX_HEADER_TOKENS: usize = 32;

/// The byte ranges of stored definitions, in order.
#[derive(Default)]
pub(in crate::template) struct DefinitionSpans(Vec<Range<usize>>);

impl DefinitionSpans {
    /// A procedural block is one statement, and may contain several definitions among code that runs immediately.
    pub(super) fn from_statement(tokens: &TokenStream) -> Self {
        let (mut spans, mut start) = (Vec::new(), 0);
        while start < tokens.len() {
            if !is_definition_start(tokens, start) {
                start += 1;
                continue;
            }
            let is_object_keyword = |token: Token| {
                token.is_any(&["table", ";"]) || token.is_any(&ROUTINE_KEYWORDS) || token.is_any(&OTHER_OBJECT_KEYWORDS)
            };
            let keyword_index = (start..start + MAX_HEADER_TOKENS).find(|index| is_object_keyword(tokens.get(*index)));
            let keyword = keyword_index.map(|index| tokens.get(index));
            let end = match keyword {
                Some(keyword) if keyword.is_any(&ROUTINE_KEYWORDS) => tokens.len(),
                _ => (start..tokens.len()).find(|index| tokens.get(*index).is(";")).unwrap_or(tokens.len()),
            };
            if keyword.is_some_and(|keyword| keyword.is("table")) {
                collect_table_definitions(tokens, start..end, &mut spans);
            } else if !keyword_index.is_some_and(|index| is_temporary(tokens, start..index)) {
                spans.push(tokens.to_byte_span(start..end));
            }
            start = end;
        }
        Self(spans)
    }

    /// Appends the spans of a later statement.
    pub(super) fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(in crate::template) fn contains(&self, offset: usize) -> bool {
        self.0.get(self.0.partition_point(|span| span.end <= offset)).is_some_and(|span| span.contains(&offset))
    }
}

fn is_definition_start(tokens: &TokenStream, index: usize) -> bool {
    let token = tokens.get(index);
    let is_verb =
        token.is_any(&["create", "alter"]) || (index == 0 && token.is_any(tokens.spec.extra_definition_verbs));
    is_verb && !tokens.get_before(index, 1).is_any(&[".", "as", "@"])
}

/// Whether the object is dropped when the session is reset. `header` is the tokens before the object's keyword.
fn is_temporary(tokens: &TokenStream, header: Range<usize>) -> bool {
    let contains_any = |words: &[&str]| header.clone().any(|index| tokens.get(index).is_any(words));
    (contains_any(&["temp", "temporary"]) && !contains_any(&["global"]))
        || tokens.spec.temporary_schema.is_some_and(|schema| tokens.matches_at(header.end + 1, &[schema, "."]))
}

/// Appends the stored parts of a CREATE or ALTER TABLE `statement`: its columns and constraints. Its query, its
/// partition bounds and its changes to rows are evaluated immediately.
fn collect_table_definitions(tokens: &TokenStream, statement: Range<usize>, spans: &mut Vec<Range<usize>>) {
    let is_alter = tokens.get(statement.start).is("alter");
    let (mut definition_start, mut index, mut is_in_stored_clause) = (Some(statement.start), statement.start, false);
    while index < statement.end {
        let (token, next) = (tokens.get(index), tokens.get(index + 1));
        is_in_stored_clause |=
            tokens.spec.has_alter_table_mutations && token.is("modify") && next.is_any(&["ttl", "query"]);
        let starts_query = token.is("select")
            || (token.is("as") && !tokens.get_before(index, 1).is("always"))
            || (token.is("(") && next.is_any(&["select", "with"]));
        let starts_immediate_clause = (token.is("for") && next.is("values"))
            || (!is_alter && starts_query)
            || (is_alter && !is_in_stored_clause && token.is_any(tokens.spec.immediate_alter_keywords));
        if starts_immediate_clause {
            spans.extend(definition_start.take().map(|start| tokens.to_byte_span(start..index)));
        } else if is_alter && token.is_any(&["add", "alter", "modify", "default"]) {
            definition_start.get_or_insert(index);
        }
        index = tokens.find_next_sibling(index);
    }
    spans.extend(definition_start.map(|start| tokens.to_byte_span(start..statement.end)));
}
