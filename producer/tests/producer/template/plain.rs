//! Templates for URLs, JSON and text.

use serde_json::{Value, json};
use sqlstamp_producer::template::{Param, Syntax};

use super::fixture::Fixture;

#[test]
fn a_value_cannot_change_the_structure_of_a_url() {
    let build_url_fixture = |value| Fixture::new(Syntax::Url).with_argument(value);
    build_url_fixture("a/../b?c=d&e#f 茶").assert_renders("/v1/${x}", "/v1/a%2F..%2Fb%3Fc%3Dd%26e%23f%20%E8%8C%B6");
    build_url_fixture("..")
        .assert_renders("/$[yyyy/MM]/a${x}?q=${x}&at={@now}", "/2020/09/a..?q=..&at=2020-09-01T02%3A05%3A07%2B08%3A00");
    build_url_fixture("%2e%2e").assert_renders("/v1/${x}", "/v1/%252e%252e");
    for (value, text) in
        [("..", "/a/${x}/b"), (".", "/a/${x}${x}"), (".", "/a/%2e${x}?b"), ("", "/a/${x}"), ("", "${x}/b")]
    {
        build_url_fixture(value).assert_rejects(text, "segment of the path");
    }
    build_url_fixture("2f").assert_rejects("/a%${x}", "unfinished escape");
    build_url_fixture("a/b").assert_rejects("/!{x}", "only names and numbers");
    Fixture::new(Syntax::Url).with_default("'a/{@date}'").assert_renders("/!{x}/${x}", "/a/20200901/a%2F20200901");
}

#[test]
fn a_value_is_json_outside_strings_and_escaped_text_inside_them() {
    let text = r#"{"a\"": ${x}, "b": "<${x}>", "day": {@date}, "hour": $[HH], "at": {@now}}"#;
    for (value, expected_text) in
        [(json!("\"\\\n\0茶"), "\"\\\n\0茶"), (json!(-1.5), "-1.5"), (json!([1, "a", true]), "1,a,true")]
    {
        let rendered = Fixture::new(Syntax::Json).with_param(Param::from_json(&value).unwrap()).render(text);
        let expected = json!({"a\"": value, "b": format!("<{expected_text}>"), "day": 20200901, "hour": "02", "at": "2020-09-01T02:05:07+08:00"});
        assert_eq!(serde_json::from_str::<Value>(&rendered).unwrap(), expected);
    }
    Fixture::new(Syntax::Json).with_argument("\"").assert_rejects(r#""\${x}""#, "unfinished escape");
    Fixture::new(Syntax::Json).assert_rejects("{@live_now}", "only in SQL");
}

#[test]
fn values_in_plain_text_are_not_escaped() {
    Fixture::new(Syntax::Text)
        .with_argument("it's -- {@date}")
        .assert_renders("${x} now() -- {@date}", "it's -- {@date} now() -- 20200901");
}
