//! Prometheus metrics. Each part of the program registers its own. Every label value here is a
//! constant, so the series are bounded.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Metric,
};

use super::Result;

pub(crate) type Metrics = prometheus_client::registry::Registry;
pub(crate) type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) fn register<M: Metric + Clone + Default>(
    metrics: &mut Metrics,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    metrics.register(name, help, metric.clone());
    metric
}

/// Counts results by one label and by their outcome.
#[derive(Clone)]
pub(crate) struct Outcomes {
    counters: Family<Labels<2>, Counter>,
    label: &'static str,
}

impl Outcomes {
    pub(crate) fn register(
        metrics: &mut Metrics,
        name: &str,
        label: &'static str,
        help: &str,
    ) -> Self {
        Self { counters: register(metrics, name, help), label }
    }

    /// Creates the `ok` series of these label values at 0, so that they exist before the first
    /// result.
    pub(crate) fn with_initial_series(self, values: &[&'static str]) -> Self {
        for value in values {
            self.counters.get_or_create(&[(self.label, value), ("outcome", "ok")]).inc_by(0);
        }
        self
    }

    pub(crate) fn count<T>(&self, value: &'static str, result: &Result<T>) {
        let outcome = result.as_ref().map_or_else(|error| error.kind().label(), |_| "ok");
        self.counters.get_or_create(&[(self.label, value), ("outcome", outcome)]).inc();
    }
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
