//! The messages a second that a workload should be able to finish.
//!
//! Acknowledgements alone would give fewer replicas to workers that slow down. With the backlog's
//! growth they add up to the arrivals, which do not depend on the workers.

/// Spare capacity, so that the workers are not always just keeping up.
const HEADROOM: f64 = 1.15;
/// The time in which a backlog should be worked off. Monitoring is about this late, so a shorter
/// time would make the replicas swing.
const DRAIN_SECONDS: f64 = 120.0;
/// The window that a surge is counted in, which turns it into a rate.
const SURGE_SECONDS: f64 = 30.0;

/// What happened in the newest minute that Monitoring has shown in full.
#[derive(Clone, Copy, Debug)]
pub(super) struct FlowMinute {
    pub(super) acknowledged: f64,
    pub(super) growth: f64,
}

/// The rates that make up the value, in messages a second. The value is `for_arrivals` plus
/// `for_backlog`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub(super) arrivals: f64,
    pub(super) for_arrivals: f64,
    pub(super) for_backlog: f64,
}

impl Capacity {
    pub(super) fn of(minute: FlowMinute, backlog: f64, surge: f64) -> Self {
        let arrivals = (minute.acknowledged + minute.growth).max(0.0) / 60.0;
        Self {
            arrivals,
            for_arrivals: HEADROOM * (arrivals + surge / SURGE_SECONDS),
            for_backlog: backlog / DRAIN_SECONDS,
        }
    }

    pub(super) fn value(self) -> f64 {
        self.for_arrivals + self.for_backlog
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_value_is_the_arrivals_with_headroom_and_the_backlog_over_two_minutes() {
        let minute = FlowMinute { acknowledged: 2400.0, growth: 600.0 };
        let value = Capacity::of(minute, 1200.0, 300.0).value();
        assert!((value - (1.15 * (50.0 + 10.0) + 10.0)).abs() < 1e-9, "{value}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn more_of_anything_never_lowers_the_value_and_a_backlog_is_never_0(
            given in prop::array::uniform3(prop_oneof![Just(0_u32), 0..10_u32, 0..1_000_000_u32]),
            more in prop::array::uniform3(prop_oneof![Just(0_u32), 0..1_000_000_u32]),
            growth in -1e6..1e6,
        ) {
            let value = |numbers: [u32; 3]| {
                let [acknowledged, backlog, surge] = numbers.map(f64::from);
                Capacity::of(FlowMinute { acknowledged, growth }, backlog, surge).value()
            };
            prop_assert!(value([0, 1, 2].map(|it| given[it] + more[it])) >= value(given));
            // KEDA keeps thousandths.
            prop_assert!(given[1] == 0 || value(given) >= 0.001);
        }
    }
}
