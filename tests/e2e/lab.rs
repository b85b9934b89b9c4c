//! The lab itself: it leaves nothing behind however it ends, and its demo works.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use webhook_trace_lab::cluster::{Lab, NodeId, Options};
use webhook_trace_lab::host::{Cgroup, Process, command};
use webhook_trace_lab::scenario::Setup;
use webhook_trace_lab::site::Site;
use webhook_trace_lab::{programs, sandbox, wait};

use crate::support::{Pace, Test, ensure_eq, tests};

const VICTIM_VARIABLE: &str = "WEBHOOK_TRACE_LAB_VICTIM";

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Heavy):
        cleans_up_after_ctrl_c,
        cleans_up_after_a_panic,
        cleans_up_after_kill,
        sweeps_up_after_a_killed_sweeper,
        says_that_it_needs_root,
        demo_shows_failures_and_ends,
    ]
}

/// Runs a lab for another test process to end. It panics when a file named `panic` appears.
pub fn be_victim_if_asked() {
    let Ok(extent) = std::env::var(VICTIM_VARIABLE) else {
        return;
    };
    let wait_for_the_end = || {
        println!("ready");
        wait::until("the end", || Ok(Path::new("panic").exists())).unwrap();
        panic!("as the test asked");
    };
    sandbox::enter().unwrap();
    if extent == "cluster" {
        let lab = Lab::start("victim", Options::default()).unwrap();
        let _webhook = Setup::default().install(&lab, "victim").unwrap();
        wait_for_the_end();
    }
    let site = Site::create("victim").unwrap();
    let node = site.boot(NodeId::Cp).unwrap();
    node.host.sh("setsid sleep 100 &").unwrap();
    wait_for_the_end();
}

/// A cgroup and a temporary directory that only the victim uses.
struct Ground<'a> {
    site: &'a Site,
    cgroup: Cgroup,
    tmp: PathBuf,
}

impl<'a> Ground<'a> {
    fn new(site: &'a Site) -> Result<Self> {
        let (cgroup, tmp) = (site.cgroup.child("ground")?, site.dir.join("tmp"));
        fs::create_dir(&tmp)?;
        Ok(Self { site, cgroup, tmp })
    }

    fn start_victim(&self, extent: &str) -> Result<Process> {
        // A shell that starts the tests in the background makes them ignore Ctrl-C.
        let script = r#"echo 0 > "$0/cgroup.procs" && exec env --default-signal=INT "$1""#;
        let mut victim = command("sh");
        victim
            .args(["-c", script])
            .arg(self.cgroup.path())
            .arg(std::env::current_exe()?);
        victim.env(VICTIM_VARIABLE, extent).env("TMPDIR", &self.tmp);
        victim.current_dir(&self.site.dir).process_group(0);
        let mut victim = Process::spawn(victim, &self.site.logs, "victim")?;
        victim.wait_for_output("ready")?;
        ensure!(self.has_processes()?);
        ensure_eq!(self.directories()?.len(), 2);
        Ok(victim)
    }

    fn has_processes(&self) -> Result<bool> {
        Ok(fs::read_to_string(self.cgroup.path().join("cgroup.events"))?.contains("populated 1"))
    }

    fn directories(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.cgroup.path())?.chain(fs::read_dir(&self.tmp)?);
        Ok(entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .collect())
    }

    /// Namespaces, and all that is in them, cannot outlive their processes.
    fn wait_until_clean(&self) -> Result<()> {
        wait::until("the victim's processes to end", || {
            Ok(!self.has_processes()?)
        })?;
        ensure_eq!(self.directories()?, Vec::<PathBuf>::new());
        Ok(())
    }
}

fn cleans_up_after_ctrl_c(site: &Site) -> Result<()> {
    let ground = Ground::new(site)?;
    let victim = ground.start_victim("node")?;
    killpg(Pid::from_raw(victim.id().try_into()?), Signal::SIGINT)?;
    ground.wait_until_clean()
}

fn cleans_up_after_a_panic(site: &Site) -> Result<()> {
    let ground = Ground::new(site)?;
    let victim = ground.start_victim("node")?;
    fs::write(site.dir.join("panic"), "")?;
    ensure_eq!(victim.finish()?.status.code(), Some(101));
    ground.wait_until_clean()
}

fn cleans_up_after_kill(site: &Site) -> Result<()> {
    let ground = Ground::new(site)?;
    let victim = ground.start_victim("cluster")?;
    victim.signal(Signal::SIGKILL)?;
    ground.wait_until_clean()
}

fn sweeps_up_after_a_killed_sweeper(site: &Site) -> Result<()> {
    let ground = Ground::new(site)?;
    let _first = ground.start_victim("node")?;
    fs::write(ground.cgroup.path().join("cgroup.kill"), "1")?;
    wait::until("the victim's processes to end", || {
        Ok(!ground.has_processes()?)
    })?;
    let left = ground.directories()?;
    ensure_eq!(left.len(), 2);

    let _second = ground.start_victim("node")?;
    ensure!(
        !left.iter().any(|path| path.exists()),
        "{left:?} were not swept up"
    );
    Ok(())
}

fn says_that_it_needs_root(site: &Site) -> Result<()> {
    // The checkout may be closed to other users.
    let lab = site.dir.join("lab");
    programs::copy(Path::new(env!("CARGO_BIN_EXE_lab")), &lab)?;
    let mut unprivileged = command("setpriv");
    unprivileged
        .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(lab)
        .arg("demo");
    let run = Process::spawn(unprivileged, &site.logs, "lab")?.finish()?;
    ensure!(
        !run.status.success() && run.stderr.contains("needs root"),
        "{run}"
    );
    Ok(())
}

fn demo_shows_failures_and_ends(site: &Site) -> Result<()> {
    let mut demo = command(env!("CARGO_BIN_EXE_lab"));
    demo.arg("demo")
        .env("WEBHOOK_TRACE_BIN", programs::product()?);
    let mut demo = Process::spawn(demo, &site.logs, "demo")?;
    demo.wait_for_output("Calling them")?;
    let shown = demo.finish()?.success()?;
    let (table, why) = shown.split_once("$ webhook-trace why").context("no why")?;
    for (backend, cause) in [
        ("cert-manager/", "healthy"),
        ("tyk/", "selector_too_broad"),
        ("load-balancer/", "ready_before_listening"),
        ("app-mesh/", "ready_before_listening"),
        ("ingress-nginx/", "dropped_in_network"),
        ("gatekeeper/", "bootstrap_deadlock"),
    ] {
        let has_row = table
            .lines()
            .any(|row| row.contains(backend) && row.contains(cause));
        ensure!(
            has_row && why.contains(cause),
            "the demo did not show {cause}:\n{shown}"
        );
    }
    Ok(())
}
