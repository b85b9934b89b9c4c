//! The commands of the `bpf` system call that aya does not offer.

use std::{
    fs, io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use nix::libc;

/// # Safety
///
/// `attributes` must be the start of what `command` takes, and its pointers valid for what the
/// kernel does with them.
pub(super) unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the content.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    i32::try_from(result)
        .ok()
        .filter(|result| *result >= 0)
        .ok_or_else(io::Error::last_os_error)
}

/// The program stays on the cgroup, beside any others, until the link is dropped.
pub(super) fn link(
    program: BorrowedFd,
    cgroup: BorrowedFd,
    attach_type: u32,
) -> io::Result<OwnedFd> {
    const LINK_CREATE: i32 = 28;
    let mut attributes = [word(program), word(cgroup), attach_type];
    // SAFETY: the command begins with these three numbers. Its descriptor is new, so it is ours.
    unsafe { bpf(LINK_CREATE, &mut attributes).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// The program stays on the tracepoint that it was loaded for, until the link is dropped.
pub(super) fn trace(program: BorrowedFd) -> io::Result<OwnedFd> {
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    let mut attributes = [0, 0, word(program), 0];
    // SAFETY: the pointer to a name is null. The descriptor is new, so it is ours.
    unsafe { bpf(RAW_TRACEPOINT_OPEN, &mut attributes).map(|link| OwnedFd::from_raw_fd(link)) }
}

/// Runs that the kernel skipped because the program was already running on that CPU.
pub(super) fn skipped_runs(program: BorrowedFd) -> u64 {
    let path = format!("/proc/self/fdinfo/{}", program.as_raw_fd());
    let info = fs::read_to_string(path).unwrap_or_default();
    let mut counts = info
        .lines()
        .filter_map(|line| line.strip_prefix("recursion_misses:"));
    counts.find_map(|it| it.trim().parse().ok()).unwrap_or(0)
}

/// Whether the cgroup has a program of this type that was not attached to run beside others.
pub(super) fn has_exclusive_program(cgroup: BorrowedFd, attach_type: u32) -> io::Result<bool> {
    const PROG_QUERY: i32 = 16;
    const ALLOW_MULTI: u32 = 2;
    // Some kernels write to all of this command's fields, whatever size they are given.
    let mut attributes = [0; 16];
    (attributes[0], attributes[1]) = (word(cgroup), attach_type);
    // SAFETY: every pointer is null, which asks only for the flags and the count.
    unsafe { bpf(PROG_QUERY, &mut attributes) }?;
    let (flags, count) = (attributes[3], attributes[6]);
    Ok(count > 0 && flags & ALLOW_MULTI == 0)
}

pub(super) fn word(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}
