//! A network namespace, kept alive by a descriptor and so never visible to the machine.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};

use super::command;

#[derive(Clone)]
pub struct Netns(Arc<File>);

impl Netns {
    pub fn create() -> Result<Self> {
        let net = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
        })?;
        // Addresses must work at once, and side-by-side scenarios must not share an ICMP budget.
        net.sysctl(&[
            ("ipv6/conf/default/accept_dad", "0"),
            ("ipv6/icmp/ratelimit", "0"),
            ("ipv4/icmp_ratemask", "0"),
        ])?;
        net.ip("link set lo up")?;
        Ok(net)
    }

    /// Runs `work` on a thread inside the namespace. Its sockets and children stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// What `ip link … netns` takes to name this namespace.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sets keys under `/proc/sys/net`, all of which belong to this namespace alone.
    pub fn sysctl(&self, settings: &[(&str, &str)]) -> Result<()> {
        self.enter(|| {
            settings.iter().try_for_each(|(key, value)| {
                fs::write(format!("/proc/sys/net/{key}"), value)
                    .with_context(|| format!("cannot set net/{key}"))
            })
        })
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, commands: &str) -> Result<()> {
        self.tool(&["ip", "-batch", "-"], commands).map(drop)
    }

    pub fn nft(&self, script: &str) -> Result<()> {
        self.tool(&["nft", "-f", "-"], script).map(drop)
    }

    /// Drops, for good, the packets that `matching` selects at the netfilter hook `hook`.
    pub fn wall(&self, hook: &str, matching: &str) -> Result<()> {
        self.nft(&format!(
            "table inet wall {{\nchain {hook} {{\ntype filter hook {hook} priority \
             filter;\n{matching} drop\n}}\n}}"
        ))
    }

    /// The device lasts as long as the file. Nobody reads it, so it keeps its first 500 packets.
    #[expect(unsafe_code, reason = "only an ioctl makes a TUN device with a reader")]
    pub fn open_tun(&self, name: &str) -> Result<File> {
        const TUN_WITHOUT_PREFIX: u16 = 0x1001;
        // A `struct ifreq`: the name, and then the flags.
        let mut request = [0; 40];
        request[..name.len()].copy_from_slice(name.as_bytes());
        request[16..18].copy_from_slice(&TUN_WITHOUT_PREFIX.to_ne_bytes());
        self.enter(|| {
            let tun = File::options()
                .read(true)
                .write(true)
                .open("/dev/net/tun")?;
            // SAFETY: the request has the size that the command reads and writes.
            Errno::result(unsafe {
                libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request)
            })?;
            Ok(tun)
        })
    }

    /// Runs a network tool on `input`, and returns what it printed.
    pub fn tool(&self, words: &[&str], input: &str) -> Result<String> {
        self.enter(|| {
            let mut child = command(words[0])
                .args(&words[1..])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .with_context(|| format!("cannot run {}. Is it on PATH?", words[0]))?;
            let mut stdin = child.stdin.take().context("no standard input")?;
            if !input.is_empty() {
                writeln!(stdin, "{input}")?;
            }
            drop(stdin);
            let output = child.wait_with_output()?;
            ensure!(
                output.status.success(),
                "`{}` failed: {}\n{input}",
                words.join(" "),
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(String::from_utf8(output.stdout)?)
        })
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|p| panic::resume_unwind(p))
}
