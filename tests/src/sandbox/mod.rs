//! Confines a program that uses the lab, so that nothing outlives it.
//!
//! ```text
//! the process that was started    waits, and passes on the exit code
//! ├── sweeper                     own session; removes the scratch space when its parent is gone
//! └── init                        PID 1 of new PID, mount and network namespaces; dies with its parent
//!     └── the program             returns from `enter`
//! ```
//!
//! When init dies the kernel ends every process below it, and their namespaces, mounts, devices
//! and firewall rules go with them. Only two empty directory trees are left for the sweeper.

mod scratch;

use std::io::{self, Read};
use std::process::exit;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, geteuid, setsid};

use crate::host::mount_new;
pub use scratch::Scratch;

static SCRATCH: OnceLock<Scratch> = OnceLock::new();

/// Moves the rest of the program into the sandbox. Call it before any thread is started.
pub fn enter() -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "the lab needs root to create namespaces and load eBPF programs. Use `cargo xtask test` \
         or `cargo xtask demo`, which ask for it"
    );
    ensure!(
        std::fs::read_dir("/proc/self/task")?.count() == 1,
        "the sandbox must be entered before any thread is started"
    );
    let scratch = Scratch::create()?;

    let (mut parent_gone, parent_alive) = io::pipe()?;
    let Some(sweeper) = fork()? else {
        drop(parent_alive);
        // A signal to the whole process group must not reach the one who cleans up after it.
        setsid()?;
        parent_gone.read_to_end(&mut Vec::new())?;
        if let Err(error) = scratch.remove() {
            eprintln!("cannot clean up after the lab: {error:#}");
        }
        exit(0);
    };

    unshare(CloneFlags::CLONE_NEWPID).context(
        "cannot create a PID namespace. The lab needs CAP_SYS_ADMIN: in a container, run it \
         privileged",
    )?;
    if let Some(init) = fork()? {
        let code = exit_code_of(init, Some(init));
        drop(parent_alive);
        exit_code_of(sweeper, Some(sweeper));
        exit(code);
    }
    set_pdeathsig(Signal::SIGKILL)?;
    drop(parent_alive);

    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)?;
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(None::<&str>, "/", None::<&str>, private, None::<&str>)?;
    mount_new("proc", "/proc")?;
    mount_new("tmpfs", &scratch.dir)?;
    if let Some(program) = fork()? {
        exit(exit_code_of(program, None));
    }
    SCRATCH.get_or_init(|| scratch);
    Ok(())
}

/// The sandbox's directory and cgroup.
pub fn scratch() -> Result<&'static Scratch> {
    SCRATCH.get().context("the sandbox has not been entered")
}

/// Returns the child's ID in the parent, and `None` in the child.
fn fork() -> Result<Option<Pid>> {
    // SAFETY: `enter` has checked that there is one thread, so the child inherits no held lock.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Reaps `among` (any child, if `None`) until `child` has ended.
fn exit_code_of(child: Pid, among: Option<Pid>) -> i32 {
    loop {
        match waitpid(among, None) {
            Ok(WaitStatus::Exited(pid, code)) if pid == child => return code,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == child => return 128 + signal as i32,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return 1,
        }
    }
}
