//! Watches against an API server that is a function, on a paused clock.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, channel::mpsc, future::join_all};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{kind::START_BURST, task::RENEWAL, *};
use crate::{
    base::{ErrorKind, Result},
    cluster::{Cluster, Location, Objects, Refetch},
    trigger::Request,
};

const SECOND: Duration = Duration::from_secs(1);

/// Has ScaledJobs only, and lists them two to a page.
#[derive(Default)]
struct FakeApi {
    jobs: Vec<Value>,
    /// The status of every reply, in an outage.
    failure: Option<u16>,
    /// The only namespace that RBAC allows, if it refuses the others.
    only_namespace: Option<&'static str>,
    list_delay: Duration,
    /// The open watches of ScaledJobs.
    watches: Vec<mpsc::UnboundedSender<String>>,
    /// While this is set, no watch is ended in time.
    is_silent: bool,
    requests: Vec<String>,
}

struct Rig {
    api: Arc<Mutex<FakeApi>>,
    cluster: Arc<Cluster>,
}

/// A direct look-up finds nothing, so whatever is found comes from a watch.
struct NoObjects;

#[async_trait::async_trait]
impl Objects for NoObjects {
    async fn get(&self, _: &Location) -> Result<Option<Value>> {
        Ok(None)
    }

    async fn mint_token(&self, account: &Location, _: &str) -> Result<SecretString> {
        Err(account.missing())
    }
}

async fn reply(api: Arc<Mutex<FakeApi>>, uri: String) -> (u16, reqwest::Body) {
    let is_watch = uri.contains("watch=true");
    let delay = if is_watch { Duration::ZERO } else { api.lock().list_delay };
    sleep(delay).await;
    let mut state = api.lock();
    state.requests.push(uri.clone());
    let is_refused = state.only_namespace.is_some_and(|only| !uri.contains(&format!("/{only}/")));
    if let Some(code) = state.failure.or(is_refused.then_some(403)) {
        return (code, json!({ "kind": "Status", "code": code }).to_string().into());
    }
    let is_jobs = uri.contains("scaledjobs");
    if is_watch {
        let (sender, events) = mpsc::unbounded();
        state.watches.extend(is_jobs.then(|| sender.clone()));
        let api = api.clone();
        let end = async move {
            sleep(RENEWAL).await;
            while api.lock().is_silent {
                sleep(SECOND).await;
            }
            drop(sender);
        };
        return (200, reqwest::Body::wrap_stream(events.take_until(end).map(Ok::<_, Infallible>)));
    }
    let start = uri.rsplit('=').next().unwrap().parse().unwrap_or(0);
    let jobs = if is_jobs { &state.jobs[start..] } else { &[] };
    let next = if jobs.len() > 2 { (start + 2).to_string() } else { String::new() };
    let metadata = json!({ "resourceVersion": "7", "continue": next });
    (200, json!({ "items": jobs[..jobs.len().min(2)], "metadata": metadata }).to_string().into())
}

impl Rig {
    fn start(api: FakeApi) -> Self {
        let api = Arc::new(Mutex::new(api));
        let shared = api.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let reply = reply(shared.clone(), request.uri().to_string());
            async move {
                let (status, body) = reply.await;
                http::Response::builder().status(status).body(body)
            }
        });
        let watches =
            WatchCache::with_client(kube::Client::new(service, ""), &[], RbacRole::Sidecar);
        let options = ClusterOptions { kubernetes: true, ..ClusterOptions::default() };
        Self { api, cluster: Cluster::new(options, Arc::new(NoObjects), watches) }
    }

    async fn with_jobs(jobs: &[Value]) -> Self {
        let rig = Self::start(FakeApi { jobs: jobs.into(), ..FakeApi::default() });
        rig.cluster.watches.started("shop").await;
        rig
    }

    async fn find(&self, namespace: &str, name: &str) -> Result<()> {
        let metadata = [("source".to_owned(), "test".to_owned())].into();
        let request = Request {
            namespace: namespace.into(),
            name: name.into(),
            metadata,
            ..Request::default()
        };
        self.cluster.find(&request, Refetch::now()).await.map(drop)
    }

    async fn verdict(&self, name: &str) -> Result<(), ErrorKind> {
        self.find("shop", name).await.map_err(|error| error.kind())
    }

    fn kept(&self, name: &str) -> Option<Arc<Scalable>> {
        self.cluster.watches.scalable(&Kind::SCALED_JOB, "shop", name)
    }

    async fn send(&self, kind: &str, object: Value) {
        let line = format!("{}\n", json!({ "type": kind, "object": object }));
        self.api.lock().watches.last().unwrap().unbounded_send(line).unwrap();
        sleep(Duration::from_millis(1)).await;
    }

    /// Fails every request with `code`, and ends the watch of ScaledJobs with it.
    async fn fail(&self, code: u16) {
        self.api.lock().failure = Some(code);
        self.send("ERROR", json!({ "code": code })).await;
    }

    fn failing(&self) -> usize {
        self.cluster.watches.kinds.as_ref().unwrap().failing()
    }

    fn requests(&self, part: &str) -> usize {
        self.api.lock().requests.iter().filter(|uri| uri.contains(part)).count()
    }
}

fn job_with(name: &str, version: &str, triggers: &[Value]) -> Value {
    let template = json!({ "spec": { "containers": [{ "name": "main" }] } });
    json!({
        "kind": "ScaledJob",
        "metadata": { "namespace": "shop", "name": name, "resourceVersion": version },
        "spec": { "jobTargetRef": { "template": template }, "triggers": triggers },
    })
}

fn trigger(kind: &str, key: &str) -> Value {
    json!({ "type": kind, "metadata": { key: "test" } })
}

fn job(name: &str) -> Value {
    job_with(name, "1", &[trigger("external", "source")])
}

#[tokio::test(start_paused = true)]
async fn only_what_the_scaler_can_be_asked_about_is_kept() {
    let (kafka, own) = (trigger("kafka", "topic"), trigger("external-push", " Source"));
    let rig = Rig::with_jobs(&[
        job_with("kafka", "1", std::slice::from_ref(&kafka)),
        job_with("another-scalers", "1", &[trigger("external", "host")]),
        job_with("mixed", "1", &[kafka.clone(), own]),
    ])
    .await;
    assert!(rig.kept("kafka").is_none());
    assert!(rig.kept("another-scalers").unwrap().spec.job_target_ref.is_none());
    let mixed = &rig.kept("mixed").unwrap().spec;
    assert_eq!(mixed.triggers.iter().map(|it| it.metadata.len()).collect::<Vec<_>>(), [0, 1]);
    assert!(mixed.job_target_ref.is_some());

    rig.send("MODIFIED", job("kafka")).await;
    rig.send("MODIFIED", job_with("mixed", "2", &[kafka])).await;
    rig.send("DELETED", job("another-scalers")).await;
    let kept = ["kafka", "mixed", "another-scalers"].map(|name| rig.kept(name).is_some());
    assert_eq!(kept, [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn of_kedas_status_only_the_hpa_is_kept() {
    let mut object = job("worker");
    object["status"] = json!({
        "conditions": [{ "type": "Ready", "status": "True", "message": "ready for scaling" }],
        "health": { "s0-orders": { "numberOfFailures": 3 } },
        "externalMetricNames": ["s0-orders"],
        "hpaName": "keda-hpa-worker",
    });
    let kept = Rig::with_jobs(&[object]).await.kept("worker").unwrap();
    assert_eq!(
        (&*kept.status.hpa_name, kept.status.metric(0)),
        ("keda-hpa-worker", Some("s0-orders"))
    );
    assert_eq!((kept.status.is_reported(), kept.status.failures(0)), (false, 0));
}

#[tokio::test(start_paused = true)]
async fn a_new_list_copies_only_what_has_changed() {
    let rig = Rig::with_jobs(&["same", "edited", "deleted"].map(job)).await;
    let before = ["same", "edited"].map(|name| rig.kept(name).unwrap());
    let edited = job_with("edited", "2", &[trigger("external", "source")]);
    rig.api.lock().jobs = vec![job("same"), edited];
    rig.send("ERROR", json!({ "code": 410 })).await;
    sleep(SECOND * 5).await;
    let is_shared = before.map(|old| Arc::ptr_eq(&old, &rig.kept(&old.metadata.name).unwrap()));
    assert_eq!((is_shared, rig.kept("deleted").is_none()), ([true, false], true));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_renewed_from_its_last_version_with_no_new_list() {
    let rig = Rig::with_jobs(&[job("worker")]).await;
    rig.send("BOOKMARK", json!({ "metadata": { "resourceVersion": "9" } })).await;
    sleep(RENEWAL * 10 + SECOND).await;
    let counts = ["scaledjobs?limit", "resourceVersion=9"].map(|part| rig.requests(part));
    assert_eq!((counts, rig.failing()), ([1, 10], 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_replaced_within_75_seconds() {
    let rig = Rig::with_jobs(&[job("old")]).await;
    let start = Instant::now();
    rig.api.lock().is_silent = true;
    rig.api.lock().jobs = vec![job("new")];
    let mut has_failed = false;
    while rig.kept("new").is_none() {
        assert!(start.elapsed() < SECOND * 75);
        has_failed |= rig.failing() == 4;
        sleep(Duration::from_millis(100)).await;
    }
    assert!(has_failed && rig.kept("old").is_none());
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_the_first_list_but_not_for_all_their_time() {
    for (delay, waited, verdicts) in
        [(3, 3, [Ok(()), Err(ErrorKind::Denied)]), (20, 5, [Err(ErrorKind::Unavailable); 2])]
    {
        let jobs = vec![job("worker")];
        let rig = Rig::start(FakeApi { jobs, list_delay: SECOND * delay, ..FakeApi::default() });
        let start = Instant::now();
        let found = join_all(["worker", "stranger"].map(|name| rig.verdict(name))).await;
        assert_eq!((&*found, start.elapsed().as_secs()), (&verdicts[..], waited));
    }
}

#[tokio::test(start_paused = true)]
async fn while_a_watch_is_down_no_request_is_unmatched_and_none_waits() {
    let late = Rig::start(FakeApi { failure: Some(503), ..FakeApi::default() });
    let rig = Rig::with_jobs(&[job("worker")]).await;
    rig.fail(503).await;
    let start = Instant::now();
    let away = Err(ErrorKind::Unavailable);
    assert_eq!(late.verdict("worker").await, away);
    assert_eq!([rig.verdict("worker").await, rig.verdict("stranger").await], [Ok(()), away]);
    assert!(start.elapsed() < SECOND);

    rig.api.lock().failure = None;
    sleep(SECOND * 5).await;
    assert_eq!(rig.verdict("stranger").await, Err(ErrorKind::Denied));
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_that_lasts_drops_the_known_objects() {
    let rig = Rig::with_jobs(&[job("worker")]).await;
    rig.fail(503).await;
    for (code, is_kept) in [(403, true), (503, true), (403, true), (403, false)] {
        rig.api.lock().failure = Some(code);
        let lists = rig.requests("scaledjobs?limit");
        while rig.requests("scaledjobs?limit") == lists {
            sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(rig.kept("worker").is_some(), is_kept);
    }
}

fn allowed_only_in_shop() -> Rig {
    let jobs = vec![job("worker")];
    Rig::start(FakeApi { jobs, only_namespace: Some("shop"), ..FakeApi::default() })
}

#[tokio::test(start_paused = true)]
async fn refused_the_whole_cluster_it_watches_the_namespaces_that_ask() {
    let rig = allowed_only_in_shop();
    assert_eq!(rig.verdict("worker").await, Ok(()));
    let refusal = rig.find("other", "worker").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Denied);
    assert!(refusal.to_string().ends_with("in KEDA's chart, see watchNamespace"), "{refusal}");
    // This role lacks ClusterTriggerAuthentications too, and nothing can stand in for those.
    assert_eq!(rig.failing(), 1);

    // The namespace's objects outlast an outage.
    rig.fail(503).await;
    sleep(SECOND * 120).await;
    assert_eq!(rig.verdict("worker").await, Ok(()));

    // A wider role ends the namespaces' own watches.
    rig.api.lock().failure = None;
    rig.api.lock().only_namespace = None;
    sleep(SECOND * 120).await;
    rig.cluster.evict_idle();
    let requests = rig.requests("/namespaces/");
    sleep(RENEWAL * 2).await;
    assert_eq!(rig.verdict("worker").await, Ok(()));
    assert_eq!((rig.requests("/namespaces/"), rig.failing()), (requests, 0));
}

#[tokio::test(start_paused = true)]
async fn made_up_namespaces_start_a_bounded_number_of_watches_that_soon_end() {
    let rig = allowed_only_in_shop();
    assert_eq!(rig.verdict("worker").await, Ok(()));
    let namespaces: Vec<_> = (0..1000).map(|number| format!("made-up-{number}")).collect();
    let found = join_all(namespaces.iter().map(|namespace| rig.find(namespace, "worker"))).await;
    assert!(found.into_iter().all(|found| found.unwrap_err().kind() == ErrorKind::Denied));
    assert!(rig.requests("made-up") <= 3 * START_BURST as usize);

    sleep(SECOND * 61).await;
    rig.cluster.evict_idle();
    let requests = rig.requests("made-up");
    sleep(SECOND * 120).await;
    assert_eq!((rig.requests("made-up"), rig.kept("worker").is_some()), (requests, true));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_the_limit_holds_back_is_not_blamed_on_rbac() {
    let rig = allowed_only_in_shop();
    assert_eq!(rig.verdict("worker").await, Ok(()));
    let namespaces: Vec<_> = (0..2 * START_BURST).map(|number| format!("team-{number}")).collect();
    let found = join_all(namespaces.iter().map(|namespace| rig.find(namespace, "worker"))).await;
    for (namespace, found) in namespaces.iter().zip(found) {
        let error = found.unwrap_err().to_string();
        let was_tried = rig.requests(&format!("/{namespace}/")) > 0;
        assert_eq!(error.contains("RBAC refuses"), was_tried, "{error}");
        assert_eq!(error.contains("has not started to watch"), !was_tried, "{error}");
    }
    assert!(rig.requests("/team-") < 3 * namespaces.len());
}
