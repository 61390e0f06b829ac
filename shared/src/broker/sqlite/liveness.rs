//! Liveness detection and wakeup of the embedded queue's consumers.
//!
//! Each consumer locks a file for its lifetime. The kernel releases the lock however the process exits, so a claim
//! needs neither renewal nor a clock. Next to the lock file is a datagram socket, on which publishers send wakeups.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::net::UnixDatagram;

use super::permissions::{build_private_file_options, create_private_directory};

/// The poll interval of a consumer that cannot bind its socket, for example because the path is too long.
const FALLBACK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The minimum age of an unlocked file that is removed. A newer file's consumer may be about to lock it.
const MIN_STALE_FILE_AGE: Duration = Duration::from_secs(60);

/// The directory with the lock files and sockets of one queue's consumers.
#[derive(Clone)]
pub struct ConsumerRegistry {
    directory: PathBuf,
}

impl ConsumerRegistry {
    pub fn new(state_directory: &Path, queue_name: &str) -> Self {
        // A socket path is limited to about 100 bytes, so the name is hashed. A collision only causes spurious wakeups.
        let hash = Sha256::digest(queue_name);
        Self { directory: state_directory.join(format!("live/{:02x}{:02x}", hash[0], hash[1])) }
    }

    pub fn register_consumer(&self) -> io::Result<ConsumerLock> {
        create_private_directory(&self.directory)?;
        self.remove_stale_files();
        // 48 random bits, plus 1 because 0 marks an unclaimed message.
        let consumer_id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 8 & 0xffff_ffff_ffff) as i64 + 1;
        let path = self.build_lock_path(consumer_id);
        let file = build_private_file_options().create_new(true).open(&path)?;
        file.lock()?;
        let wakeup_socket = UnixDatagram::bind(to_socket_path(&path)).ok();
        Ok(ConsumerLock { consumer_id, path, wakeup_socket, _file: file })
    }

    pub fn is_alive(&self, consumer_id: i64) -> bool {
        is_locked(&self.build_lock_path(consumer_id))
    }

    /// Wakes every consumer. Errors are ignored: a full socket already has a wakeup pending, and consumers also poll.
    pub fn notify_consumers(&self) {
        let Ok(socket) = std::os::unix::net::UnixDatagram::unbound() else { return };
        if socket.set_nonblocking(true).is_ok() {
            self.list_lock_paths().for_each(|path| _ = socket.send_to(&[0], to_socket_path(&path)));
        }
    }

    fn remove_stale_files(&self) {
        let get_age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        self.list_lock_paths()
            .filter(|path| get_age(path) > Some(MIN_STALE_FILE_AGE) && !is_locked(path))
            .for_each(|path| remove_consumer_files(&path));
    }

    fn list_lock_paths(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.extension().is_none())
    }

    fn build_lock_path(&self, consumer_id: i64) -> PathBuf {
        self.directory.join(format!("{consumer_id:x}"))
    }
}

/// Also returns true if the state is unknown: requeueing a live consumer's messages is worse than a late recovery.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

fn to_socket_path(lock_path: &Path) -> PathBuf {
    lock_path.with_extension("s")
}

fn remove_consumer_files(lock_path: &Path) {
    let _ = fs::remove_file(to_socket_path(lock_path));
    let _ = fs::remove_file(lock_path);
}

/// Marks one consumer as alive until it is dropped.
pub struct ConsumerLock {
    pub consumer_id: i64,
    path: PathBuf,
    wakeup_socket: Option<UnixDatagram>,
    _file: File,
}

impl ConsumerLock {
    pub fn file_exists(&self) -> bool {
        self.path.exists()
    }

    /// Returns when the queue may have new messages.
    pub async fn wait_for_notification(&self) {
        match &self.wakeup_socket {
            Some(socket) if socket.recv(&mut [0]).await.is_ok() => while socket.try_recv(&mut [0]).is_ok() {},
            _ => tokio::time::sleep(FALLBACK_POLL_INTERVAL).await,
        }
    }
}

impl Drop for ConsumerLock {
    fn drop(&mut self) {
        remove_consumer_files(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_consumer_is_alive_until_its_lock_is_dropped() {
        let directory = tempfile::tempdir().unwrap();
        let registry = ConsumerRegistry::new(directory.path(), "shop-work");
        let lock = registry.register_consumer().unwrap();
        let consumer_id = lock.consumer_id;
        assert!(registry.is_alive(consumer_id));
        drop(lock);
        assert!(!registry.is_alive(consumer_id));
    }
}
