//! A lock on a file that exists only while it is held, so that concurrency keys leave no files behind.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct LockFile {
    path: PathBuf,
    _file: File,
}

impl LockFile {
    /// Returns `None` if another session holds the lock.
    pub fn try_acquire(path: PathBuf) -> io::Result<Option<Self>> {
        let file = File::options().append(true).create(true).open(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The previous holder may have deleted the file after it was opened here.
        let locked_inode = file.metadata()?.ino();
        let is_current = fs::metadata(&path).is_ok_and(|metadata| metadata.ino() == locked_inode);
        Ok(is_current.then(|| Self { path, _file: file }))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lock_is_exclusive_and_leaves_no_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("lock");
        let lock = LockFile::try_acquire(path.clone()).unwrap().unwrap();
        assert!(LockFile::try_acquire(path.clone()).unwrap().is_none());
        drop(lock);
        assert!(LockFile::try_acquire(path.clone()).unwrap().is_some());
        assert!(!path.exists());
    }
}
