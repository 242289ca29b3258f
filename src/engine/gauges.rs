//! The gauges of triggers. They are counted at each scrape from what the status shows, so the two
//! cannot disagree.

use std::{collections::BTreeMap, fmt, sync::Arc};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::{Engine, HealthState};

pub(crate) struct TriggerGauges {
    pub(crate) engine: Arc<Engine>,
    /// Whether objects with a fault get series of their own.
    pub(crate) by_object: bool,
}

impl Collector for TriggerGauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut all = 0_u64;
        let mut failing = 0_u64;
        let mut stale = 0_u64;
        let mut lower_bound = 0_u64;
        let mut missing = 0_u64;
        let mut faults = BTreeMap::<_, u64>::new();
        self.engine.visit_triggers(|trigger, _, health| {
            all += 1;
            failing += u64::from(health.state() == HealthState::Failing);
            stale += u64::from(health.state() == HealthState::Stale);
            lower_bound += u64::from(health.is_lower_bound());
            missing += u64::from(health.missing_metric.is_some());
            if self.by_object && health.state() != HealthState::Ok {
                *faults.entry((trigger.object.clone(), health.state().label())).or_default() += 1;
            }
        });
        for (name, help, count) in [
            ("triggers", "Live triggers", all),
            ("failing_triggers", "Live triggers that fail", failing),
            ("stale_triggers", "Live triggers that an old reading answers for", stale),
            ("lower_bound_triggers", "Live triggers whose value is a lower bound", lower_bound),
            ("missing_hpa_metrics", "Live triggers whose metric their HPA lacks", missing),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&count)?;
        }

        let help = "An object's stale and failing triggers, with --trigger-metrics";
        let mut family =
            encoder.encode_descriptor("trigger_faults", help, None, MetricType::Gauge)?;
        for ((object, label), count) in &faults {
            let labels =
                [("namespace", &*object.namespace), ("object", &object.name), ("state", label)];
            family.encode_family(&labels)?.encode_gauge(count)?;
        }
        Ok(())
    }
}

impl fmt::Debug for TriggerGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TriggerGauges").finish_non_exhaustive()
    }
}
