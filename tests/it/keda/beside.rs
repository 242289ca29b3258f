//! A cloud that is slow or partly broken: what KEDA's own trigger gets at its first poll, the
//! scaler must get at its first poll too. Each has a namespace of its own, with the same fault.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{ONCE, start};
use crate::support::{Cases, Clouds, KedaCluster, Kind, Trigger, Via, Workload, sim::ServiceBus};

/// One of the two ways to read, with its own namespace.
struct Side<'a> {
    name: &'static str,
    via: Via<'a>,
    bus: ServiceBus,
}

impl Side<'_> {
    /// The path and manifest of an object that KEDA polls once. The built-in ignores `maxStale`.
    fn workload(&self, name: &str, keys: &[(&str, &str)]) -> (String, Workload) {
        let name = format!("{}-{name}", self.name);
        let trigger = Trigger::new("azure-servicebus")
            .of("shop", &name)
            .with("connectionFromEnv", self.bus.tls_connection_of(&ServiceBus::root()))
            .and(&[("messageCount", "1"), ("maxStale", "0s")])
            .and(keys);
        (format!("shop/{name}"), Workload::new(&trigger, self.via).with("pollingInterval", ONCE))
    }

    /// How many Jobs a new ScaledJob has after its first poll.
    async fn first_jobs(&self, cluster: &KedaCluster, keys: &[(&str, &str)]) -> usize {
        let (path, workload) = self.workload("job", keys);
        cluster.apply(&[workload.scaled_job()]).await;
        let applied = Instant::now();
        cluster.first_answer(Kind::ScaledJob, &path).await;
        println!("{path}: {:.1?} and {} requests", applied.elapsed(), self.bus.wire.count(""));
        cluster.jobs(&path).await
    }
}

/// Runs `check` for the built-in trigger and for the scaler at once, and reports each that fails.
async fn on_both_sides(clouds: &Clouds, scaler: Via<'_>, check: impl AsyncFn(&Side)) {
    let sides = [("built-in", Via::BuiltIn), ("scaler", scaler)].map(async |(name, via)| {
        let side = Side { name, via, bus: ServiceBus::start(&clouds.entra).await };
        let mut cases = Cases::default();
        cases.check(name, check(&side)).await;
        cases
    });
    join_all(sides).await;
}

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn a_regex_over_nine_slow_pages_starts_its_jobs_at_the_first_poll() {
    let (clouds, cluster, scaler) = start().await;
    on_both_sides(&clouds, Via::Polls(&scaler), async |side| {
        for number in 0..900 {
            side.bus.set(&format!("job-{number:03}"), u64::from(number % 400 == 0));
        }
        side.bus.wire.delay("", Duration::from_secs(1));
        let regex = [("queueName", "job-.*"), ("useRegex", "true")];
        assert_eq!(side.first_jobs(&cluster, &regex).await, 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn one_http_500_does_not_cost_a_scaled_job_its_first_poll() {
    let (clouds, cluster, scaler) = start().await;
    on_both_sides(&clouds, Via::Polls(&scaler), async |side| {
        side.bus.set("orders", 2);
        side.bus.wire.fail_next(
            "",
            1,
            ServiceBus::error(500, "The service was unable to process the request."),
        );
        assert_eq!(side.first_jobs(&cluster, &[("queueName", "orders")]).await, 2);
        assert!(side.bus.wire.count("") >= 2);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn a_backlog_beside_a_sick_partition_scales_alone_and_in_a_regex() {
    let (clouds, cluster, scaler) = start().await;
    on_both_sides(&clouds, Via::Pushes(&scaler), async |side| {
        side.bus.edit("orders", |queue| (queue.active, queue.limited) = (5000, true));
        let mut outcomes = Vec::new();
        for (name, keys) in [
            ("alone", [("queueName", "orders"), ("useRegex", "false")]),
            ("regex", [("queueName", "ord.*"), ("useRegex", "true")]),
        ] {
            let (path, workload) = side.workload(name, &keys);
            cluster.apply(&workload.scaled_object()).await;
            cluster.first_answer(Kind::ScaledObject, &path).await;
            outcomes.push((cluster.replicas(&path).await, cluster.metric(&path, 0).await));
        }
        assert_eq!(outcomes, [(1, Ok(5000.0)), (1, Ok(5000.0))]);
    })
    .await;
}
