//! Figures, and what the kernel knows of the server's process.

use std::{fmt, fs, time::Duration};

use crate::support::Scaler;

/// What a figure is compared with.
#[derive(Clone, Copy)]
pub(crate) enum Baseline {
    WorkedOut,
    BuiltIn,
    DirectReader,
    PlainQueues,
    Undisturbed,
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WorkedOut => "worked out from the polls",
            Self::BuiltIn => "the built-in trigger under KEDA",
            Self::DirectReader => "a direct reader",
            Self::PlainQueues => "plain queues",
            Self::Undisturbed => "while nobody asks for the page",
        })
    }
}

pub(crate) struct Figure {
    name: &'static str,
    value: f64,
    at_least: Option<f64>,
    at_most: Option<f64>,
    baseline: Option<(Baseline, f64)>,
}

impl Figure {
    pub(crate) fn new(name: &'static str, value: f64) -> Self {
        Self { name, value, at_least: None, at_most: None, baseline: None }
    }

    pub(crate) fn at_least(self, target: f64) -> Self {
        Self { at_least: Some(target), ..self }
    }

    pub(crate) fn at_most(self, target: impl Into<Option<f64>>) -> Self {
        Self { at_most: target.into(), ..self }
    }

    pub(crate) fn baseline(self, kind: Baseline, value: f64) -> Self {
        Self { baseline: Some((kind, value)), ..self }
    }

    pub(crate) fn is_met(&self) -> bool {
        self.at_least.is_none_or(|target| self.value >= target)
            && self.at_most.is_none_or(|target| self.value <= target)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<44}{:>10.2}", self.name, self.value)?;
        for (label, number) in [("target ≥", self.at_least), ("target ≤", self.at_most)] {
            if let Some(number) = number {
                write!(f, "  {label} {number:.2}")?;
            }
        }
        if let Some((kind, value)) = self.baseline {
            write!(f, "  baseline {value:.2} ({kind})")?;
        }
        f.write_str(if self.is_met() { "" } else { "  MISSED" })
    }
}

/// The median and the worst, in seconds.
pub(crate) fn spread(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort_unstable();
    (times[times.len() / 2].as_secs_f64(), times[times.len() - 1].as_secs_f64())
}

/// The most resident memory that the process has ever had, in MiB.
pub(crate) fn peak_memory(scaler: &Scaler) -> f64 {
    peak_memory_of(scaler.pid())
}

pub(crate) fn peak_memory_of(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    kib.unwrap() / 1024.0
}

/// User and system time so far, in seconds. Linux reports hundredths.
pub(crate) fn cpu_time(scaler: &Scaler) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", scaler.pid())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
