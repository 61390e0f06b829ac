//! The case files, diagnostics, limits and the metadata of a parsed template.

use shared::sql::Dialect;
use sqlstamp_producer::template::{ClockMode, Macros, Syntax, Template};

use super::fixture::{Fixture, parse_cases};

#[test]
fn templates_render_as_in_the_case_files() {
    let files = [
        include_str!("../cases/macros.jsonl"),
        include_str!("../cases/dolphin.jsonl"),
        include_str!("../cases/text.jsonl"),
    ];
    for case in files.into_iter().flat_map(parse_cases) {
        let rendered = Fixture::from_case(&case).try_render(case["template"].as_str().unwrap());
        assert_eq!(rendered.as_deref().ok(), case["expect"].as_str(), "{case}");
    }
}

#[test]
fn every_error_is_listed_with_its_line_and_column() {
    let fixture = Fixture::for_dialect(Dialect::Postgres);
    let find_locations = |text| {
        fixture
            .try_render(text)
            .unwrap_err()
            .diagnostics
            .iter()
            .map(|diagnostic| (diagnostic.line, diagnostic.column))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        find_locations("select '茶', {@dat},\r\n  '$[YYYY]';\nupdate t set a = now()"),
        [(1, 13), (2, 4), (3, 18)]
    );
    assert_eq!(find_locations("select ${a},\n'${b}'"), [(1, 8), (2, 2)]);
    fixture.assert_rejects("select {@dat}", "line 1, column 8: unknown macro `{@dat}`; did you mean `date`?");
    fixture.assert_rejects("select '${env:PASSWORD}'", "connection settings only");
}

#[test]
fn a_template_reports_the_inputs_that_it_uses() {
    let parse =
        |text| Template::parse(text, Syntax::Sql(Dialect::Postgres), ClockMode::Unset, &Macros::default()).unwrap();
    let with_inputs = parse("do $$ begin perform '${b}', !{a}, ${b}, {@window_start}, {@watermark}; end $$");
    assert_eq!(Vec::from_iter(with_inputs.parameters()), ["a", "b"]);
    assert!(with_inputs.uses_window() && with_inputs.uses_watermark());
    let without_inputs = parse("select ${system.biz.date} -- ${a} {@window_start} {@watermark}");
    assert!(
        without_inputs.parameters().is_empty() && !without_inputs.uses_window() && !without_inputs.uses_watermark()
    );
}

#[test]
fn size_and_nesting_have_limits() {
    let fixture = Fixture::for_dialect(Dialect::Postgres).with_argument(&"x".repeat(1 << 20));
    fixture.assert_rejects(&" ".repeat((16 << 20) + 1), "larger than the limit of 16 MiB");
    fixture.assert_rejects(&"select $$ ${x} $$;".repeat(65), "the limit of 64 MiB");
    let nested = (0..20).fold("now()".to_owned(), |inner, depth| format!("do $t{depth}$ {inner} $t{depth}$"));
    fixture.assert_rejects(&nested, "nested deeper than the limit of 16");
    assert_eq!(fixture.try_render(&"{@nope}".repeat(1000)).unwrap_err().diagnostics.len(), 100);
}

#[test]
fn random_text_never_panics_and_is_unchanged_without_placeholders() {
    let fragments: Vec<&str> =
        "' \" ` $$ $a$ $ ${x} !{x} \"'\" {@date} {@now} $[ yyyy ] [ ( ) , ; -- /* */ /*! \\ \n 茶 q' E' now() \
        'now' age( date( strftime( :: date cast as select insert update set = values create table alter do execute \
        current_date @@timestamp delimiter pg_catalog. timestamp 1 { }"
            .split(' ')
            .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for iteration in 0..30_000 {
        let mut text = String::new();
        for _ in 0..rng.usize(..12) {
            text += rng.choice(&fragments).unwrap();
            text += if rng.bool() { " " } else { "" };
        }
        let mut fixture = Fixture::for_dialect(Dialect::ALL[iteration % Dialect::ALL.len()])
            .with_argument(["a", "-1", "'\\$$"][iteration % 7 % 3]);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(fixture.try_render(&text))));
        assert!(result.is_ok(), "{:?}: {text}", fixture.syntax);
        fixture.clock_mode = ClockMode::Live;
        if !text.contains(['{', '[']) {
            fixture.assert_renders(&text, &text);
        }
    }
}

#[test]
fn common_mistakes_in_a_date_pattern_are_rejected() {
    let fixture = Fixture::for_dialect(Dialect::Mysql);
    assert_eq!(fixture.render("'$[yyyy-MM-dd - 1]'"), fixture.render("'$[yyyy-MM-dd-1]'"));
    fixture.assert_renders("select a regexp '^$[a-z0-9]'", "select a regexp '^$[a-z0-9]'");
    for (text, expected_error) in [
        ("'$[yyyy-mm-dd]'", "`MM`"),
        ("'$[yyyy-MM-DD]'", "`dd`"),
        ("'$[yyyyMMddHHMMss]'", "`mm`"),
        ("'$[HH:mm:SS]'", "`ss`"),
        ("where day >= $[yyyy-MM-dd-1]", "is a subtraction"),
    ] {
        fixture.assert_rejects(text, expected_error);
    }
}
