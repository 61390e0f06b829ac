//! Fuzz tests of the SQL splitter and the message decoder.

use sqlstamp_shared::protocol::identity::MessageIdentity;
use sqlstamp_shared::protocol::message::Message;
use sqlstamp_shared::sql::{Dialect, Lexer, Script};

#[test]
fn lexing_is_lossless_and_splitting_drops_no_code() {
    let samples = [
        "begin; insert into a.\"b\" values ('it''s', E'\\'', $t$ ; $t$); -- 日报\nupdate `t` set x = 1; commit",
        "delimiter $$\ncreate procedure p() begin if 1 then select 1; end if; end$$\ndelimiter ;\ncall p(); # done",
        "create trigger t after insert on a begin delete from [b]; end; /* a /* b */ */ vacuum",
        "declare x number; begin x := q'[;]'; end;\n/\nmerge into t using s on (1 = 1)",
        "set role r; with a as (delete from t returning *) select /*!50001 1e5, */ 0x1f from a; truncate table t, u",
    ];
    let fragments: Vec<_> =
        "' \" ` \\ ; $ $$ $é$ -- /* */ /*! # [ ( ) . \n \r \n/\n q'é nq' 日 begin end delimiter\t".split(' ').collect();
    testkit::fuzz(&samples, &fragments, |bytes, _| {
        let sql = String::from_utf8_lossy(bytes);
        for dialect in Dialect::ALL {
            let tokens: Vec<_> = Lexer::new(&sql, dialect).collect();
            assert!(tokens.iter().all(|token| !token.text.is_empty()));
            assert_eq!(tokens.iter().map(|token| token.text).collect::<String>(), sql);

            let script = Script::new(&sql, dialect);
            let (mut gaps, mut end) = (Vec::new(), 0);
            for (statement, _) in &script.statements {
                gaps.push(&sql[end..statement.start]);
                end = statement.start + statement.text.len();
                assert_eq!(&sql[statement.start..end], statement.text);
                statement.find_written_tables();
            }
            gaps.push(&sql[end..]);
            script.guarantee();
            if dialect != Dialect::Mysql || !sql.to_lowercase().contains("delimiter") {
                let mut gap_tokens = gaps.iter().flat_map(|text| Lexer::new(text, dialect));
                assert!(gap_tokens.all(|token| !token.is_code() || token.is_any(&[";", "/"])), "{dialect}");
            }
        }
    });
}

#[test]
fn any_body_is_rejected_with_an_error_or_round_trips() {
    let samples = [
        r#"{"id":"a","task":"日报","datasource":"d","sql":"select 1","timeout":"1h30m","params":{"x":[1,"y"]}}"#,
        r#"{"v":2,"requires":["checks"],"id":"a","task":"t","datasource":"d","sql":"x"}"#,
        r#"{"v":1,"id":"a","task":"t","datasource":"d","sql":"x","retry":{"attempts":3,"initial":"2s","max":"10m"}}"#,
        r#"{"id":"a","task":"t","datasource":"d","sql":"x","scheduled_for":"2020-08-31T09:05:00Z"}"#,
        r#"{"id":"a","task":"t","datasource":"d","kind":"http","http":{"method":"POST","path":"/a?b=c"}}"#,
        r#"{"id":"a","task":"t","datasource":"d","kind":"kafka","kafka":{"topic":"t","value":"v"}}"#,
        r#"{"id":"a","task":"t","datasource":"d","kind":"sync","sql":"x","into":{"datasource":"e","table":"t"}}"#,
    ];
    let fragments: Vec<_> =
        r#"" \ \u0000 \ud800 { } [ , : null - 0 9 .5 99999999999999999999 d ms 日 %2e"#.split(' ').collect();
    testkit::fuzz(&samples, &fragments, |body, _| match Message::decode(body) {
        Ok(message) => {
            let decoded = Message::decode(&message.encode()).unwrap();
            assert_eq!(
                (&decoded.id, decoded.format_payload(), decoded.timeout),
                (&message.id, message.format_payload(), message.timeout)
            );
            assert_eq!(MessageIdentity::from_body(body).id(), Some(&*message.id));
            message.retry.compute_delay(message.retry.max_attempts - 1, 1.0);
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    });
}
