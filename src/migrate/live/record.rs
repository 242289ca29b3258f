//! What `--apply` has done to each object: told as it happens, and kept for `--json`.

use serde::Serialize;

use super::plan::ObjectPlan;
use crate::{
    base::{Terminal, Tone, output},
    manifest,
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ApplyOutcome {
    Proved,
    /// Changed, but KEDA shows no proof for a ScaledJob or a paused object.
    Unproved,
    Failed,
    NotReached,
}

#[derive(Serialize)]
pub(super) struct ObjectRecord {
    object: String,
    outcome: ApplyOutcome,
    message: String,
}

pub(super) struct Record {
    pub(super) objects: Vec<ObjectRecord>,
    /// Whether standard output is kept for JSON, so that lines go to standard error.
    is_json: bool,
}

impl Record {
    pub(super) fn new(is_json: bool) -> Self {
        Self { objects: Vec::new(), is_json }
    }

    /// A closed pipe must not end the run between a change and its put-back.
    pub(super) fn say(&self, line: &str) {
        let line = self.terminal().line(line);
        match self.is_json {
            true => output::note(line.trim_end()),
            false => drop(output::print(&line)),
        }
    }

    /// Also says `message` after `heading`, for an object that was reached.
    pub(super) fn add(
        &mut self,
        plan: &ObjectPlan,
        heading: &str,
        outcome: ApplyOutcome,
        message: &str,
    ) {
        let paint = |tone, word| self.terminal().paint(tone, word);
        let verdict = match outcome {
            ApplyOutcome::Proved => Some(paint(Tone::Good, "proved")),
            ApplyOutcome::Unproved => {
                Some(format!("{}; {message}", paint(Tone::Warning, "changed")))
            }
            ApplyOutcome::Failed => Some(format!("{}: {message}", paint(Tone::Bad, "FAILED"))),
            ApplyOutcome::NotReached => None,
        };
        if let Some(verdict) = verdict {
            self.say(&format!("{heading}: {verdict}"));
        }
        let object = manifest::name(&plan.scalable);
        self.objects.push(ObjectRecord { object, outcome, message: message.into() });
    }

    pub(super) fn count(&self, outcome: ApplyOutcome) -> usize {
        self.objects.iter().filter(|object| object.outcome == outcome).count()
    }

    /// Whether some objects have failed and none was proved, as when KEDA cannot reach the scaler.
    pub(super) fn has_only_failures(&self) -> bool {
        self.count(ApplyOutcome::Failed) > 0 && self.count(ApplyOutcome::Proved) == 0
    }

    fn terminal(&self) -> Terminal {
        if self.is_json { Terminal::stderr() } else { Terminal::stdout() }
    }
}
