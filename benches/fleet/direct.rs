//! Reads as KEDA's own trigger does: a request for each poll, 3 seconds a try, and three retries.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::RequestBuilder;
use tokio::{
    task::JoinSet,
    time::{Instant, interval_at, sleep},
};

use crate::{
    fleets::Deployed,
    keda::POLLING_INTERVAL,
    support::{pki::unix_now, sim::ServiceBus},
};

const TRY: Duration = Duration::from_secs(3);
/// The pause before each try, as in Azure's Go SDK but for its jitter.
const PAUSES_MS: [u64; 4] = [0, 800, 2400, 5600];

/// Polls until it is dropped.
pub(crate) struct DirectReader {
    failed: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
    deployed: Deployed,
}

impl DirectReader {
    /// The fleet must be idle, on the root key, and not the scaler's: requests would be mixed up.
    pub(crate) fn start(deployed: Deployed) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (failed, mut tasks) = (Arc::<AtomicUsize>::default(), JoinSet::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for member in &deployed.members {
            let url = format!("http://{}/{}", deployed.bus(member).address(), member.path);
            let request = http
                .get(format!("{url}?api-version=2021-05"))
                .header("authorization", ServiceBus::root().signature(&url, unix_now() + 3600))
                .timeout(TRY);
            let (first, failed) =
                (Instant::now() + POLLING_INTERVAL.mul_f64(rng.f64()), failed.clone());
            tasks.spawn(async move {
                let mut ticks = interval_at(first, POLLING_INTERVAL);
                loop {
                    ticks.tick().await;
                    if !reads(&request).await {
                        failed.fetch_add(1, Ordering::Relaxed);
                    }
                }
            });
        }
        Self { failed, _tasks: tasks, deployed }
    }

    pub(crate) fn failed_polls(&self) -> usize {
        let failed = self.failed.load(Ordering::Relaxed);
        // A reader that is itself broken would excuse any number of the scaler's failures.
        let queues = self.deployed.members.len();
        assert!(
            self.deployed.requests() >= queues && failed < queues,
            "the direct reader is broken"
        );
        failed
    }
}

async fn reads(request: &RequestBuilder) -> bool {
    for pause in PAUSES_MS {
        sleep(Duration::from_millis(pause)).await;
        let body = async { request.try_clone().unwrap().send().await?.text().await };
        if body.await.is_ok_and(|body| body.contains("ActiveMessageCount")) {
            return true;
        }
    }
    false
}
