//! The one Rust release that builds the eBPF object and judges the lints.
//!
//! Another release would give other bytes and other warnings. Everything else builds with the
//! contributor's own toolchain.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, root, step, which};
use crate::tools::{cache::Cache, conda};

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// The LLVM inside [`RUST`]. bpf-linker must read the bitcode that it writes.
const LLVM: &str = "22";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Toolchain {
    /// Whether the default toolchain is another, so that rustup has to select this one.
    through_rustup: bool,
}

impl Toolchain {
    pub fn pinned() -> Result<Self> {
        let active = Command::new("rustc").arg("--version").read()?;
        let through_rustup = active.split(' ').nth(1) != Some(RUST);
        if through_rustup {
            ensure!(
                which("rustup").is_some(),
                "this needs Rust {RUST} and found {}. Install rustup, or put Rust {RUST} on PATH",
                active.trim()
            );
            step(format!("Selecting Rust {RUST} with rustup"));
            Command::new("rustup")
                .args(["toolchain", "install", RUST, "--no-self-update"])
                .args(["--profile=minimal", "--component=clippy,rustfmt"])
                .run()?;
        }
        Ok(Self { through_rustup })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(if self.through_rustup {
            "rustup"
        } else {
            program
        });
        if self.through_rustup {
            command
                .args(["run", RUST, program])
                .env_remove("CARGO")
                .env_remove("RUSTC");
        }
        crate::cargo::forget_xtask(&mut command);
        command.current_dir(root());
        command
    }

    pub fn cargo(&self) -> Command {
        self.command("cargo")
    }

    /// A cargo that accepts `-Zbuild-std`, for targets with no prebuilt standard library.
    pub fn cargo_with_std_source(&self) -> Result<Command> {
        let mut cargo = self.cargo();
        // The second variable is internal to cargo, which is safe only because cargo is pinned.
        cargo
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", self.std_source()?);
        Ok(cargo)
    }

    fn sysroot(&self) -> Result<PathBuf> {
        Ok(self
            .command("rustc")
            .arg("--print=sysroot")
            .read()?
            .trim()
            .into())
    }

    fn std_source(&self) -> Result<PathBuf> {
        let component = self.sysroot()?.join(LIBRARY);
        let (cache, entry) = (Cache::open()?, format!("rust-src-{RUST}"));
        if !component.exists() && cache.get(&entry).is_none() {
            step(format!("Fetching rust-src {RUST}"));
            let mut rustup = self.command("rustup");
            let added = rustup.args(["component", "add", "rust-src"]).output();
            if !added.is_ok_and(|output| output.status.success()) {
                eprintln!("rustup cannot add it, so trying conda-forge");
            }
        }
        if component.exists() {
            return Ok(component);
        }
        let dir = cache.ensure(&entry, |dir| {
            conda::install(&format!("rust-src={RUST}"), dir)
        })?;
        Ok(conda::prefix(&dir).join(LIBRARY))
    }

    /// bpf-linker, built against this toolchain's own LLVM so that no other is needed.
    pub fn bpf_linker(&self) -> Result<PathBuf> {
        let dir = Cache::open()?.ensure(&format!("bpf-linker-{LINKER}-rust-{RUST}"), |dir| {
            step(format!(
                "Building bpf-linker {LINKER} (once, about two minutes)"
            ));
            keep_llvm(&self.sysroot()?.join("lib"), &dir.join("lib"))?;
            self.cargo()
                .args([
                    "install",
                    &format!("bpf-linker@{LINKER}"),
                    "--locked",
                    "--quiet",
                ])
                .args([
                    "--no-default-features",
                    &format!("--features=llvm-{LLVM}"),
                    "--root",
                ])
                .arg(dir)
                .env("LLVM_PREFIX", dir)
                .run()
        })?;
        Ok(dir.join("bin/bpf-linker"))
    }
}

/// Puts rustc's LLVM where bpf-linker looks. A symbolic link would dangle after `rustup update`.
fn keep_llvm(from: &Path, to: &Path) -> Result<()> {
    let wanted = format!("libLLVM.so.{LLVM}");
    let name = fs::read_dir(from)?
        .filter_map(|entry| Some(entry.ok()?.file_name()))
        .find(|name| name.to_string_lossy().starts_with(&wanted))
        .with_context(|| {
            format!(
                "no {wanted} in {}. Install Rust with rustup",
                from.display()
            )
        })?;
    fs::create_dir_all(to)?;
    if fs::hard_link(from.join(&name), to.join(&name)).is_err() {
        fs::copy(from.join(&name), to.join(&name))?;
    }
    Ok(symlink(name, to.join("libLLVM.so"))?)
}
