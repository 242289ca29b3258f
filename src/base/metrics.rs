//! Prometheus metrics. Each part of the program registers its own. Every label value is a constant,
//! so the series are bounded.

use prometheus_client::{metrics::gauge::Gauge, registry::Metric};

use super::error::Result;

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

pub(crate) fn outcome_label<T>(result: &Result<T>) -> (&'static str, &'static str) {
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
