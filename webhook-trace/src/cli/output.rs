//! Data goes to standard output, and everything else to standard error.

use std::io::{self, Write};

use crate::text::escape;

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
