//! Loads rows into a Redis hash.
//!
//! Rows go to a staging hash, which expires unless its run renews it. One script then writes the receipt and renames
//! the staging hash: either to the target hash, or to a pending hash that is merged in slices so that the server is
//! never blocked for long. The next run to acquire the hash's lock completes an interrupted merge.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, TlsCertificates, cmd};
use shared::protocol::sync_target::WriteMode;
use tokio_util::task::AbortOnDropHandle;

use super::encoder::{RowEncoder, is_existing_row_newer};
use crate::data::{Batch, Column, DataType, LoadSpec, OnMatch, TypeCapabilities};
use crate::driver::tls::SYSTEM_ROOTS;
use crate::driver::{BatchReceiver, CONTROL_TIMEOUT, DbError, Sink, version_conflict_error};

/// The time to live of the lock and the staging hash, which bounds how long they outlive a killed worker.
const LEASE_DURATION: Duration = Duration::from_secs(10);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

const RENEW_SCRIPT: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then
    redis.call('PEXPIRE', KEYS[1], ARGV[2]) redis.call('PEXPIRE', KEYS[2], ARGV[2]) end";
const RELEASE_SCRIPT: &str = "redis.call('UNLINK', KEYS[2])
    if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
/// ARGV is the lock token, the staged field count, the write mode, the receipt, its TTL in seconds, and the last write
/// or an empty string. Returns 0 if the lock or any staged field is lost, or if a run into another hash has the receipt.
///
/// Redis does not roll back a failed script, so every command that can fail precedes the first write.
const COMMIT_SCRIPT: &str = "local lock, stage, hash, pending, receipt, last_write = unpack(KEYS)
    if redis.call('GET', lock) ~= ARGV[1] or redis.call('HLEN', stage) ~= tonumber(ARGV[2]) then return 0 end
    if redis.call('EXISTS', receipt) == 1 then return 0 end
    local is_empty = redis.call('HLEN', hash) == 0
    redis.call('SET', receipt, ARGV[4], 'EX', ARGV[5])
    if ARGV[6] ~= '' then redis.call('SET', last_write, ARGV[6]) end
    local replaces_hash = is_empty or ARGV[3] == 'replace'
    if replaces_hash then redis.call('UNLINK', hash) end
    if ARGV[2] ~= '0' then
        redis.call('PERSIST', stage)
        redis.call('RENAME', stage, replaces_hash and hash or pending)
    end
    return 1";
/// Merges one slice and returns the next HSCAN cursor. It calls HSET in chunks, since Lua allows 8,000 arguments.
const MERGE_SCRIPT: &str = "if redis.call('GET', KEYS[3]) ~= ARGV[2] then return false end
    local cursor, rows = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 10000))
    for first = 1, #rows, 2000 do redis.call('HSET', KEYS[2], unpack(rows, first, math.min(first + 1999, #rows))) end
    if cursor == '0' then redis.call('UNLINK', KEYS[1]) end
    return cursor";

pub struct RedisSink {
    connection: MultiplexedConnection,
    project: String,
    /// Identifies this connection's lock and staging hash.
    token: String,
    /// The name of the locked hash, and the task that renews the lock.
    held_lock: Option<(String, AbortOnDropHandle<()>)>,
    staged_field_count: u64,
}

/// The keys that are written atomically with the rows.
pub struct CommitRecord {
    pub receipt_key: String,
    pub receipt: String,
    pub ttl_seconds: i64,
    /// The key and value that record which run last wrote the hash.
    pub last_write: Option<(String, String)>,
}

impl RedisSink {
    /// If `url` has `sslrootcert`, that CA file is trusted instead of the system's root certificates.
    pub async fn connect(url: &str, base_directory: &Path, project: &str) -> Result<Self, DbError> {
        let ca_path = url.split(['?', '&']).skip(1).find_map(|pair| pair.strip_prefix("sslrootcert="));
        let build_tls_client =
            |pem| Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert: Some(pem) });
        let client = match ca_path.map(|file| base_directory.join(&*percent_decode_str(file).decode_utf8_lossy())) {
            None if url.to_ascii_lowercase().starts_with("rediss:") => {
                build_tls_client(shared::tls::root_certificates_pem().into())?
            }
            None => Client::open(url)?,
            Some(_) if ca_path == Some(SYSTEM_ROOTS) => build_tls_client(shared::tls::root_certificates_pem().into())?,
            Some(path) => {
                let to_read_error = |error| DbError::permanent(format_args!("cannot read {}: {error}", path.display()));
                build_tls_client(std::fs::read(&path).map_err(to_read_error)?)?
            }
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let token = format!("{:032x}", fastrand::u128(..));
        let mut sink = Self { connection, project: project.to_owned(), token, held_lock: None, staged_field_count: 0 };
        sink.run_command::<()>(&mut cmd("PING")).await?;
        Ok(sink)
    }

    /// Fails if the account may not run scripts or write keys. Changes nothing.
    pub async fn check_permissions(&mut self) -> Result<(), DbError> {
        let unused_key = self.build_key("stage", &self.token);
        self.run_command(cmd("EVAL").arg((RELEASE_SCRIPT, 2, &unused_key, &unused_key, ""))).await
    }

    pub fn build_key(&self, purpose: &str, name: &str) -> String {
        format!("sqlstamp:{}:{purpose}:{name}", self.project)
    }

    pub async fn get_value(&mut self, key: &str) -> Result<Option<String>, DbError> {
        self.run_command(cmd("GET").arg(key)).await
    }

    pub async fn get_values(&mut self, keys: &[String]) -> Result<Vec<Option<String>>, DbError> {
        self.run_command(cmd("MGET").arg(keys)).await
    }

    pub async fn set_value(&mut self, key: &str, value: &str, ttl_seconds: i64) -> Result<(), DbError> {
        self.run_command(cmd("SET").arg((key, value, "EX", ttl_seconds))).await
    }

    /// Sets `field` of `hash`, or deletes it if `value` is `None`. The whole hash then expires after `ttl`.
    pub async fn write_field(
        &mut self,
        hash: &str,
        field: &str,
        value: Option<&str>,
        ttl: Duration,
    ) -> Result<(), DbError> {
        let mut pipeline = redis::pipe();
        match value {
            Some(value) => pipeline.hset(hash, field, value),
            None => pipeline.hdel(hash, field),
        };
        Ok(pipeline.expire(hash, ttl.as_secs() as i64).exec_async(&mut self.connection).await?)
    }

    pub async fn list_field_values(&mut self, hash: &str) -> Result<Vec<String>, DbError> {
        self.run_command(cmd("HVALS").arg(hash)).await
    }

    async fn run_command<T: FromRedisValue>(&mut self, command: &mut Cmd) -> Result<T, DbError> {
        Ok(command.query_async(&mut self.connection).await?)
    }

    fn build_lock_and_staging_keys(&self, hash: &str) -> (String, String) {
        (self.build_key("lock", hash), self.build_key("stage", &self.token))
    }

    pub async fn acquire_lock(&mut self, hash: &str) -> Result<(), DbError> {
        let (keys, token, lease_millis) =
            (self.build_lock_and_staging_keys(hash), self.token.clone(), LEASE_DURATION.as_millis() as u64);
        let mut set_if_absent = cmd("SET");
        set_if_absent.arg((&keys.0, &token, "NX", "PX", lease_millis));
        while self.run_command::<Option<String>>(&mut set_if_absent).await?.is_none() {
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
        let mut connection = self.connection.clone();
        let renew_lease = async move {
            loop {
                tokio::time::sleep(LEASE_RENEWAL_INTERVAL).await;
                // A failed renewal is detected by the commit script.
                let _ =
                    cmd("EVAL").arg((RENEW_SCRIPT, 2, &keys, &token, lease_millis)).exec_async(&mut connection).await;
            }
        };
        self.held_lock = Some((hash.to_owned(), AbortOnDropHandle::new(tokio::spawn(renew_lease))));
        Ok(())
    }

    /// Publishes the staged rows, or marks them as pending, and writes `record`, in one atomic script.
    pub async fn commit(&mut self, spec: &LoadSpec, record: &CommitRecord) -> Result<(), DbError> {
        let (last_write_key, last_write) =
            record.last_write.clone().unwrap_or((record.receipt_key.clone(), String::new()));
        let mut script = cmd("EVAL");
        let pending_key = self.build_key("pending", &spec.table);
        script.arg((COMMIT_SCRIPT, 6, self.build_lock_and_staging_keys(&spec.table), &spec.table, pending_key));
        script.arg((&record.receipt_key, last_write_key, &self.token, self.staged_field_count, spec.mode.to_string()));
        match self.run_command(script.arg((&record.receipt, record.ttl_seconds, last_write))).await? {
            true => Ok(()),
            false => Err(DbError::transient(
                "the staged rows or their lock expired or were evicted, or another run committed",
            )),
        }
    }

    /// Releases the lock without waiting for it to expire, and deletes any uncommitted staged rows.
    pub async fn release(mut self) {
        if let Some((hash, _renewal)) = self.held_lock.take() {
            let mut release = cmd("EVAL");
            release.arg((RELEASE_SCRIPT, 2, self.build_lock_and_staging_keys(&hash), &self.token));
            let _ = tokio::time::timeout(CONTROL_TIMEOUT, self.run_command::<()>(&mut release)).await;
        }
    }

    /// Fetches the stored JSON for each row of `batch`. Returns nothing if existing rows are simply overwritten.
    async fn fetch_existing_rows(&mut self, spec: &LoadSpec, batch: &Batch) -> Result<Vec<Option<Vec<u8>>>, DbError> {
        if spec.on_match == OnMatch::Overwrite {
            return Ok(Vec::new());
        }
        let (mut encoder, mut hmget) = (RowEncoder::new(spec), cmd("HMGET"));
        hmget.arg(&spec.table);
        for row in 0..batch.row_count() {
            hmget.arg(encoder.encode_field_name(batch, row));
        }
        self.run_command(&mut hmget).await
    }
}

#[async_trait]
impl Sink for RedisSink {
    async fn resolve_table_name(&mut self, key: &str) -> Result<String, DbError> {
        match self.run_command::<String>(cmd("TYPE").arg(key)).await?.as_str() {
            "hash" | "none" => Ok(key.to_owned()),
            other => Err(DbError::permanent(format_args!("the key holds a {other}, not a hash"))),
        }
    }

    async fn recover_table(&mut self, hash: &str) -> Result<(), DbError> {
        let keys = (self.build_key("pending", hash), hash, self.build_key("lock", hash));
        let (token, mut cursor) = (self.token.clone(), "0".to_owned());
        loop {
            let next: Option<String> =
                self.run_command(cmd("EVAL").arg((MERGE_SCRIPT, 3, &keys, &cursor, &token))).await?;
            cursor = next.ok_or_else(|| DbError::transient("the hash's lock expired"))?;
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    async fn table_exists(&mut self, hash: &str) -> Result<bool, DbError> {
        self.run_command(cmd("EXISTS").arg(hash)).await
    }

    /// A hash has no schema, so every load defines its columns as for a new table.
    async fn describe_table(&mut self, _hash: &str) -> Result<Option<Vec<Column>>, DbError> {
        Ok(None)
    }

    fn map_column_type(&self, source: &Column, _is_key: bool) -> Column {
        let data_type = match source.data_type {
            DataType::Bool
            | DataType::Json
            | DataType::Int { is_signed: false, .. }
            | DataType::Int { bits: 65.., .. } => source.data_type,
            DataType::Decimal(_) => DataType::Decimal(None),
            _ => DataType::Any,
        };
        Column::new(&source.name, data_type)
    }

    async fn prepare_load(&mut self, _spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        Ok(TypeCapabilities::ALL)
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let (staging_key, mut encoder) = (self.build_key("stage", &self.token), RowEncoder::new(spec));
        let mut in_flight = None;
        while let Some(batch) = batches.recv().await {
            let existing_rows = self.fetch_existing_rows(spec, &batch).await?;
            let mut hset = cmd("HSET");
            hset.arg(&staging_key);
            for row in 0..batch.row_count() {
                let (field, json) = encoder.encode_row(&batch, row)?;
                let keeps_existing = match (existing_rows.get(row), &spec.on_match) {
                    (Some(Some(_)), OnMatch::Reject) => return Err(version_conflict_error()),
                    (Some(Some(existing)), OnMatch::KeepNewer(version_indexes)) => {
                        is_existing_row_newer(existing, json, version_indexes, spec)
                    }
                    _ => false,
                };
                if !keeps_existing {
                    hset.arg(field).arg(json);
                }
            }
            // The first two arguments are the command name and the key.
            if hset.args_iter().len() > 2 {
                // At most one HSET is in flight, so that the last row with a given key wins. The next batch is encoded
                // while it runs.
                self.staged_field_count += await_added_field_count(in_flight.take()).await?;
                let (mut pipeline, mut connection) = (redis::pipe(), self.connection.clone());
                pipeline.add_command(hset).pexpire(&staging_key, LEASE_DURATION.as_millis() as i64).ignore();
                let send = async move { pipeline.query_async(&mut connection).await };
                in_flight = Some(AbortOnDropHandle::new(tokio::spawn(send)));
            }
        }
        self.staged_field_count += await_added_field_count(in_flight).await?;
        Ok(())
    }

    async fn publish_rows(&mut self, spec: &LoadSpec) -> Result<(), DbError> {
        if spec.mode == WriteMode::Replace { Ok(()) } else { self.recover_table(&spec.table).await }
    }
}

async fn await_added_field_count(
    in_flight: Option<AbortOnDropHandle<redis::RedisResult<(u64,)>>>,
) -> Result<u64, DbError> {
    let Some(task) = in_flight else { return Ok(0) };
    Ok(task.await.map_err(DbError::permanent)??.0)
}
