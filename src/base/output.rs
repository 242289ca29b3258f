//! Standard output and error. The `print!` family would panic once a pipe is closed.

use std::{
    io::{self, BufWriter, Write, stderr, stdout},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{ErrorKind, Result};

pub(crate) fn print(text: &str) -> Result<()> {
    write(|out| out.write_all(text.as_bytes()))
}

/// Prints the value as one line of JSON, without building it in memory first.
pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

fn write(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    contents(&mut out).and_then(|()| out.flush()).map_err(|error| {
        ErrorKind::Unavailable.error(format!("standard output cannot be written: {error}"))
    })
}

/// Writes a line to standard error. A failure is ignored, since a closed pipe is no reason to stop.
pub(crate) fn note(line: impl std::fmt::Display) {
    writeln!(stderr(), "{line}").ok();
}

/// A bar on standard error, if that is a terminal. It is cleared when it is dropped.
pub(crate) fn progress(label: &'static str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {pos}/{len} {bar:30} {elapsed}");
    let bar = ProgressBar::new(steps as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

/// Formats a number for people, with at most three decimals. A very small one keeps all its digits,
/// so that it is not shown as 0.
pub(crate) fn number(value: f64) -> String {
    let is_rounded = (0.001..1e12).contains(&value.abs());
    let shown = if is_rounded { (value * 1e3).round() / 1e3 } else { value };
    shown.to_string()
}
