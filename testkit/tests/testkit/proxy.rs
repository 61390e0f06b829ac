use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use sqlstamp_testkit::{DEFAULT_TIMEOUT, Database, Proxy, Session};

struct Fixture {
    proxy: Proxy,
    listener: TcpListener,
}

impl Fixture {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { proxy: Proxy::start(&format!("tcp://{}", listener.local_addr().unwrap())), listener }
    }

    fn connect_client(&self) -> TcpStream {
        TcpStream::connect(self.proxy.url().strip_prefix("tcp://").unwrap()).unwrap()
    }

    /// Returns the client's socket and the server's.
    fn connect(&self) -> (TcpStream, TcpStream) {
        (self.connect_client(), self.listener.accept().unwrap().0)
    }
}

/// Reads `count` bytes, or fewer if the connection closes.
fn receive(stream: &TcpStream, count: u64) -> String {
    stream.set_read_timeout(Some(DEFAULT_TIMEOUT)).unwrap();
    std::io::read_to_string(stream.take(count)).unwrap()
}

#[test]
fn dropping_closes_open_connections_and_rejecting_closes_new_ones_too() {
    let fixture = Fixture::new();
    let (client, server) = fixture.connect();
    fixture.proxy.drop_connections();
    assert_eq!([receive(&client, 1), receive(&server, 1)], ["", ""]);

    fixture.proxy.reject_connections();
    assert_eq!(receive(&fixture.connect_client(), 1), "");

    fixture.proxy.resume();
    let (mut client, server) = fixture.connect();
    client.write_all(b"again").unwrap();
    assert_eq!(receive(&server, 5), "again");
}

#[test]
fn stalled_bytes_arrive_only_if_the_proxy_resumes() {
    let fixture = Fixture::new();
    let (mut client, server) = fixture.connect();
    fixture.proxy.stall();
    client.write_all(b"late").unwrap();
    fixture.proxy.resume();
    assert_eq!(receive(&server, 4), "late");

    fixture.proxy.stall();
    client.write_all(b"never").unwrap();
    fixture.proxy.drop_connections();
    assert_eq!(receive(&server, 5), "");
}

#[test]
fn the_request_pattern_may_span_reads() {
    let fixture = Fixture::new();
    let (mut client, mut server) = fixture.connect();
    fixture.proxy.drop_reply_to("COMMIT");
    for part in ["com", "mit"] {
        client.write_all(part.as_bytes()).unwrap();
        assert_eq!(receive(&server, 3), part);
    }
    server.write_all(b"ok").unwrap();
    assert_eq!(receive(&client, 2), "");
    assert_eq!(fixture.proxy.dropped_reply_count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_commit_whose_reply_is_dropped_took_effect() {
    for database in [Database::postgres(), Database::mariadb()] {
        database.execute("create table t (n int)");
        let proxy = Proxy::start(database.url());
        let mut session = Session::connect(proxy.url());
        proxy.drop_reply_to("COMMIT");
        session.execute("begin; insert into t values (1)");
        session.try_query_rows("commit").unwrap_err();
        assert_eq!(database.count_rows("t"), 1);
    }
}
