//! Data goes to standard output, and everything else to standard error.

use std::io::{self, Write};

use crate::text::{escape, escape_json};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    /// For pasting into an issue
    Markdown,
}

pub(super) fn json(answer: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(escape_json(&serde_json::to_string_pretty(answer)?) + "\n")
}

/// The exit code matters more than a reader who has left.
pub(super) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}

/// A line on standard error. The message may hold text from outside.
pub(super) fn tell(level: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(escape).collect();
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{level}: {}", lines.join("\n  "));
}

/// `webhook-trace events | head` is no error.
pub(super) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
