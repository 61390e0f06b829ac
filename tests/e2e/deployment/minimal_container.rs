//! The binary in a minimal container, which has no time zone database and no CA certificates.

use testkit::{Database, MockHttpServer, Project, ca_path, get_server_address, unique_name};

use crate::support::create_project;

/// Creates a project with a query, a sync into Redis, an HTTP task and an alert channel.
fn create_minimal_project(
    top_level_settings: &str,
    database_url: &str,
    cache_url: &str,
    server: &MockHttpServer,
) -> Project {
    let (name, server) = (unique_name("minimal"), server.url());
    let project = create_project(&format!(
        "name = '{name}'\ntimezone = 'Asia/Shanghai'\n{top_level_settings}
        datasources = {{ db.url = '{database_url}', cache.url = '{cache_url}', web.url = '{server}' }}
        alerts.ops = {{ type = 'webhook', url = '{server}/alert' }}
        [tasks]
        query = {{ datasource = 'db', sql = 'select {{@date}}' }}
        copy = {{ kind = 'sync', after = 'query', datasource = 'db', sql = 'select 1 as a', into = {{ datasource = 'cache', table = '{name}' }} }}
        notify = {{ kind = 'http', after = 'copy', datasource = 'web', path = '/{{@date}}' }}"
    ));
    project.write_file("empty/none.pem", "").env("SSL_CERT_FILE", "empty/none.pem").env("SSL_CERT_DIR", "empty");
    project.env("TZDIR", "empty").env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{server}/traces"));
    project
}

fn assert_all_endpoints_are_called(project: &Project, server: &MockHttpServer) {
    project.run(&["trigger", "query", "--at", "2020-08-31T17:00Z"]).assert_success();
    let log = project.run(&["up", "--until-idle"]).assert_success().stderr;
    project.run(&["alerts", "--test", "ops"]).assert_success();
    let requested_uris: Vec<String> = server.take_requests().into_iter().map(|request| request.uri).collect();
    for path in ["/20200901", "/alert", "/traces"] {
        assert!(requested_uris.iter().any(|uri| uri == path), "{path} is not in {requested_uris:?}\n{log}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, RabbitMQ and Redis"]
fn tls_uses_the_ca_from_the_urls_or_the_environment() {
    let ca = ca_path().display().to_string();
    for is_in_urls in [true, false] {
        let (database, server) = (Database::postgres(), MockHttpServer::start());
        let format_ca_option = |key: &str| if is_in_urls { format!("{key}={ca}") } else { String::new() };
        let postgres = format!("{}?sslmode=verify-full&{}", database.url(), format_ca_option("sslrootcert"));
        let broker = format!("{}?{}", get_server_address("rabbitmq4", "TLS_URL"), format_ca_option("cacertfile"));
        let cache = format!("{}?{}", get_server_address("redis", "TLS_URL"), format_ca_option("sslrootcert"));
        let project =
            create_minimal_project(&format!("broker = '{broker}'\nstore = '{postgres}'"), &postgres, &cache, &server);
        if !is_in_urls {
            let untrusted_output = project.run(&["check", "--connect"]);
            assert!(
                untrusted_output.code != 0 && untrusted_output.stderr.contains("UnknownIssuer"),
                "{}",
                untrusted_output.stderr
            );
            project.env("SSL_CERT_FILE", &ca);
        }
        assert_all_endpoints_are_called(&project, &server);
    }
}

#[test]
#[ignore = "needs moto and Redis"]
fn plaintext_connections_need_no_ca_certificates() {
    let server = MockHttpServer::start();
    let project =
        create_minimal_project("broker = 'sqs://'", "sqlite:a.db", &testkit::get_server_url("redis"), &server);
    project.write_file("a.db", "");
    assert_all_endpoints_are_called(&project, &server);
}
