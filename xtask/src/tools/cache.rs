//! The directory outside the checkout that holds fetched tools.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const COMPLETE: &str = ".complete";

pub struct Cache(PathBuf);

impl Cache {
    pub fn open() -> Result<Self> {
        let var = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let dir = var("WEBHOOK_TRACE_CACHE")
            .or_else(|| Some(var("XDG_CACHE_HOME")?.join("webhook-trace")))
            .or_else(|| Some(var("HOME")?.join(".cache/webhook-trace")))
            .context("no place for the tool cache: set HOME or WEBHOOK_TRACE_CACHE")?;
        Ok(Self(std::path::absolute(dir)?))
    }

    /// The entry's directory, if it was filled to the end.
    pub fn get(&self, name: &str) -> Option<PathBuf> {
        let dir = self.0.join(name);
        dir.join(COMPLETE).exists().then_some(dir)
    }

    /// The entry's directory, filled first if need be.
    ///
    /// Conda packages and rpaths record where they were installed, so an entry cannot be renamed
    /// into place. It counts once its marker is written, and is otherwise begun afresh.
    pub fn ensure(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        if let Some(dir) = self.get(name) {
            return Ok(dir);
        }
        fs::create_dir_all(&self.0)
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        let lock = File::create(self.0.join(format!(".{name}.lock")))?;
        lock.lock()?;
        if let Some(dir) = self.get(name) {
            return Ok(dir);
        }
        let dir = self.0.join(name);
        empty_dir(&dir)?;
        fill(&dir).with_context(|| format!("cannot fetch {name}"))?;
        File::create(dir.join(COMPLETE))?;
        Ok(dir)
    }
}

/// Creates `dir`, discarding whatever it held.
pub fn empty_dir(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display()))?;
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn an_interrupted_entry_is_begun_afresh_and_a_whole_one_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache(dir.path().into());
        let interrupted = cache.ensure("tool", |dir| {
            fs::write(dir.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err() && cache.get("tool").is_none());

        let entry = cache
            .ensure("tool", |dir| Ok(fs::write(dir.join("whole"), "")?))
            .unwrap();
        assert!(entry.join("whole").exists() && !entry.join("half").exists());
        assert_eq!(
            cache.ensure("tool", |_| bail!("fetched twice")).unwrap(),
            entry
        );
    }
}
