use sqlstamp_testkit::{Database, Session};

fn check_round_trip(database: &Database) {
    database.execute("create table t (n int, s text); insert into t values (1, '订单'), (2, null)");
    let text = |value: &str| Some(value.to_owned());
    assert_eq!(database.query_rows("select * from t order by n"), [[text("1"), text("订单")], [text("2"), None]]);
    assert_eq!(database.count_rows("t where n > 1"), 1);
    for failing in ["select * from missing", "select 1; select * from missing", "delete from t; drop table missing"] {
        let error = database.try_query_rows(failing).unwrap_err();
        assert!(error.contains("missing"), "{error}");
    }
}

#[tokio::test]
async fn sqlite_works_inside_a_runtime() {
    check_round_trip(&Database::sqlite());
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and MySQL"]
fn a_scratch_database_is_dropped_even_while_in_use() {
    for (server, list_sql) in
        [("postgres", "select datname from pg_database"), ("mariadb", "show databases"), ("mysql", "show databases")]
    {
        let url = sqlstamp_testkit::get_server_url(server);
        let database = Database::create_on(&url);
        check_round_trip(&database);
        let mut lock_holder = database.session();
        lock_holder.execute("begin; insert into t values (3, 'held')");

        let listed = vec![Some(database.name().to_owned())];
        assert!(Session::connect(&url).query_rows(list_sql).contains(&listed));
        drop(database);
        assert!(!Session::connect(&url).query_rows(list_sql).contains(&listed));
    }
}
