//! Prometheus metrics. Every label value is a constant of this program, so the series are bounded.

use std::time::Duration;

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::{base::error::Result, trigger::Source};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Spans a fresh Service Bus reading to a Monitoring one at the end of the stale rule.
const AGE_BUCKETS: [f64; 8] = [0.5, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 90.0];

#[derive(Clone, Copy)]
pub(crate) enum Api {
    ServiceBus,
    Monitoring,
    PubSub,
}

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    cloud_requests: Family<Labels<2>, Counter>,
    stale_answers: Family<Labels<1>, Counter>,
    reading_age: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub(crate) pushes: Counter,
    pub(crate) triggers: Gauge,
    pub(crate) failing_triggers: Gauge,
    pub(crate) streams: Gauge,
    pub(crate) wake_listeners: Gauge,
    pub(crate) failing_wake_listeners: Gauge,
    pub(crate) failing_watches: Gauge,
    pub(crate) tls_reload_failing: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("queue_scaler");
        let r = &mut registry;
        let histogram: fn() -> Histogram = || Histogram::new(AGE_BUCKETS);
        let reading_age = Family::new_with_constructor(histogram);
        r.register(
            "reading_age_seconds",
            "Age of the reading behind each answer",
            reading_age.clone(),
        );
        Self {
            calls: add(r, "calls", "Calls, by method and outcome"),
            cloud_requests: add(r, "cloud_requests", "Requests to a cloud, by API and outcome"),
            stale_answers: add(r, "stale_answers", "Answers from an old reading while reads fail"),
            reading_age,
            pushes: add(r, "pushes", "Activations sent on streams"),
            triggers: add(r, "triggers", "Live triggers"),
            failing_triggers: add(
                r,
                "failing_triggers",
                "Live triggers whose last answer was an error",
            ),
            streams: add(r, "streams", "Open StreamIsActive calls"),
            wake_listeners: add(r, "wake_listeners", "Wake subscriptions in use"),
            failing_wake_listeners: add(
                r,
                "failing_wake_listeners",
                "Wake subscriptions that cannot be listened to",
            ),
            failing_watches: add(r, "failing_watches", "Watches of KEDA's objects that are down"),
            tls_reload_failing: add(
                r,
                "tls_reload_failing",
                "1 while the TLS files on disk are unusable",
            ),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn call<T>(&self, method: &'static str, result: &Result<T>) {
        self.calls.get_or_create(&[("method", method), outcome(result)]).inc();
    }

    pub(crate) fn cloud_request<T>(&self, api: Api, result: &Result<T>) {
        let api = match api {
            Api::ServiceBus => "servicebus",
            Api::Monitoring => "monitoring",
            Api::PubSub => "pubsub",
        };
        self.cloud_requests.get_or_create(&[("api", api), outcome(result)]).inc();
    }

    pub(crate) fn answer(&self, source: Source, age: Duration, stale: bool) {
        let labels = [("source", source.name())];
        self.reading_age.get_or_create(&labels).observe(age.as_secs_f64());
        self.stale_answers.get_or_create(&labels).inc_by(stale.into());
    }

    pub(crate) fn render(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).map(|()| page)
    }
}

fn outcome<T>(result: &Result<T>) -> (&'static str, &'static str) {
    ("outcome", result.as_ref().map_or_else(|error| error.kind().label(), |_| "ok"))
}

/// Adds one to a gauge for as long as it lives.
pub(crate) struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub(crate) fn on(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
