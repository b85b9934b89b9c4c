//! The history's file: a line with the format's version, then one JSON object per line.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Class;
use crate::{
    agent::files::{Versioned, set_aside, warn_unwritable},
    model::{Change, Event, OutcomeResult},
};

const VERSION: u32 = 1;
const HEADER: &[u8] = b"{\"version\":1}\n";

#[derive(Serialize, Deserialize)]
pub(super) struct Line<E = Event, C = Change> {
    pub(super) seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) event: Option<E>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) change: Option<C>,
}

/// As much of an event or a change as it takes to file it.
#[derive(Deserialize)]
struct Brief {
    time: Timestamp,
    backend: String,
    result: Option<OutcomeResult>,
}

pub(super) struct Head {
    pub(super) seq: u64,
    pub(super) time: Timestamp,
    pub(super) backend: String,
    pub(super) class: Class,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    at: u64,
    pub(super) len: u32,
}

pub(super) struct Log {
    path: PathBuf,
    file: Arc<File>,
    end: u64,
    limit: u64,
}

/// Reads the log as it was when this was made, also after a compaction has replaced it.
pub(super) struct Reader(Arc<File>);

impl Reader {
    pub(super) fn read(&self, span: Span) -> Option<Vec<u8>> {
        let mut bytes = vec![0; span.len as usize];
        self.0.read_exact_at(&mut bytes, span.at).ok()?;
        Some(bytes)
    }
}

pub(super) struct Rewritten {
    file: File,
    spans: Vec<Span>,
    end: u64,
}

impl Log {
    /// Calls `found` for each entry. Gives at most one warning.
    pub(super) fn open(path: PathBuf, limit: u64, found: impl FnMut(Head, Span)) -> Option<Self> {
        let opened = create(&path, false).or_else(|error| File::open(&path).map_err(|_| error));
        let file = opened
            .inspect_err(|error| warn_unwritable(&path, error))
            .ok()?;
        let mut log = Self {
            path,
            file: file.into(),
            end: 0,
            limit,
        };
        // What a compaction left when it was killed.
        let _ = fs::remove_file(log.spare_path());
        match log.load(found) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => log.fail(&error),
        }
        Some(log)
    }

    /// Returns false if the file is a newer release's, and so must be left as it is.
    fn load(&mut self, mut found: impl FnMut(Head, Span)) -> io::Result<bool> {
        let shown = self.path.display();
        let mut reader = BufReader::new(self.file.try_clone()?);
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line)?;
        match serde_json::from_slice::<Versioned>(&line) {
            Ok(Versioned { version: VERSION }) if line.ends_with(b"\n") => {
                self.end = line.len() as u64;
            }
            Ok(Versioned { version }) if version > VERSION => {
                tracing::warn!(
                    "{shown} has format {version}, from a newer release. It is left alone, and no \
                     history is saved"
                );
                return Ok(false);
            }
            _ => {
                if !HEADER.starts_with(&line) {
                    set_aside(&self.path, "it is not a history file");
                    self.file = create(&self.path, false)?.into();
                }
                return Ok(true);
            }
        }
        let (mut at, mut damaged) = (self.end, 0);
        loop {
            line.clear();
            let len = reader.read_until(b'\n', &mut line)?;
            match (len, head(&line).zip(len.try_into().ok())) {
                (0, _) => break,
                (_, Some((head, len))) => found(head, Span { at, len }),
                (_, None) => damaged += 1,
            }
            at += len as u64;
            if line.ends_with(b"\n") {
                self.end = at;
            }
        }
        if damaged > 0 {
            tracing::warn!(
                "{shown}: skipped damaged records: {damaged}. The rest of the history is kept"
            );
        }
        if at > self.end {
            self.file.set_len(self.end)?;
        }
        Ok(true)
    }

    pub(super) fn reader(&self) -> Reader {
        Reader(self.file.clone())
    }

    /// After a failure the next line goes to the same place, so a disk that frees up heals.
    pub(super) fn append(&mut self, line: &[u8]) -> Option<Span> {
        if self.end == 0 {
            self.write(HEADER)?;
        }
        let at = self.end;
        // Past the limit only if compacting has failed.
        (at + line.len() as u64 <= self.limit).then_some(())?;
        self.write(line)?;
        Some(Span {
            at,
            len: line.len().try_into().ok()?,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> Option<()> {
        if let Err(error) = self.file.write_all_at(bytes, self.end) {
            let _ = self.file.set_len(self.end);
            self.fail(&error);
            return None;
        }
        self.end += bytes.len() as u64;
        Some(())
    }

    /// The log and its compacted copy exist side by side, and together stay within the limit.
    pub(super) fn is_full(&self) -> bool {
        self.end > self.limit / 10 * 6
    }

    pub(super) fn room_after_compaction(&self) -> u64 {
        self.limit / 10 * 3
    }

    /// Writes a new log beside this one. A line that could not be read gets an empty span.
    pub(super) fn rewrite(
        &self,
        lines: impl Iterator<Item = Option<Vec<u8>>>,
    ) -> io::Result<Rewritten> {
        let mut writer = BufWriter::new(create(&self.spare_path(), true)?);
        writer.write_all(HEADER)?;
        let (mut spans, mut end) = (Vec::new(), HEADER.len() as u64);
        for line in lines.map(Option::unwrap_or_default) {
            writer.write_all(&line)?;
            spans.push(Span {
                at: end,
                len: line.len().try_into().map_err(io::Error::other)?,
            });
            end += line.len() as u64;
        }
        let file = writer.into_inner()?;
        // Or a power cut after the rename could leave an empty file in place of the history.
        file.sync_data()?;
        fs::rename(self.spare_path(), &self.path)?;
        Ok(Rewritten { file, spans, end })
    }

    pub(super) fn replace(&mut self, rewritten: io::Result<Rewritten>) -> Option<Vec<Span>> {
        match rewritten {
            Ok(Rewritten { file, spans, end }) => {
                (self.file, self.end) = (file.into(), end);
                Some(spans)
            }
            Err(error) => {
                let _ = fs::remove_file(self.spare_path());
                self.fail(&error);
                None
            }
        }
    }

    fn spare_path(&self) -> PathBuf {
        self.path.with_extension("new")
    }

    fn fail(&self, error: &io::Error) {
        warn_unwritable(&self.path, error);
    }
}

fn create(path: &Path, truncate: bool) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(truncate)
        .mode(0o600)
        .open(path)
}

fn head(line: &[u8]) -> Option<Head> {
    let line: Line<Brief, Brief> = serde_json::from_slice(line.strip_suffix(b"\n")?).ok()?;
    let class = match &line.event {
        Some(Brief {
            result: Some(OutcomeResult::Failure),
            ..
        }) => Class::Failure,
        Some(_) => Class::Success,
        None => Class::Change,
    };
    let Brief { time, backend, .. } = line.event.or(line.change)?;
    Some(Head {
        seq: line.seq,
        time,
        backend,
        class,
    })
}
