//! Debian packages, unpacked instead of installed: this needs no root and changes no system.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::cache::{Cache, empty_dir};
use crate::process::{Run, which};

/// Unpacks `package` into `dir/root`, with the dependencies that this machine lacks.
pub fn unpack(package: &str, dir: &Path) -> Result<()> {
    let apt = Apt::updated()?;
    let plan = [
        "--simulate",
        "--reinstall",
        "--no-install-recommends",
        "install",
        package,
    ];
    let plan = apt.command("apt-get").args(plan).read()?;
    let packages = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    apt.extract(packages, dir)
}

/// Shell lines that let the programs in `dir` find what was unpacked with them.
pub fn environment(dir: &Path) -> String {
    if !dir.join("root/usr").exists() {
        return String::new();
    }
    let lib = format!("lib/{ARCH}-linux-gnu");
    let settings = [
        ("LD_LIBRARY_PATH", vec![lib.clone(), format!("usr/{lib}")]),
        ("XTABLES_LIBDIR", vec![format!("usr/{lib}/xtables")]),
        ("QEMU_MODULE_DIR", vec![format!("usr/{lib}/qemu")]),
    ];
    let export = |(name, dirs): (&str, Vec<String>)| {
        let dirs = dirs
            .iter()
            .map(|sub| dir.join("root").join(sub))
            .filter(|dir| dir.exists());
        let dirs: Vec<_> = dirs.map(|dir| dir.display().to_string()).collect();
        (!dirs.is_empty()).then(|| format!("export {name}='{}'\n", dirs.join(":")))
    };
    settings.into_iter().filter_map(export).collect()
}

/// apt, with package lists of its own in the cache.
pub struct Apt {
    lists: String,
}

impl Apt {
    pub fn updated() -> Result<Self> {
        ensure!(
            which("apt-get").is_some(),
            "this is not a Debian or Ubuntu system"
        );
        let lists = Cache::open()?
            .ensure("apt-lists", |_| Ok(()))?
            .join("lists");
        fs::create_dir_all(lists.join("partial"))?;
        let apt = Self {
            lists: format!("Dir::State::Lists={}", lists.display()),
        };
        // One unreachable third-party source fails the update. A list that matters fails the download.
        apt.command("apt-get").arg("update").output()?;
        Ok(apt)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").args(["-o", &self.lists]);
        command.args([
            "-o",
            "Dir::Cache::pkgcache=",
            "-o",
            "Dir::Cache::srcpkgcache=",
        ]);
        command
    }

    /// Unpacks exactly `packages` into `dir/root`. apt checks their signatures.
    pub fn extract<'a>(
        &self,
        packages: impl IntoIterator<Item = &'a str>,
        dir: &Path,
    ) -> Result<()> {
        let downloads = dir.join("downloads");
        empty_dir(&downloads)?;
        let mut download = self.command("apt-get");
        download
            .args(["-qq", "download"])
            .args(packages)
            .current_dir(&downloads)
            .run_quietly()?;
        for file in fs::read_dir(&downloads)? {
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(file?.path())
                .arg(dir.join("root"))
                .run()?;
        }
        Ok(fs::remove_dir_all(downloads)?)
    }
}
