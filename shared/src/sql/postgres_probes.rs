//! Queries with which the store and the PostgreSQL driver identify the server behind a new connection.

/// True on a standby, and on a former primary that was made read-only.
pub const IS_READ_ONLY: &str = "SELECT current_setting('transaction_read_only') = 'on'";

/// True behind a connection pooler, for a client that has sent an `application_name`. The server attributes a startup
/// parameter to the source `client`, whereas a pooler applies it to a shared connection with `SET`, or drops it.
pub const IS_BEHIND_POOLER: &str =
    "SELECT coalesce(bool_or(source <> 'client'), false) FROM pg_catalog.pg_settings WHERE name = 'application_name'";
