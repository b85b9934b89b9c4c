//! The `bpf` system call, for looking at the programs and maps of a process from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use nix::libc;

/// # Safety
///
/// `attributes` must be what `command` takes, and its pointers valid for what the kernel does.
pub(crate) unsafe fn call<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the kernel touches no more than the given size, and the caller vouches for the content.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    i32::try_from(result)
        .ok()
        .filter(|result| *result >= 0)
        .ok_or_else(io::Error::last_os_error)
}

/// For commands that make a descriptor.
///
/// # Safety
///
/// As for [`call`].
pub(crate) unsafe fn open<T>(command: i32, mut attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call. Its descriptor is new, so nothing else owns it.
    unsafe { call(command, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Object {
    Program(u32),
    Map(u32),
}

/// What `fdinfo` says of an object.
pub type Facts = BTreeMap<String, u64>;

impl Object {
    pub fn held_by(pid: u32) -> Result<BTreeMap<Self, Facts>> {
        let mut objects = BTreeMap::<_, Facts>::new();
        for file in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            let text = fs::read_to_string(file?.path()).unwrap_or_default();
            let pairs = text.lines().filter_map(|line| line.split_once(':'));
            let facts: Facts = pairs
                .filter_map(|(key, value)| Some((key.to_owned(), value.trim().parse().ok()?)))
                .collect();
            let id = |key: &str| facts.get(key).and_then(|id| u32::try_from(*id).ok());
            if let Some(object) = id("prog_id")
                .map(Self::Program)
                .or(id("map_id").map(Self::Map))
            {
                objects.entry(object).or_default().extend(facts);
            }
        }
        Ok(objects)
    }

    /// Those of `objects` that the kernel still has.
    pub fn alive(objects: impl IntoIterator<Item = Self>) -> Result<BTreeSet<Self>> {
        let mut alive = BTreeSet::new();
        for object in objects {
            match object.open() {
                Ok(_) => drop(alive.insert(object)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot look for {object:?}"));
                }
            }
        }
        Ok(alive)
    }

    fn open(self) -> io::Result<OwnedFd> {
        const PROG_GET_FD_BY_ID: i32 = 13;
        const MAP_GET_FD_BY_ID: i32 = 14;
        let (command, id) = match self {
            Self::Program(id) => (PROG_GET_FD_BY_ID, id),
            Self::Map(id) => (MAP_GET_FD_BY_ID, id),
        };
        // SAFETY: both commands take an id, and no pointer.
        unsafe { open(command, id) }
    }

    /// Runs a program once on an Ethernet frame, and gives its verdict.
    pub fn test_run(self, frame: &[u8]) -> io::Result<u32> {
        const PROG_TEST_RUN: i32 = 10;
        let program = self.open()?;
        let len = u64::try_from(frame.len()).map_err(io::Error::other)?;
        // The descriptor and the verdict; the sizes in and out; the data.
        let mut attributes = [fd_word(&program), len, frame.as_ptr() as u64];
        // SAFETY: the only pointer is to `frame`, with its length, and is only read.
        unsafe { call(PROG_TEST_RUN, &mut attributes) }?;
        u32::try_from(attributes[0] >> 32).map_err(io::Error::other)
    }

    /// How many keys a map has.
    pub fn entries(self, facts: &Facts) -> Result<usize> {
        const MAP_GET_NEXT_KEY: i32 = 4;
        let map = self.open()?;
        let mut key = vec![0_u8; facts["key_size"].try_into()?];
        let key = key.as_mut_ptr() as u64;
        // With no key to go on from, it gives the first.
        let (mut attributes, mut count) = ([fd_word(&map), 0, key], 0);
        while count < facts["max_entries"] {
            // SAFETY: the buffer has the size that the kernel gave for this map's keys.
            if unsafe { call(MAP_GET_NEXT_KEY, &mut attributes) }.is_err() {
                break;
            }
            (attributes[1], count) = (key, count + 1);
        }
        Ok(count.try_into()?)
    }

    /// Sets every bit of an array's first element.
    pub fn fill(self, facts: &Facts) -> Result<()> {
        const MAP_UPDATE_ELEM: i32 = 2;
        let (map, key) = (self.open()?, 0_u32);
        anyhow::ensure!(facts["key_size"] == 4, "{self:?} is no array");
        let value = vec![u8::MAX; facts["value_size"].try_into()?];
        let mut attributes = [fd_word(&map), &raw const key as u64, value.as_ptr() as u64];
        // SAFETY: the key and the value have the sizes that the kernel gave for this map.
        unsafe { call(MAP_UPDATE_ELEM, &mut attributes) }?;
        Ok(())
    }
}

/// How many programs a process keeps attached.
pub fn links_held_by(pid: u32) -> Result<usize> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
    let texts = files.filter_map(|file| fs::read_to_string(file.path()).ok());
    Ok(texts.filter(|text| text.contains("link_id:")).count())
}

/// The attach types under which `cgroup` itself has programs.
pub fn hooks_in_use(cgroup: &Path) -> Result<Vec<u32>> {
    const PROG_QUERY: i32 = 16;
    let cgroup = OwnedFd::from(fs::File::open(cgroup)?);
    let mut in_use = Vec::new();
    for attach_type in 0..64 {
        // The cgroup and the type; flags; no buffer for ids; the count; room for later fields.
        let mut attributes = [0_u64; 8];
        attributes[0] = fd_word(&cgroup) | u64::from(attach_type) << 32;
        // SAFETY: the kernel writes only the flags and the count, as every pointer is null.
        let is_of_cgroups = unsafe { call(PROG_QUERY, &mut attributes) }.is_ok();
        if is_of_cgroups && attributes[3] != 0 {
            in_use.push(attach_type);
        }
    }
    Ok(in_use)
}

/// The kernel times every program's runs for as long as the descriptor is open.
pub fn time_runs() -> io::Result<OwnedFd> {
    const ENABLE_STATS: i32 = 32;
    // SAFETY: this command takes one number, and no pointer.
    unsafe { open(ENABLE_STATS, 0_u32) }
}

pub(crate) fn fd_word(fd: &OwnedFd) -> u64 {
    fd.as_raw_fd().cast_unsigned().into()
}
