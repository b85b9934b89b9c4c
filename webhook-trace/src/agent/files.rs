//! What the stored files have in common.

use std::{fs, io, path::Path, sync::Once};

use serde::Deserialize;

/// How every stored format begins.
#[derive(Deserialize)]
pub(super) struct Versioned {
    pub(super) version: u32,
}

/// Keeps a file that we cannot read, out of the way of the one that replaces it.
pub(super) fn set_aside(path: &Path, why: &str) {
    let aside = path.with_added_extension("unreadable");
    let kept = match fs::rename(path, &aside) {
        Ok(()) => format!("It is set aside as {}", aside.display()),
        Err(error) => format!("Nor can it be set aside: {error}"),
    };
    tracing::warn!("cannot read {}: {why}. {kept}", path.display());
}

/// One warning is enough, however many files a full or read-only disk affects.
pub(super) fn warn_unwritable(path: &Path, error: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "cannot write {}: {error}. Tracing goes on, but history will not outlive this process",
            path.display()
        );
    });
}
