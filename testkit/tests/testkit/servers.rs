use sqlstamp_testkit::{Database, Server};

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_private_server_keeps_its_port_and_data() {
    for name in ["postgres", "mariadb"] {
        let server = Server::start(name);
        let database = Database::create_on(&server.url());
        database.execute("create table t (n int); insert into t values (1)");

        server.kill();
        database.try_query_rows("select 1").unwrap_err();
        server.start_again();
        assert_eq!(database.count_rows("t"), 1);

        server.restart();
        assert_eq!(database.count_rows("t"), 1);
    }
}
