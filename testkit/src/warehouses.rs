//! Clients for ClickHouse, Hive and Oracle that share no code with the worker's drivers.

use serde_json::value::RawValue;
use url::Url;

use crate::Rows;
use crate::session::DynResult;

/// A client of ClickHouse's HTTP interface, or of the Hive test server's direct query port.
pub struct HttpConnection {
    url: Url,
    is_clickhouse: bool,
}

impl HttpConnection {
    pub fn new(url: &str) -> DynResult<Self> {
        let database = Url::parse(url)?.path().trim_matches('/').to_owned();
        let Some(rest) = url.strip_prefix("clickhouse:") else {
            let url = Url::parse(&crate::get_server_address("hive", "DIRECT_URL"))?.join(&database)?;
            return Ok(Self { url, is_clickhouse: false });
        };
        let mut url = Url::parse(&format!("http:{rest}"))?;
        url.set_path("/");
        url.query_pairs_mut().append_pair("database", &database);
        Ok(Self { url, is_clickhouse: true })
    }

    pub async fn query_rows(&self, sql: &str) -> DynResult<Rows> {
        // Skips loading root certificates, which is slow.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let options = [("default_format", "JSONCompact"), ("wait_end_of_query", "1")];
        let request = client.post(self.url.clone()).query(if self.is_clickhouse { &options[..] } else { &[] });
        let response = request.body(sql.to_owned()).send().await?;
        let (status, body) = (response.status(), response.text().await?);
        if !status.is_success() {
            return Err(body.into());
        } else if body.is_empty() {
            return Ok(Rows::new());
        }
        let parts: std::collections::HashMap<&str, &RawValue> = serde_json::from_str(&body)?;
        let rows: Vec<Vec<&RawValue>> = serde_json::from_str(parts["data"].get())?;
        let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| Some(raw.get().to_owned()));
        Ok(rows.into_iter().map(|row| row.into_iter().map(text).collect()).collect())
    }
}

pub fn connect_oracle(url: &Url) -> Result<oracledb::Connection, oracledb::Error> {
    let config = oracledb::Config::default().set_credentials(url.username(), url.password().unwrap_or_default());
    oracledb::connect(config.set_connect_string(&url[url::Position::BeforeHost..url::Position::AfterPath])?)
}

/// Returns numbers and text; wrap other types in `to_char` or `rawtohex`.
pub fn query_oracle(connection: &oracledb::Connection, sql: &str) -> Result<Rows, oracledb::Error> {
    let mut statement = connection.statement(sql)?.exclude_from_cache().build()?;
    let mut rows = Rows::new();
    if statement.is_query() {
        for row in statement.query(&[])? {
            let row = row?;
            rows.push((0..row.columns().len()).map(|column| row.get(column)).collect::<Result<_, _>>()?);
        }
    } else {
        statement.execute(&[])?;
    }
    connection.commit()?;
    Ok(rows)
}
