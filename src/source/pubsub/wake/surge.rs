//! The *surge*: the size of a burst that Monitoring has not shown yet. It is the most messages in
//! any 30 seconds since Monitoring's newest point, minus the most in any 30 seconds of the minutes
//! before. That earlier flow is subtracted because the workers were keeping up with it, or else
//! Monitoring's value already has what they left.

use std::{collections::BTreeMap, ops::RangeInclusive};

/// Messages by the second of their publish time. All times here are seconds since the epoch.
pub(super) type Buckets = BTreeMap<u64, u64>;

pub(super) const WINDOW: u64 = 30;
/// The windows of the earlier flow end between this many seconds and one [`WINDOW`] before
/// Monitoring's point.
const BASELINE: u64 = 240;
/// How far before Monitoring's point a bucket can still matter.
pub(super) const REACH: u64 = BASELINE + WINDOW;

/// `sampled` is the time of Monitoring's newest point.
pub(super) fn surge(buckets: &Buckets, sampled: u64) -> u64 {
    let earlier = sampled.saturating_sub(BASELINE)..=sampled.saturating_sub(WINDOW);
    peak(buckets, sampled + 1..=u64::MAX).saturating_sub(peak(buckets, earlier))
}

/// The largest count of the windows that end at these times.
fn peak(buckets: &Buckets, ends: RangeInclusive<u64>) -> u64 {
    let count = |end: u64| buckets.range(end.saturating_sub(WINDOW)..end).map(|(_, n)| n).sum();
    // A window's count rises only where a bucket ends.
    let rises = buckets.range(*ends.start()..*ends.end()).map(|(second, _)| second + 1);
    rises.chain([*ends.start()]).map(count).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_exceeds_the_earlier_flow_is_a_surge() {
        let mut buckets: Buckets = (0..1000).map(|second| (second, 5)).collect();
        assert_eq!(surge(&buckets, 880), 0);
        buckets.insert(900, 4005);
        for (sampled, expected) in [(880, 4000), (929, 4000), (930, 0), (999, 0)] {
            assert_eq!(surge(&buckets, sampled), expected, "{sampled}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_equals_a_count_of_every_window(
            buckets in prop::collection::btree_map(700..1200_u64, 1..1000_u64, 0..40),
            sampled in 900..1200_u64,
        ) {
            let count = |end: u64| (end - 30..end).filter_map(|it| buckets.get(&it)).sum::<u64>();
            let after = (sampled + 1..1300).map(count).max().unwrap();
            let before = (sampled - 240..=sampled - 30).map(count).max().unwrap();
            prop_assert_eq!(surge(&buckets, sampled), after.saturating_sub(before));
        }
    }
}
