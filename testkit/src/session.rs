//! One connection to a database, with values as text.

use mysql_async::prelude::Queryable;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use tokio_postgres::SimpleQueryMessage;

use crate::wait::{DEFAULT_TIMEOUT, RUNTIME, block_on};
use crate::warehouses::{self, HttpConnection};

/// Rows as the database prints them; `None` is NULL.
pub type Rows = Vec<Vec<Option<String>>>;

pub(crate) type DynResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A dedicated connection, for holding a lock or a transaction, or for connecting as another user.
///
/// On ClickHouse, Hive and Oracle each call takes one statement and commits it.
pub struct Session(Connection);

enum Connection {
    Postgres(tokio_postgres::Client),
    /// `None` only during `drop`.
    Mysql(Option<mysql_async::Conn>),
    Sqlite(rusqlite::Connection),
    Http(HttpConnection),
    Oracle(oracledb::Connection),
}

impl Session {
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).unwrap_or_else(|error| panic!("cannot connect to {url}: {error}"))
    }

    pub(crate) fn try_connect(url: &str) -> Result<Self, String> {
        block_on(Connection::open(url)).map(Self).map_err(|error| format!("{error:?}"))
    }

    /// Runs one or more statements.
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.query_rows(sql);
    }

    /// Runs one or more statements and returns the rows of all of them.
    #[track_caller]
    pub fn query_rows(&mut self, sql: &str) -> Rows {
        match self.try_query_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    pub fn try_query_rows(&mut self, sql: &str) -> Result<Rows, String> {
        let rows = match &mut self.0 {
            Connection::Postgres(client) => block_on(query_postgres(client, sql)),
            Connection::Mysql(connection) => block_on(query_mysql(connection.as_mut().expect("an open session"), sql)),
            Connection::Sqlite(connection) => query_sqlite(connection, sql),
            Connection::Http(http) => block_on(http.query_rows(sql)),
            Connection::Oracle(connection) => {
                warehouses::query_oracle(connection, sql).map_err(|error| error.to_string().into())
            }
        };
        rows.map_err(|error| format!("{error:?}"))
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        matches!(self.0, Connection::Http(_)) || self.try_query_rows("select 1").is_ok()
    }
}

impl Connection {
    async fn open(url: &str) -> DynResult<Self> {
        if let Some(path) = url.strip_prefix("sqlite://") {
            let connection = rusqlite::Connection::open(path)?;
            connection.busy_timeout(DEFAULT_TIMEOUT)?;
            Ok(Self::Sqlite(connection))
        } else if url.starts_with("clickhouse:") || url.starts_with("hive:") {
            Ok(Self::Http(HttpConnection::new(url)?))
        } else if url.starts_with("oracle:") {
            Ok(Self::Oracle(warehouses::connect_oracle(&url.parse()?).map_err(|error| error.to_string())?))
        } else if url.starts_with("mysql:") {
            let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?).prefer_socket(false);
            Ok(Self::Mysql(Some(mysql_async::Conn::new(options).await?)))
        } else {
            let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            Ok(Self::Postgres(client))
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // mysql_async closes a connection in a task, on whichever runtime is current.
        if let Self::Mysql(connection) = self {
            let _runtime = RUNTIME.enter();
            connection.take();
        }
    }
}

async fn query_postgres(client: &tokio_postgres::Client, sql: &str) -> DynResult<Rows> {
    let rows = client.simple_query(sql).await?.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect()),
        _ => None,
    });
    Ok(rows.collect())
}

async fn query_mysql(connection: &mut mysql_async::Conn, sql: &str) -> DynResult<Rows> {
    let text = |value| match value {
        mysql_async::Value::Bytes(bytes) => Some(String::from_utf8_lossy_owned(bytes)),
        _ => None,
    };
    let mut results = connection.query_iter(sql).await?;
    let mut rows = Rows::new();
    while !results.is_empty() {
        rows.extend(results.map(|row| row.unwrap().into_iter().map(text).collect()).await?);
    }
    results.drop_result().await?;
    Ok(rows)
}

fn query_sqlite(connection: &rusqlite::Connection, sql: &str) -> DynResult<Rows> {
    let mut rows = Rows::new();
    let mut statements = rusqlite::Batch::new(connection, sql);
    while let Some(mut statement) = statements.next()? {
        let column_count = statement.column_count();
        let mut results = statement.raw_query();
        while let Some(row) = results.next()? {
            rows.push((0..column_count).map(|index| format_sqlite_value(row.get_ref_unwrap(index))).collect());
        }
    }
    Ok(rows)
}

fn format_sqlite_value(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(format!("{number:?}")),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
