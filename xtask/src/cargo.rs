//! Builds with cargo and finds what it made, so that only finished programs run as root.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{Run, root};

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    /// The directory of its package.
    pub package: PathBuf,
    pub is_test: bool,
}

pub struct Built(pub Vec<Executable>);

impl Built {
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let found = self
            .0
            .iter()
            .find(|built| built.name == name && !built.is_test);
        Ok(found
            .with_context(|| format!("cargo built no program {name}"))?
            .path
            .clone())
    }
}

pub fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    forget_xtask(&mut cargo);
    cargo.current_dir(root());
    cargo
}

/// `cargo run` describes xtask in the environment. Build scripts watch those variables, and would
/// run again whenever cargo is started the other way.
pub fn forget_xtask(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
}

/// Builds `targets` of the whole workspace. One package alone would get other features, and so
/// its own copy of most dependencies.
pub fn build_workspace(targets: &[&str]) -> Result<Built> {
    build(cargo().args(["build", "--workspace"]).args(targets))
}

/// Runs a prepared `cargo build`.
pub fn build(cargo: &mut Command) -> Result<Built> {
    let messages = cargo
        .args(["--locked", "--message-format=json-render-diagnostics"])
        .read()?;
    Ok(Built(messages.lines().filter_map(executable).collect()))
}

fn executable(message: &str) -> Option<Executable> {
    let message: Value = serde_json::from_str(message).ok()?;
    let target = &message["target"];
    Some(Executable {
        name: target["name"].as_str()?.into(),
        path: message["executable"].as_str()?.into(),
        package: PathBuf::from(message["manifest_path"].as_str()?)
            .parent()?
            .into(),
        is_test: message["profile"]["test"] == true || target["kind"][0] == "test",
    })
}
