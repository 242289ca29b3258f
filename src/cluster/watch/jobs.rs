//! The Jobs of the scaler's ScaledJobs. One that has succeeded is remembered after KEDA deletes it,
//! which with `successfulJobsHistoryLimit: 0` is at the next poll.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::store::WatchIndex;
use crate::{
    base::Fingerprint,
    keda::{BatchJob, JobTimes, ObjectMeta},
};

/// How long a Job is remembered after it has succeeded. This covers the oldest point of Cloud
/// Monitoring that the default `timeHorizon` accepts, and the two points before it. Forgetting a
/// Job too soon only starts a needless one.
const RETENTION: Duration = Duration::from_mins(15);

/// Says, of a ScaledJob's namespace and name, whether its Jobs are kept.
pub(in crate::cluster) type OwnerFilter = Box<dyn Fn(&str, &str) -> bool + Send + Sync>;

pub(in crate::cluster) struct JobIndex {
    is_wanted: OwnerFilter,
    /// By the ScaledJob's namespace and name, and then by the Job's UID.
    jobs: Mutex<HashMap<Fingerprint, HashMap<Fingerprint, KeptJob>>>,
}

struct KeptJob {
    /// Tells the Jobs of a ScaledJob from those of an earlier one with its name.
    owner_uid: Option<Fingerprint>,
    times: JobTimes,
    /// False from the start of a list until that list has shown the Job.
    is_listed: bool,
}

impl JobIndex {
    pub(in crate::cluster) fn new(is_wanted: OwnerFilter) -> Self {
        Self { is_wanted, jobs: Mutex::default() }
    }

    /// The Jobs of `owner`. A ScaledJob that a command has read has no UID, and so gets the Jobs of any
    /// ScaledJob with its name.
    pub(in crate::cluster) fn of(&self, owner: &ObjectMeta) -> Vec<JobTimes> {
        let uid = (!owner.uid.is_empty()).then(|| Fingerprint::of([&*owner.uid]));
        let is_own = |job: &&KeptJob| uid.zip(job.owner_uid).is_none_or(|(uid, its)| uid == its);
        let all = self.jobs.lock();
        let jobs = all.get(&Fingerprint::of([&*owner.namespace, &*owner.name]));
        jobs.into_iter().flat_map(HashMap::values).filter(is_own).map(|job| job.times).collect()
    }

    pub(in crate::cluster) fn record(&self, job: &BatchJob, now: SystemTime) {
        let (namespace, name) = job.scaled_job();
        if !(self.is_wanted)(namespace, name) {
            return;
        }
        let mut all = self.jobs.lock();
        let jobs = all.entry(Fingerprint::of([namespace, name])).or_default();
        let uid = Fingerprint::of([job.uid()]);
        let known = jobs.remove(&uid).map(|kept| kept.times);
        let times = JobTimes::of(job, known, now);
        if !job.has_failed() && !times.is_expired(now) {
            let owner_uid = job.owner_uid().map(|uid| Fingerprint::of([uid]));
            jobs.insert(uid, KeptJob { owner_uid, times, is_listed: true });
        }
    }

    pub(super) fn forget_old(&self, now: SystemTime) {
        self.retain(|job| !job.times.is_expired(now));
    }

    fn retain(&self, keep: impl Fn(&mut KeptJob) -> bool) {
        self.jobs.lock().retain(|_, jobs| {
            jobs.retain(|_, job| keep(job));
            jobs.shrink_to(2 * jobs.len());
            !jobs.is_empty()
        });
    }
}

impl JobTimes {
    /// The times of `job`, given those that were `known` before. They are capped at `now`.
    /// Otherwise a clock that is ahead would have the Job subtracted from points that already lack
    /// its messages.
    fn of(job: &BatchJob, known: Option<Self>, now: SystemTime) -> Self {
        let until_now = |time: Option<SystemTime>| time.map_or(now, |time| time.min(now));
        let succeeded = known.and_then(|known| known.succeeded);
        let succeeded = succeeded.or(job.has_succeeded().then(|| until_now(job.completion_time())));
        // A Job's status says when the Job was started, but not when its pod stopped being pending.
        // So for a Job that was seen pending, use the time at which it is first seen running. It
        // counts as pending again only if a pod has failed, and not if one merely stops being
        // ready.
        let runs = succeeded.is_some() || job.is_running();
        let began = match known.map(|known| known.began) {
            Some(Some(began)) => (runs || !job.has_failed_pods()).then_some(began),
            Some(None) => runs.then(|| until_now(succeeded)),
            None => runs.then(|| until_now(job.start_time().or(succeeded))),
        };
        Self { began, succeeded }
    }

    fn is_expired(self, now: SystemTime) -> bool {
        self.succeeded.is_some_and(|succeeded| succeeded + RETENTION < now)
    }
}

impl WatchIndex for JobIndex {
    const LABEL: Option<&str> = Some(BatchJob::LABEL);

    fn put(&self, json: &[u8]) {
        if let Ok(job) = serde_json::from_slice(json) {
            self.record(&job, SystemTime::now());
        }
    }

    fn remove(&self, json: &[u8]) {
        let Ok(job) = serde_json::from_slice::<BatchJob>(json) else { return };
        self.record(&job, SystemTime::now());
        let (namespace, name) = job.scaled_job();
        if let Some(jobs) = self.jobs.lock().get_mut(&Fingerprint::of([namespace, name]))
            && !job.has_succeeded()
        {
            jobs.remove(&Fingerprint::of([job.uid()]));
        }
    }

    fn begin_list(&self) {
        self.jobs.lock().values_mut().flatten().for_each(|(_, job)| job.is_listed = false);
    }

    fn end_list(&self) {
        self.retain(|job| job.is_listed || job.times.succeeded.is_some());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const START: &str = "2026-01-01T00:00:00Z";

    fn at(seconds: u64) -> SystemTime {
        humantime::parse_rfc3339(START).unwrap() + Duration::from_secs(seconds)
    }

    fn job(uid: &str, owner: &str, status: &Value) -> Value {
        let owners = json!([{ "kind": "ScaledJob", "uid": "first" }]);
        let labels = json!({ BatchJob::LABEL: owner });
        json!({
            "metadata": { "namespace": "shop", "uid": uid, "labels": labels, "ownerReferences": owners },
            "status": status,
        })
    }

    fn ended(condition: &str, time: SystemTime) -> Value {
        let time = humantime::format_rfc3339_seconds(time).to_string();
        let conditions = json!([{ "type": condition, "status": "True" }]);
        json!({ "startTime": START, "completionTime": time, "conditions": conditions })
    }

    fn index() -> JobIndex {
        JobIndex::new(Box::new(|_, name| name == "resize"))
    }

    fn times(index: &JobIndex, uid: &str) -> Vec<JobTimes> {
        let owner = json!({ "namespace": "shop", "name": "resize", "uid": uid });
        index.of(&serde_json::from_value(owner).unwrap())
    }

    fn record(index: &JobIndex, status: &Value, seconds: u64) -> Vec<JobTimes> {
        index.record(&serde_json::from_value(job("a", "resize", status)).unwrap(), at(seconds));
        times(index, "first")
    }

    #[test]
    fn a_job_runs_from_when_its_pod_is_ready_until_that_fails() {
        let index = index();
        let pending = json!({ "startTime": START, "active": 1, "ready": 0 });
        let began = |seconds| [JobTimes { began: Some(at(seconds)), succeeded: None }];
        assert_eq!(record(&index, &pending, 1), [JobTimes::default()]);
        assert_eq!(record(&index, &json!({ "active": 1, "ready": 1 }), 40), began(40));
        assert_eq!(record(&index, &pending, 50), began(40));
        let backing_off = json!({ "active": 1, "ready": 0, "failed": 1 });
        assert_eq!(record(&index, &backing_off, 51), [JobTimes::default()]);
        assert_eq!(record(&index, &ended("Failed", at(60)), 60), []);
    }

    #[test]
    fn a_success_keeps_its_first_time_which_is_never_ahead_and_is_then_forgotten() {
        let index = index();
        let expected = [JobTimes { began: Some(at(0)), succeeded: Some(at(30)) }];
        assert_eq!(record(&index, &ended("Complete", at(9000)), 30), expected);
        assert_eq!(record(&index, &ended("Complete", at(9000)), 600), expected);
        index.forget_old(at(31) + RETENTION);
        assert!(index.jobs.lock().is_empty());
    }

    #[test]
    fn only_a_success_outlasts_its_job_and_only_for_its_own_scaled_job() {
        let index = index();
        let (done, running) = (ended("Complete", SystemTime::now()), json!({ "ready": 1 }));
        let jobs = [("a", &done), ("b", &running), ("c", &done), ("d", &running)]
            .map(|(uid, status)| job(uid, "resize", status).to_string());
        for json in &jobs {
            index.put(json.as_bytes());
        }
        index.put(job("e", "others", &done).to_string().as_bytes());
        assert_eq!((times(&index, "first").len(), index.jobs.lock().len()), (4, 1));

        for json in &jobs[..2] {
            index.remove(json.as_bytes());
        }
        assert_eq!(times(&index, "first").len(), 3);
        index.begin_list();
        index.end_list();
        assert_eq!((times(&index, "first").len(), times(&index, "second").len()), (2, 0));
    }
}
