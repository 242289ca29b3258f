//! Log output. A thread of its own writes it, so a standard error that nobody reads costs lines,
//! and never holds up a request or the exit. `tracing-appender` would not do: if its queue is full at
//! the exit, it prints that to standard output, and hangs when that is the same unread pipe.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt::Display,
    io::{self, IsTerminal, Write, stderr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

use tracing::{level_filters::LevelFilter, warn};
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, prelude::*};

/// Room for thousands of triggers that fail at once, in a few MiB.
const MAX_QUEUED: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct LogOptions {
    /// The form of log lines; RUST_LOG filters them
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(crate) fn install(options: &LogOptions) -> LogGuard {
    let (lines, queued) = sync_channel(MAX_QUEUED);
    let queue = Arc::new(LogQueue { lines, unwritten: 0.into(), dropped: 0.into() });
    let writer = queue.clone();
    let hook = queue.clone();
    thread::spawn(move || writer.drain(&queued));
    std::panic::set_hook(Box::new(move |panic| {
        hook.note(panic);
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            hook.note(backtrace);
        }
    }));

    let layer = fmt::layer().with_writer(queue.clone());
    let layer = match options.log_format {
        Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    let wanted =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Other libraries log hosts, URLs and bodies, which can come from Secrets, so no RUST_LOG lets
    // them through.
    let safe = Targets::new().with_target("queue_scaler", LevelFilter::TRACE);
    tracing_subscriber::registry().with(layer).with(safe).with(wanted).init();
    LogGuard(queue)
}

/// When dropped, also by a panic, it waits a moment for the queued lines to be written.
#[must_use]
pub(crate) struct LogGuard(Arc<LogQueue>);

impl LogGuard {
    /// A line that is no log event, and that no filter drops.
    pub(crate) fn note(&self, line: impl Display) {
        self.0.note(line);
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.0.unwritten.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

struct LogQueue {
    lines: SyncSender<Vec<u8>>,
    unwritten: AtomicUsize,
    dropped: AtomicUsize,
}

impl LogQueue {
    fn note(&self, line: impl Display) {
        self.push(format!("{line}\n").into());
    }

    fn push(&self, line: Vec<u8>) {
        self.unwritten.fetch_add(1, Ordering::Relaxed);
        if self.lines.try_send(line).is_err() {
            self.unwritten.fetch_sub(1, Ordering::Relaxed);
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn drain(&self, queued: &Receiver<Vec<u8>>) {
        for line in queued {
            stderr().write_all(&line).ok();
            // Report dropped lines only once the queue has room again, or the report would be dropped too.
            if self.unwritten.load(Ordering::Relaxed) <= MAX_QUEUED / 2
                && let lines @ 1.. = self.dropped.swap(0, Ordering::Relaxed)
            {
                warn!(lines, "log lines were dropped, because standard error was not read in time");
            }
            self.unwritten.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// The formatter hands over each event in one write.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
