//! Builds the committed eBPF object, the same to the byte from any checkout.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::build::elf::{Builder, SectionData};
use object::elf::SHT_STRTAB;

use crate::process::{Run, root, step};
use crate::toolchain::Toolchain;

/// v3 has the 32-bit jumps and atomics of Linux 5.12. Later sets would shut out 6.1.
/// Without BTF, which comes from the debug information, the kernel knows no global functions.
const RUSTFLAGS: &[&str] = &["-Ctarget-cpu=v3", "-Cdebuginfo=2", "-Clink-arg=--btf"];

pub const CRATE: &str = "webhook-trace-ebpf";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "webhook-trace/src/sensor/programs.bpf.o";
/// Set when cargo calls xtask in rustc's place.
pub const AS_RUSTC_WRAPPER: &str = "XTASK_AS_RUSTC_WRAPPER";

pub fn write() -> Result<()> {
    let object = build(&Toolchain::pinned()?)?;
    let path = root().join(OBJECT);
    // An untouched file saves cargo a rebuild of the product.
    if fs::read(&path).ok().as_ref() != Some(&object) {
        fs::create_dir_all(path.parent().context("the object has no directory")?)?;
        fs::write(&path, &object)?;
    }
    eprintln!("{OBJECT}: {} bytes", object.len());
    Ok(())
}

pub fn check(toolchain: &Toolchain) -> Result<()> {
    ensure!(
        fs::read(root().join(OBJECT)).ok() == Some(build(toolchain)?),
        "{OBJECT} does not match its source. Run `cargo xtask ebpf` and commit the result"
    );
    Ok(())
}

pub fn clippy(toolchain: &Toolchain) -> Result<()> {
    cargo(toolchain, "clippy")?
        .args(["--locked", "--", "-Dwarnings"])
        .run()
}

fn build(toolchain: &Toolchain) -> Result<Vec<u8>> {
    let mut cargo = cargo(toolchain, "build")?;
    step("Building the eBPF object");
    cargo.run()?;
    let linked = fs::read(target_dir().join(TARGET).join("release").join(CRATE))?;
    without_dwarf(&linked)
}

/// DWARF is most of the file, and the kernel reads only BTF.
fn without_dwarf(linked: &[u8]) -> Result<Vec<u8>> {
    let mut builder = Builder::read(linked)?;
    for section in &mut builder.sections {
        let name = section.name.strip_prefix(b".rel");
        section.delete = name.unwrap_or(&section.name).starts_with(b".debug_");
    }
    // LLVM keeps the names of sections among those of symbols, which the builder cannot.
    let names = builder.sections.add();
    (names.name, names.sh_type) = (".shstrtab".into(), SHT_STRTAB);
    names.data = SectionData::SectionString;
    let mut object = Vec::new();
    builder.write(&mut object)?;
    Ok(object)
}

fn target_dir() -> PathBuf {
    root().join("target/ebpf")
}

fn cargo(toolchain: &Toolchain, verb: &str) -> Result<Command> {
    let linker = toolchain.bpf_linker()?;
    // Some of aya's build scripts look for the linker on PATH.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = linker
        .parent()
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path));
    let mut cargo = toolchain.cargo_with_std_source()?;
    cargo
        .current_dir(root().join(CRATE))
        .args([
            verb,
            "--release",
            "-Zbuild-std=core",
            "--target",
            TARGET,
            "--target-dir",
        ])
        .arg(target_dir())
        .env("PATH", env::join_paths(path)?)
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0")
        // The programs use nothing that differs by architecture, but BTF names aya's source files.
        .env("AYA_BPF_TARGET_ARCH", "x86_64")
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(AS_RUSTC_WRAPPER, "1");
    Ok(cargo)
}

/// Becomes rustc, with this machine taken out of its arguments.
///
/// Cargo derives `-C metadata`, and so every symbol's name, from the host and from the absolute
/// path of a dependency outside the workspace. No setting turns that off.
pub fn wrap_rustc() -> Result<()> {
    let mut args = env::args_os().skip(1);
    let mut rustc = Command::new(args.next().context("cargo named no compiler")?);
    let args: Vec<OsString> = args.collect();
    let var = |name| env::var(name).unwrap_or_default();
    let is_metadata = |arg: &OsString| arg.as_encoded_bytes().starts_with(b"metadata=");
    if args.iter().any(|arg| arg == TARGET) && args.iter().any(is_metadata) {
        let (name, dir) = (var("CARGO_PKG_NAME"), var("CARGO_MANIFEST_DIR"));
        let metadata = OsString::from(format!("metadata={name}-{}", var("CARGO_PKG_VERSION")));
        rustc.args(
            args.iter()
                .map(|arg| if is_metadata(arg) { &metadata } else { arg }),
        );
        rustc.arg(format!("--remap-path-prefix={dir}={name}"));
    } else {
        rustc.args(args);
    }
    Err(rustc.exec()).context("cannot start rustc")
}
