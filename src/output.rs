//! Standard output, which `println!` would panic on once a pipe is closed.

use std::io::{Write, stdout};

use crate::error::{Class, Result};

pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.map_err(|error| {
        Class::Unavailable.error(format!("standard output cannot be written: {error}"))
    })
}
