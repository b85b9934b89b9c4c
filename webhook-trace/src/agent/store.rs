//! Writes to the state directory on another thread, so that a slow disk delays nothing else.

use std::sync::Arc;

use anyhow::Result;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    history::Saver,
    state::{SavedIndex, StateDir},
};

/// A write goes on when its task is dropped, and holds its lock until it ends.
pub(super) struct Store {
    directory: Option<Arc<Mutex<StateDir>>>,
    saver: Option<Arc<Mutex<Saver>>>,
}

impl Store {
    pub(super) fn new(directory: Option<StateDir>, saver: Option<Saver>) -> Self {
        Self {
            directory: directory.map(|directory| Arc::new(Mutex::new(directory))),
            saver: saver.map(|saver| Arc::new(Mutex::new(saver))),
        }
    }

    pub(super) async fn flush_history(&self) -> Result<()> {
        if let Some(saver) = self.saver.clone() {
            let mut saver = saver.lock_owned().await;
            spawn_blocking(move || saver.flush()).await?;
        }
        Ok(())
    }

    pub(super) async fn save_index(&self, index: Option<SavedIndex>) -> Result<()> {
        if let Some((directory, index)) = self.directory.clone().zip(index) {
            let directory = directory.lock_owned().await;
            spawn_blocking(move || directory.save_index(&index)).await?;
        }
        Ok(())
    }
}
