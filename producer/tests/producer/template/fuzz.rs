//! Fuzz tests of template parsing and escaping.

use shared::sql::{Dialect, Lexer};
use sqlstamp_producer::template::{ClockMode, Syntax};

use super::fixture::{Fixture, parse_cases};

#[test]
fn any_template_is_rejected_with_a_location_or_keeps_values_out_of_the_code() {
    let files = [
        include_str!("../cases/clock.jsonl"),
        include_str!("../cases/dolphin.jsonl"),
        include_str!("../cases/macros.jsonl"),
        include_str!("../cases/text.jsonl"),
    ];
    // The limit keeps a large file from dominating the samples.
    let templates = files.into_iter().flat_map(|file| parse_cases(file).take(60));
    let samples: Vec<String> = templates.map(|case| case["template"].as_str().unwrap().to_owned()).collect();
    let fragments: Vec<_> =
        "${x} '${x}' \"${x}\" $$${x}$$ !{x} ${ {@ {@now} } $[ ] ' \" ` \\ $$ -- /* */ ( ) ; , \n 日 \
        + - /0 *99999999999 99999999999999999999 now() 'now' do\t q'["
            .split(' ')
            .collect();
    testkit::fuzz(&samples, &fragments, |bytes, rng| {
        let text = String::from_utf8_lossy(bytes);
        let dialect = Dialect::ALL[rng.usize(..Dialect::ALL.len())];
        let clock_mode = [ClockMode::Unset, ClockMode::Pinned, ClockMode::Live][rng.usize(..3)];
        let non_sql_syntax = [Syntax::Url, Syntax::Json, Syntax::Text][rng.usize(..3)];
        for syntax in [Syntax::Sql(dialect), non_sql_syntax] {
            let values = ["' canary ", "\\' canary ", "\" canary ", "` canary ", "$$ canary ", "]' canary "];
            let fixture =
                Fixture { clock_mode, ..Fixture::new(syntax) }.with_argument(values[rng.usize(..values.len())]);
            match fixture.try_render(&text) {
                Ok(sql) if syntax != non_sql_syntax => {
                    assert!(!Lexer::new(&sql, dialect).any(|token| token.is("canary")), "{dialect}: {sql}");
                }
                Ok(_) => {}
                Err(error) => {
                    let lines = 1..=text.split('\n').count();
                    assert!(!error.diagnostics.is_empty());
                    assert!(error.diagnostics.iter().all(|diagnostic| lines.contains(&diagnostic.line)), "{error}");
                }
            }
        }
    });
}
