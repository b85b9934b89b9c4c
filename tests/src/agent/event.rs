//! Events as a user of `events -o json` reads them.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::host::Process;

#[derive(Clone, Deserialize)]
pub struct Event {
    pub version: u32,
    pub time: String,
    pub node: String,
    pub side: String,
    pub stage: String,
    pub outcome: String,
    pub result: String,
    pub connection: Option<String>,
    pub backend: String,
    pub webhooks: Vec<Value>,
    pub caller: Caller,
    pub dialed: Option<SocketAddr>,
    pub endpoint: Option<Endpoint>,
    pub duration_ms: Option<f64>,
    pub retransmits: Option<u32>,
    pub drop_reason: Option<String>,
    /// The line that it was read from.
    #[serde(skip)]
    pub line: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Caller {
    pub kind: String,
    pub address: Option<SocketAddr>,
    pub process: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub pod: Option<String>,
    pub node: Option<String>,
}

impl Event {
    pub fn parse(line: &str) -> Result<Self> {
        let event = serde_json::from_str(line).with_context(|| format!("not an event: {line}"))?;
        Ok(Self {
            line: line.trim_end().to_owned(),
            ..event
        })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

/// A running `events --follow -o json`, and all that it has printed.
pub(super) struct Feed {
    process: Process,
    output: BufReader<File>,
    line: String,
    events: Vec<Event>,
}

impl Feed {
    pub fn new(process: Process) -> Result<Self> {
        Ok(Self {
            output: BufReader::new(File::open(process.stdout_path())?),
            process,
            line: String::new(),
            events: Vec::new(),
        })
    }

    pub fn read(&mut self) -> Result<&[Event]> {
        self.process.ensure_running()?;
        while self.output.read_line(&mut self.line)? > 0 {
            if self.line.ends_with('\n') {
                self.events
                    .push(Event::parse(&std::mem::take(&mut self.line))?);
            }
        }
        Ok(&self.events)
    }
}
