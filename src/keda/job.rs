//! The fields of a Job that say whose it is, and how far it has come.

use std::time::SystemTime;

use serde::Deserialize;

use super::Kind;

#[derive(Deserialize)]
pub(crate) struct BatchJob {
    metadata: JobMeta,
    #[serde(default)]
    status: JobStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JobMeta {
    namespace: String,
    uid: String,
    labels: JobLabels,
    #[serde(default)]
    owner_references: Vec<JobOwner>,
}

#[derive(Deserialize)]
struct JobLabels {
    #[serde(rename = "scaledjob.keda.sh/name")]
    scaled_job: String,
}

#[derive(Deserialize)]
struct JobOwner {
    kind: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobStatus {
    start_time: Option<String>,
    completion_time: Option<String>,
    conditions: Vec<JobCondition>,
    /// Pods that are pending or running.
    active: u32,
    /// `None` in a cluster that does not count them.
    ready: Option<u32>,
    succeeded: u32,
    failed: u32,
}

#[derive(Deserialize)]
struct JobCondition {
    r#type: String,
    status: String,
}

/// When a Job that has not failed began to run, and when it succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct JobTimes {
    /// `None` while the Job is pending.
    pub(crate) began: Option<SystemTime>,
    pub(crate) succeeded: Option<SystemTime>,
}

impl BatchJob {
    /// KEDA puts the ScaledJob's name in it, and finds its own Jobs by it.
    pub(crate) const LABEL: &str = "scaledjob.keda.sh/name";

    pub(crate) fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// Its namespace and name.
    pub(crate) fn scaled_job(&self) -> (&str, &str) {
        (&self.metadata.namespace, &self.metadata.labels.scaled_job)
    }

    pub(crate) fn owner_uid(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter();
        Some(&owners.find(|owner| owner.kind == Kind::SCALED_JOB.name)?.uid)
    }

    /// Whether a pod runs or has run to its end, so that KEDA does not count the Job as pending.
    pub(crate) fn is_running(&self) -> bool {
        let JobStatus { active, ready, succeeded, .. } = self.status;
        ready.unwrap_or(active) > 0 || succeeded > 0
    }

    /// `SuccessCriteriaMet` comes just before `Complete`, which KEDA goes by. So the scaler knows first.
    pub(crate) fn has_succeeded(&self) -> bool {
        self.has("Complete") || self.has("SuccessCriteriaMet")
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has("Failed")
    }

    pub(crate) fn has_failed_pods(&self) -> bool {
        self.status.failed > 0
    }

    pub(crate) fn start_time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.status.start_time.as_ref()?).ok()
    }

    pub(crate) fn completion_time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.status.completion_time.as_ref()?).ok()
    }

    fn has(&self, condition: &str) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == condition && it.status == "True")
    }
}
