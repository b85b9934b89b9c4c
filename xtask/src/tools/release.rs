//! A project's own release, checked against the checksums published beside it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::digest::sha256;
use crate::process::Run;

pub struct Download {
    /// A URL, in which `{arch}` is filled in.
    pub directory: &'static str,
    /// A `.tar.gz` or a bare program, in which `{arch}`, `{machine}` and `{program}` are filled in.
    pub file: &'static str,
    /// Holds one digest or is in `sha256sum` format. `{file}` is filled in.
    pub checksums: &'static str,
}

impl Download {
    pub fn fetch<'a>(&self, programs: impl Iterator<Item = &'a str>, dir: &Path) -> Result<()> {
        let arch = Arch::host()?.name();
        let directory = self.directory.replace("{arch}", arch);
        let file = self
            .file
            .replace("{arch}", arch)
            .replace("{machine}", Arch::host()?.machine());
        let files: BTreeSet<_> = programs
            .map(|name| file.replace("{program}", name))
            .collect();
        for file in files {
            let checksums = self.checksums.replace("{file}", &file);
            let checksums = curl(&format!("{directory}/{checksums}")).read()?;
            let expected = published(&checksums, &file)
                .with_context(|| format!("{directory} publishes no checksum for {file}"))?;
            let path = dir.join(&file);
            curl(&format!("{directory}/{file}"))
                .arg("--output")
                .arg(&path)
                .run()?;
            let actual = sha256(&path)?;
            ensure!(
                actual == expected,
                "{file} has the checksum {actual}, not {expected}"
            );
            if file.ends_with(".tar.gz") {
                let mut tar = Command::new("tar");
                tar.args(["--no-same-owner", "-xzf", &file])
                    .current_dir(dir)
                    .run()?;
                fs::remove_file(path)?;
            } else {
                fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
            }
        }
        Ok(())
    }
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--proto-redir",
        "=https",
    ]);
    curl.args(["--connect-timeout", "20", "--retry", "2", url]);
    curl
}

fn published<'a>(checksums: &'a str, file: &str) -> Option<&'a str> {
    checksums.lines().find_map(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [digest] => Some(digest),
            [digest, name] if name.trim_start_matches('*') == file => Some(digest),
            _ => None,
        },
    )
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use tempfile::{TempDir, tempdir};

    use super::*;

    /// Serves `dir` on loopback, and fetches `file` from it as the program `tool`.
    fn fetch(dir: &Path, file: &'static str, checksums: &'static str) -> Result<TempDir> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let directory = format!("http://{}", listener.local_addr()?).leak();
        let dir = dir.to_owned();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = fs::read(dir.join(&head[0].split(' ').nth(1).unwrap()[1..]));
                let status = if body.is_ok() { 200 } else { 404 };
                write!(stream, "HTTP/1.0 {status} \r\n\r\n").unwrap();
                stream.write_all(&body.unwrap_or_default()).unwrap();
            }
        });
        let out = tempdir()?;
        Download {
            directory,
            file,
            checksums,
        }
        .fetch(["tool"].into_iter(), out.path())?;
        Ok(out)
    }

    fn site() -> TempDir {
        let site = tempdir().unwrap();
        let script = "printf '#!/bin/sh\\necho ran' >tool; chmod +x tool; tar -czf all.tar.gz tool
            sha256sum tool all.tar.gz >SUMS; sha256sum tool | cut -c-64 >tool.sha256";
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&site)
            .run()
            .unwrap();
        site
    }

    #[test]
    fn programs_and_archives_arrive_executable() {
        let site = site();
        for (file, checksums) in [("{program}", "{file}.sha256"), ("all.tar.gz", "SUMS")] {
            let out = fetch(site.path(), file, checksums).unwrap();
            assert_eq!(
                Command::new(out.path().join("tool")).read().unwrap(),
                "ran\n"
            );
        }
    }

    #[test]
    fn a_file_that_is_altered_unlisted_or_missing_is_refused() {
        let site = site();
        let error = |file, sums| fetch(site.path(), file, sums).unwrap_err().to_string();
        fs::write(site.path().join("tool"), "altered").unwrap();
        assert!(error("tool", "SUMS").contains("has the checksum"));
        assert!(error("tool.sha256", "SUMS").contains("publishes no checksum"));
        assert!(error("tool", "missing").contains("failed"));
    }
}
