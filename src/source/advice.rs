//! What a user should know about a trigger, as far as its settings alone show it.

use super::SourceType;
use crate::trigger::{JobScaling, Settings};

#[derive(Default)]
pub(crate) struct Advice {
    /// Problems that do not stop the trigger.
    pub(crate) warnings: Vec<String>,
    pub(crate) notes: Vec<String>,
}

impl Advice {
    pub(crate) fn on(settings: &Settings) -> Self {
        let mut advice = Self { warnings: settings.warnings().collect(), notes: Vec::new() };
        if let Some(source) = SourceType::named(settings.schema.name) {
            (source.advise)(settings, &mut advice);
        }
        advice
    }

    /// Adds the advice for a ScaledJob whose value is a number of messages that includes those that
    /// Jobs are working on. Each Job takes `per_job` of them.
    pub(super) fn add_for_jobs(&mut self, settings: &Settings, scaling: JobScaling, per_job: f64) {
        let key = settings.target_keys().key;
        if let Some(target) = settings.target().ok().filter(|target| *target > per_job) {
            self.notes.push(format!(
                "The target is {target}, so up to that many waiting messages share one Job; if a Job takes no more than {per_job}, set {key} to that"
            ));
        }
        if scaling.is_accurate {
            self.warnings.push("The count includes the messages that Jobs are working on, so the strategy accurate starts more Jobs for them; use the default strategy, unless a Job removes its message as it starts".into());
        }
    }
}
