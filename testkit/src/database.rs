//! Temporary databases on the test servers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use url::Url;

use crate::{Rows, Session, unique_name};

/// The password of the role of [`Database::postgres_with_fast_login`], and its SCRAM verifier with one iteration.
const FAST_LOGIN_PASSWORD: &str = "scratch-Pw-1c9e";
const FAST_LOGIN_VERIFIER: &str = "SCRAM-SHA-256$1:c3Fsc3RhbXAtdGVzdGtpdA==$\
                                   iINU3n2jtcGWHEzCLhWsI8m+QtnL8FDNxD50uCOBWMI=:04wRvfwQkJuPlV24mwCqaYqSgBqFmAfwatWAI4/QNoU=";

/// An empty database that is dropped with this value.
pub struct Database {
    name: String,
    url: String,
    location: Location,
    session: Mutex<Option<Session>>,
}

enum Location {
    Server { admin_url: String },
    Directory { _removed_on_drop: TempDir },
}

impl Database {
    #[track_caller]
    pub fn postgres() -> Self {
        Self::create_on(&crate::get_server_url("postgres"))
    }

    /// A database whose URL names a role of its own, which owns it. The server's default of 4,096 SCRAM iterations
    /// costs a debug build about 0.3 s a connection, which dominates a test that starts many processes.
    #[track_caller]
    pub fn postgres_with_fast_login() -> Self {
        let mut database = Self::postgres();
        let name = database.name.clone();
        database.execute(&format!(
            "create role {name} login password '{FAST_LOGIN_VERIFIER}'; alter database {name} owner to {name}"
        ));
        let mut url = Url::parse(&database.url).expect("a database's URL");
        url.set_username(&name).and(url.set_password(Some(FAST_LOGIN_PASSWORD))).expect("the URL has a host");
        database.url = url.into();
        database.lock_shared_session().take();
        database
    }

    /// PostgreSQL behind PgBouncer in transaction mode. Each database has a pool of its own.
    #[track_caller]
    pub fn pgbouncer() -> Self {
        Self::create_on(&crate::get_server_url("pgbouncer"))
    }

    #[track_caller]
    pub fn mariadb() -> Self {
        Self::create_on(&crate::get_server_url("mariadb"))
    }

    #[track_caller]
    pub fn mysql() -> Self {
        Self::create_on(&crate::get_server_url("mysql"))
    }

    /// The current ClickHouse engine behind an emulation of its HTTP interface.
    #[track_caller]
    pub fn clickhouse() -> Self {
        Self::create_on(&crate::get_server_url("clickhouse"))
    }

    /// ClickHouse 18, with the real HTTP interface.
    #[track_caller]
    pub fn clickhouse18() -> Self {
        Self::create_on(&crate::get_server_url("clickhouse18"))
    }

    /// Spark's HiveServer2.
    #[track_caller]
    pub fn hive() -> Self {
        Self::create_on(&crate::get_server_url("hive"))
    }

    /// A new user on an Oracle emulator.
    #[track_caller]
    pub fn oracle() -> Self {
        Self::create_on(&crate::get_server_url("oracle"))
    }

    /// Needs no server. Its URL is `sqlite://` and an absolute path.
    pub fn sqlite() -> Self {
        let directory = TempDir::new().expect("a directory for the database");
        let file = directory.path().join("scratch.db");
        std::fs::write(&file, "").expect("an empty database");
        let url = format!("sqlite://{}", file.display());
        Self {
            name: "main".to_owned(),
            url,
            location: Location::Directory { _removed_on_drop: directory },
            session: Mutex::default(),
        }
    }

    /// Creates a database on the server at `admin_url`, which may be a private [`crate::Server`].
    #[track_caller]
    pub fn create_on(admin_url: &str) -> Self {
        let name = unique_name("scratch");
        let (mut admin, mut url) = (Session::connect(admin_url), Url::parse(admin_url).expect("a server's URL"));
        if url.scheme() == "oracle" {
            admin.execute(&format!("create user {name} identified by \"{}\"", url.password().unwrap_or_default()));
            admin.execute(&format!("grant create session, create table to {name}"));
            url.set_username(&name).expect("the URL has a host");
        } else {
            admin.execute(&format!("create database {name}"));
            url.set_path(&name);
        }
        Self {
            name,
            url: url.into(),
            location: Location::Server { admin_url: admin_url.to_owned() },
            session: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The database's URL, with the credentials of its owner or of an administrator.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Connects to `url` from now on, such as that of a standby after its promotion.
    pub fn redirect_to(&mut self, url: &str) {
        self.lock_shared_session().take();
        self.url = url.to_owned();
    }

    /// The dialect's name, such as `postgres`.
    pub fn dialect(&self) -> &str {
        self.url.split_once(':').expect("a URL has a scheme").0
    }

    /// Opens a new connection. The other methods share one.
    #[track_caller]
    pub fn session(&self) -> Session {
        Session::connect(&self.url)
    }

    /// Runs one or more statements.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.query_rows(sql);
    }

    #[track_caller]
    pub fn query_rows(&self, sql: &str) -> Rows {
        match self.try_query_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    /// Reconnects if the server was restarted since the last call.
    pub fn try_query_rows(&self, sql: &str) -> Result<Rows, String> {
        let mut shared = self.lock_shared_session();
        shared.take_if(|session| !session.is_alive());
        match &mut *shared {
            Some(session) => session.try_query_rows(sql),
            None => shared.insert(Session::try_connect(&self.url)?).try_query_rows(sql),
        }
    }

    /// Returns the first value of the first row. Panics if it is missing or NULL.
    #[track_caller]
    pub fn query_value(&self, sql: &str) -> String {
        let Some(value) = self.query_rows(sql).into_iter().flatten().next().flatten() else {
            panic!("no value from: {sql}")
        };
        value
    }

    /// Counts the rows of `table`, which may be followed by a `where` clause.
    #[track_caller]
    pub fn count_rows(&self, table: &str) -> u64 {
        self.query_value(&format!("select count(*) from {table}")).parse().expect("a count")
    }

    fn lock_shared_session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.lock_shared_session().take();
        let Location::Server { admin_url } = &self.location else { return };
        // Errors are ignored: a private server may already have been removed with its data.
        let Ok(mut admin) = Session::try_connect(admin_url) else { return };
        let name = &self.name;
        let drop = match self.dialect() {
            "postgres" => {
                let _ = admin.try_query_rows(&format!("drop database {name} with (force)"));
                format!("drop role if exists {name}")
            }
            "clickhouse" => format!("drop database {name}"),
            "hive" => format!("drop database {name} cascade"),
            "oracle" => format!("drop user {name} cascade"),
            _ => {
                let clients =
                    admin.try_query_rows(&format!("select id from information_schema.processlist where db = '{name}'"));
                for id in clients.into_iter().flatten().flatten().flatten() {
                    let _ = admin.try_query_rows(&format!("kill {id}"));
                }
                // A prepared XA transaction keeps its locks without a client.
                let set_short_timeouts = "set lock_wait_timeout = 5, innodb_lock_wait_timeout = 5";
                format!("{set_short_timeouts}; drop database {name}")
            }
        };
        let _ = admin.try_query_rows(&drop);
    }
}
