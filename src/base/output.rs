//! Standard output and error. The `print!` family would panic once a pipe is closed.

use std::io::{Write, stderr, stdout};

use super::{ErrorKind, Result};

pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.map_err(|error| {
        ErrorKind::Unavailable.error(format!("standard output cannot be written: {error}"))
    })
}

/// A line on standard error. Losing its reader is no reason to stop.
pub(crate) fn note(line: impl std::fmt::Display) {
    writeln!(stderr(), "{line}").ok();
}
