//! The metrics of answers and streams.

use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram,
};

use super::Answer;
use crate::base::{Labels, Metrics, register};

/// Spans a reading that is fresh to one that Monitoring's refresh and `--max-stale` just allow.
const AGE_BUCKETS: [f64; 8] = [0.5, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 90.0];

pub(super) struct EngineMetrics {
    reading_age: Family<Labels<1>, Histogram, fn() -> Histogram>,
    stale_answers: Family<Labels<1>, Counter>,
    pub(super) pushes: Counter,
    pub(super) streams: Gauge,
}

impl EngineMetrics {
    pub(super) fn register(metrics: &mut Metrics) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(AGE_BUCKETS);
        let ages = Family::new_with_constructor(histogram);
        metrics.register(
            "reading_age_seconds",
            "Age of the reading behind each answer",
            ages.clone(),
        );
        Self {
            reading_age: ages,
            stale_answers: register(
                metrics,
                "stale_answers",
                "Answers from an old reading while reads fail",
            ),
            pushes: register(metrics, "pushes", "Activations sent on streams"),
            streams: register(metrics, "streams", "Open StreamIsActive calls"),
        }
    }

    pub(super) fn count(&self, source: &'static str, answer: &Answer) {
        let labels = [("source", source)];
        self.reading_age.get_or_create(&labels).observe(answer.age.as_secs_f64());
        self.stale_answers.get_or_create(&labels).inc_by(answer.stale_because.is_some().into());
    }
}
