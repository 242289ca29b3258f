//! The metrics of answers and streams.

use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram,
};

use crate::{
    base::{Labels, Metrics, register},
    source::Answer,
};

/// The buckets span from a fresh count of Service Bus to a point of Cloud Monitoring that is as old
/// as the default `timeHorizon`.
const AGE_BUCKETS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 90.0, 180.0, 300.0, 600.0];

pub(super) struct EngineMetrics {
    reading_age: Family<Labels<1>, Histogram, fn() -> Histogram>,
    stale_answers: Family<Labels<1>, Counter>,
    lower_bound_answers: Family<Labels<1>, Counter>,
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
            stale_answers: register(metrics, "stale_answers", "Answers from an old reading"),
            lower_bound_answers: register(
                metrics,
                "lower_bound_answers",
                "Answers that were a lower bound",
            ),
            pushes: register(metrics, "pushes", "Activations sent on streams"),
            streams: register(metrics, "streams", "Open StreamIsActive calls"),
        }
    }

    pub(super) fn count(&self, source: &'static str, answer: &Answer) {
        let labels = [("source", source)];
        let reading = &answer.reading;
        self.reading_age.get_or_create(&labels).observe(reading.age().as_secs_f64());
        self.stale_answers.get_or_create(&labels).inc_by(reading.quality.is_stale().into());
        let is_lower_bound = reading.quality.is_lower_bound();
        self.lower_bound_answers.get_or_create(&labels).inc_by(is_lower_bound.into());
    }
}
