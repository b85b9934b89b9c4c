//! What the lab saw, kept for the product's own tests, which need no root.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use serde_json::Value;

/// `cargo xtask record` sets it.
const DIRECTORY: &str = "WEBHOOK_TRACE_RECORD";

/// Writes `name.json` if recordings are being made, and returns whether they are.
pub fn keep(name: &str, recording: &Value) -> Result<bool> {
    let Some(directory) = env::var_os(DIRECTORY).map(PathBuf::from) else {
        return Ok(false);
    };
    let path = directory.join(format!("{name}.json"));
    fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
    fs::write(path, format!("{recording}\n"))?;
    Ok(true)
}
