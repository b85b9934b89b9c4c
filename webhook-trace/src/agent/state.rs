//! The state directory: its lock, and the index that lets the agent start during an outage.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{Versioned, set_aside, warn_unwritable};
use crate::cluster::Index;

const INDEX_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct SavedIndex {
    version: u32,
    pub(super) last_sync: Option<Timestamp>,
    pub(super) index: Arc<Index>,
}

impl SavedIndex {
    pub(super) fn new(index: Arc<Index>, last_sync: Option<Timestamp>) -> Self {
        Self {
            version: INDEX_VERSION,
            last_sync,
            index,
        }
    }
}

pub(super) struct StateDir {
    path: PathBuf,
    /// The directory itself, which can be locked even when it is read-only.
    _lock: File,
}

impl StateDir {
    /// `None` if the directory cannot be had. That costs only history, so it is no error.
    pub(super) fn lock(path: &Path) -> Result<Option<Self>> {
        let directory = fs::create_dir_all(path).and_then(|()| File::open(path));
        let error = match directory.map(|directory| (directory.try_lock(), directory)) {
            Ok((Ok(()), directory)) => {
                return Ok(Some(Self {
                    path: path.to_owned(),
                    _lock: directory,
                }));
            }
            Ok((Err(TryLockError::WouldBlock), _)) => bail!(
                "the state directory {} is locked by another agent. Stop that one, or choose \
                 another with --state-dir",
                path.display()
            ),
            Ok((Err(TryLockError::Error(error)), _)) | Err(error) => error,
        };
        warn_unwritable(path, &error);
        Ok(None)
    }

    pub(super) fn history_path(&self) -> PathBuf {
        self.path.join("history.jsonl")
    }

    fn index_path(&self) -> PathBuf {
        self.path.join("index.json")
    }

    pub(super) fn load_index(&self) -> Option<SavedIndex> {
        let path = self.index_path();
        let bytes = fs::read(&path).ok()?;
        let loaded = match serde_json::from_slice(&bytes) {
            Ok(Versioned {
                version: INDEX_VERSION,
            }) => serde_json::from_slice(&bytes).map_err(|error| error.to_string()),
            Ok(Versioned { version }) => Err(format!(
                "it has format {version}, and this release reads {INDEX_VERSION}"
            )),
            Err(error) => Err(error.to_string()),
        };
        loaded.inspect_err(|why| set_aside(&path, why)).ok()
    }

    pub(super) fn save_index(&self, saved: &SavedIndex) {
        let (path, spare) = (self.index_path(), self.path.join("index.new"));
        let written = serde_json::to_vec(saved)
            .map_err(io::Error::from)
            .and_then(|bytes| fs::write(&spare, bytes));
        if let Err(error) = written.and_then(|()| fs::rename(&spare, &path)) {
            let _ = fs::remove_file(spare);
            warn_unwritable(&path, &error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(index: &str) -> (tempfile::TempDir, StateDir) {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("index.json"), index).unwrap();
        let state = StateDir::lock(directory.path()).unwrap().unwrap();
        (directory, state)
    }

    #[test]
    fn format_1_opens_whole() {
        let sample = include_str!("../../tests/formats/state-v1/index.json");
        let (_directory, state) = holding(sample);
        let stored: serde_json::Value = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::json!(state.load_index().unwrap()), stored);
    }

    #[test]
    fn an_unreadable_index_is_set_aside() {
        for contents in ["", "{\"version\":1,\"index\":", "{\"version\":99}"] {
            let (directory, state) = holding(contents);
            assert!(state.load_index().is_none());
            assert_eq!(
                fs::read_to_string(directory.path().join("index.json.unreadable")).unwrap(),
                contents
            );
        }
    }
}
