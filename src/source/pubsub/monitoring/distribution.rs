//! Histograms: <https://cloud.google.com/monitoring/api/v3/distribution-metrics>

use google_cloud_api::model::{self, distribution::bucket_options::Options as Buckets};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Distribution {
    pub(super) count: f64,
    pub(super) mean: f64,
    pub(super) squared_deviation: f64,
    /// The buckets' bounds. Without them there is no percentile.
    pub(super) buckets: Option<Buckets>,
    /// The count in each bucket, starting with the underflow bucket. Trailing zeros are left out.
    pub(super) bucket_counts: Vec<f64>,
}

/// A bucket's upper bound. `None` for the overflow bucket.
fn upper_bound(buckets: &Buckets, bucket: usize) -> Option<f64> {
    let index = i32::try_from(bucket).ok()?;
    match buckets {
        Buckets::LinearBuckets(b) => {
            (index <= b.num_finite_buckets).then(|| b.offset + b.width * f64::from(index))
        }
        Buckets::ExponentialBuckets(b) => {
            (index <= b.num_finite_buckets).then(|| b.scale * b.growth_factor.powi(index))
        }
        Buckets::ExplicitBuckets(b) => b.bounds.get(bucket).copied(),
        _ => None,
    }
}

impl From<model::Distribution> for Distribution {
    fn from(wire: model::Distribution) -> Self {
        Self {
            count: wire.count as f64,
            mean: wire.mean,
            squared_deviation: wire.sum_of_squared_deviation,
            buckets: wire.bucket_options.and_then(|options| options.options),
            bucket_counts: wire.bucket_counts.into_iter().map(|count| count as f64).collect(),
        }
    }
}

impl Distribution {
    /// Adds the fraction `share` of `other` to this distribution.
    pub(super) fn merge(&mut self, other: &Self, share: f64) {
        let added = other.count * share;
        if added <= 0.0 {
            return;
        }
        if self.count == 0.0 {
            self.buckets.clone_from(&other.buckets);
        }
        let count = self.count + added;
        let shift = other.mean - self.mean;
        self.squared_deviation +=
            other.squared_deviation * share + shift * shift * self.count * added / count;
        self.mean += shift * added / count;
        self.count = count;
        if self.buckets == other.buckets {
            self.bucket_counts.resize(self.bucket_counts.len().max(other.bucket_counts.len()), 0.0);
            for (sum, count) in self.bucket_counts.iter_mut().zip(&other.bucket_counts) {
                *sum += count * share;
            }
        } else {
            // Histograms with different buckets cannot be added.
            self.buckets = None;
        }
    }

    /// Interpolates inside a bucket. The underflow bucket starts at 0, and the overflow bucket
    /// counts as its lower bound.
    pub(super) fn percentile(&self, percent: f64) -> Option<f64> {
        if self.count == 0.0 {
            return Some(0.0);
        }
        let rank = self.bucket_counts.iter().sum::<f64>() * (percent / 100.0);
        let buckets = self.buckets.as_ref()?;
        let mut below = 0.0;
        for (bucket, count) in self.bucket_counts.iter().enumerate() {
            if *count > 0.0 && below + count >= rank {
                let (lower, upper) = match bucket.checked_sub(1) {
                    None => (0.0, upper_bound(buckets, 0)?),
                    Some(previous) => {
                        let lower = upper_bound(buckets, previous)?;
                        (lower, upper_bound(buckets, bucket).unwrap_or(lower))
                    }
                };
                return Some(lower + (upper - lower) * (rank - below) / count);
            }
            below += count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use model::distribution::bucket_options::{Explicit, Exponential, Linear};

    use super::*;

    fn explicit(bounds: &[f64]) -> Buckets {
        Buckets::ExplicitBuckets(Explicit::new().set_bounds(bounds.to_vec()).into())
    }

    fn of(buckets: Buckets, counts: &[f64]) -> Distribution {
        Distribution {
            count: counts.iter().sum(),
            buckets: Some(buckets),
            bucket_counts: counts.into(),
            ..Distribution::default()
        }
    }

    fn rounded(distribution: &Distribution, percents: [f64; 3]) -> [String; 3] {
        percents.map(|percent| format!("{:.1}", distribution.percentile(percent).unwrap()))
    }

    /// The worked examples on Google's page.
    #[test]
    fn percentiles_match_googles() {
        let doubling = Buckets::ExponentialBuckets(
            Exponential::new()
                .set_num_finite_buckets(9)
                .set_scale(1.0)
                .set_growth_factor(2.0)
                .into(),
        );
        let one = of(doubling.clone(), &[0., 0., 0., 0., 0., 0., 0., 0., 1.]);
        assert_eq!(rounded(&one, [50., 95., 99.]), ["192.0", "249.6", "254.7"]);
        let ten = of(doubling, &[4., 2., 1., 1., 1., 0., 0., 0., 1.]);
        assert_eq!(rounded(&ten, [50., 95., 99.]), ["1.5", "192.0", "243.2"]);
    }

    #[test]
    fn underflow_starts_at_zero_and_overflow_is_its_lower_bound() {
        for buckets in [
            Buckets::LinearBuckets(
                Linear::new().set_num_finite_buckets(1).set_offset(10.0).set_width(10.0).into(),
            ),
            explicit(&[10.0, 20.0]),
        ] {
            assert_eq!(
                rounded(&of(buckets, &[2., 1., 1.]), [25., 62.5, 100.]),
                ["5.0", "15.0", "20.0"]
            );
        }
    }

    #[test]
    fn merging_gives_the_moments_of_all_values() {
        let part = |count, mean, squared_deviation| Distribution {
            count,
            mean,
            squared_deviation,
            ..Distribution::default()
        };
        let mut all = Distribution::default();
        all.merge(&part(2.0, 2.0, 2.0), 1.0); // 1, 3
        all.merge(&part(2.0, 6.0, 2.0), 1.0); // 5, 7
        assert_eq!((all.count, all.mean, all.squared_deviation), (4.0, 4.0, 20.0));
    }

    #[test]
    fn unlike_buckets_give_no_percentile() {
        let mut all = Distribution::default();
        all.merge(&of(explicit(&[1.0]), &[1.]), 1.0);
        all.merge(&of(explicit(&[9.0]), &[1.]), 1.0);
        assert_eq!(all.percentile(50.0), None);
    }
}
