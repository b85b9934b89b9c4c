//! Reads a capture with the tools that a network team has.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::host::command;

#[derive(Debug)]
pub struct Frame {
    pub interface: String,
    pub comment: String,
    /// As tshark draws them, with the dots left out: `S`, `AS`, `AP`.
    pub flags: String,
    pub protocols: String,
    pub length: usize,
    pub captured: usize,
    pub payload: usize,
    pub time: f64,
}

const FIELDS: [&str; 8] = [
    "frame.interface_name",
    "frame.comment",
    "tcp.flags.str",
    "frame.protocols",
    "frame.len",
    "frame.cap_len",
    "tcp.len",
    "frame.time_relative",
];

/// Fails unless tshark and tcpdump both read all of it, and it holds no more than headers.
pub fn read(path: &Path) -> Result<Vec<Frame>> {
    let run = |program, args: &[&str]| {
        let mut reader = command(program);
        let output = reader
            .args(["-n", "-r", "-"])
            .args(args)
            .stdin(File::open(path)?)
            .output()?;
        ensure!(
            output.status.success(),
            "{program}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    };
    let mut args = vec!["-d", "udp.port==8472,vxlan", "-T", "fields"];
    args.extend(FIELDS.iter().flat_map(|field| ["-e", field]));
    let frames = run("tshark", &args)?;
    let frames = frames.lines().map(frame).collect::<Result<Vec<_>>>()?;
    let dump = run("tcpdump", &["-Z", "root"])?;
    ensure!(dump.matches("Flags [").count() == frames.len(), "{dump}");
    ensure!(
        frames
            .iter()
            .all(|it| it.length == it.captured + it.payload)
            && frames.is_sorted_by_key(|it| it.time),
        "{frames:#?}"
    );
    Ok(frames)
}

fn frame(line: &str) -> Result<Frame> {
    let fields: [_; FIELDS.len()] =
        (line.split('\t').collect::<Vec<_>>().try_into().ok()).context(line.to_owned())?;
    let [
        interface,
        comment,
        flags,
        protocols,
        length,
        captured,
        payload,
        time,
    ] = fields;
    Ok(Frame {
        interface: interface.to_owned(),
        comment: comment.to_owned(),
        flags: flags.chars().filter(char::is_ascii_alphabetic).collect(),
        protocols: protocols.to_owned(),
        length: length.parse()?,
        captured: captured.parse()?,
        payload: payload.parse().with_context(|| line.to_owned())?,
        time: time.parse()?,
    })
}

/// Fails unless there is a frame for each of `expected`: its interface, its flags, and words of its comment.
pub fn has(frames: &[Frame], expected: &[(&str, &str, &str)]) -> Result<()> {
    for &(interface, flags, words) in expected {
        let is_it = |it: &Frame| {
            it.interface == interface && it.flags == flags && it.comment.contains(words)
        };
        ensure!(
            frames.iter().any(is_it),
            "no {flags} at {interface} with {words:?}: {frames:#?}"
        );
    }
    Ok(())
}
