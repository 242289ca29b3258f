//! Histograms: <https://cloud.google.com/monitoring/api/v3/distribution-metrics>

#[derive(Clone)]
pub(super) struct Distribution {
    pub(super) count: f64,
    pub(super) mean: f64,
    pub(super) squared_deviation: f64,
    pub(super) buckets: Buckets,
    /// Underflow first. Trailing zeros are left out.
    pub(super) bucket_counts: Vec<f64>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Buckets {
    Linear { finite: i32, offset: f64, width: f64 },
    Exponential { finite: i32, scale: f64, growth: f64 },
    Explicit(Vec<f64>),
}

impl Buckets {
    /// The overflow bucket has none.
    fn upper_bound(&self, bucket: usize) -> Option<f64> {
        let index = i32::try_from(bucket).ok()?;
        match *self {
            Self::Linear { finite, offset, width } => {
                (index <= finite).then(|| offset + width * f64::from(index))
            }
            Self::Exponential { finite, scale, growth } => {
                (index <= finite).then(|| scale * growth.powi(index))
            }
            Self::Explicit(ref bounds) => bounds.get(bucket).copied(),
        }
    }
}

impl Distribution {
    pub(super) fn empty() -> Self {
        Self {
            count: 0.0,
            mean: 0.0,
            squared_deviation: 0.0,
            buckets: Buckets::Explicit(Vec::new()),
            bucket_counts: Vec::new(),
        }
    }

    /// Takes in the fraction `share` of `other`.
    pub(super) fn merge(&mut self, other: &Self, share: f64) {
        let added = other.count * share;
        if added <= 0.0 {
            return;
        }
        if self.count == 0.0 {
            self.buckets = other.buckets.clone();
        }
        let (count, shift) = (self.count + added, other.mean - self.mean);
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
            // Unlike buckets cannot be added, and this layout gives no percentile.
            self.buckets = Buckets::Explicit(Vec::new());
        }
    }

    /// Interpolates inside a bucket. The underflow bucket starts at 0, and the overflow bucket
    /// counts as its lower bound.
    pub(super) fn percentile(&self, percent: f64) -> Option<f64> {
        if self.count == 0.0 {
            return Some(0.0);
        }
        let rank = self.bucket_counts.iter().sum::<f64>() * (percent / 100.0);
        let mut below = 0.0;
        for (bucket, count) in self.bucket_counts.iter().enumerate() {
            if *count > 0.0 && below + count >= rank {
                let (lower, upper) = match bucket.checked_sub(1) {
                    None => (0.0, self.buckets.upper_bound(0)?),
                    Some(previous) => {
                        let lower = self.buckets.upper_bound(previous)?;
                        (lower, self.buckets.upper_bound(bucket).unwrap_or(lower))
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
    use super::*;

    fn of(buckets: Buckets, counts: &[f64]) -> Distribution {
        Distribution {
            count: counts.iter().sum(),
            buckets,
            bucket_counts: counts.into(),
            ..Distribution::empty()
        }
    }

    fn rounded(distribution: &Distribution, percents: [f64; 3]) -> [String; 3] {
        percents.map(|percent| format!("{:.1}", distribution.percentile(percent).unwrap()))
    }

    /// The worked examples on Google's page.
    #[test]
    fn percentiles_match_googles() {
        let doubling = Buckets::Exponential { finite: 9, scale: 1.0, growth: 2.0 };
        let one = of(doubling.clone(), &[0., 0., 0., 0., 0., 0., 0., 0., 1.]);
        assert_eq!(rounded(&one, [50., 95., 99.]), ["192.0", "249.6", "254.7"]);
        let ten = of(doubling, &[4., 2., 1., 1., 1., 0., 0., 0., 1.]);
        assert_eq!(rounded(&ten, [50., 95., 99.]), ["1.5", "192.0", "243.2"]);
    }

    #[test]
    fn underflow_starts_at_zero_and_overflow_is_its_lower_bound() {
        for buckets in [
            Buckets::Linear { finite: 1, offset: 10.0, width: 10.0 },
            Buckets::Explicit(vec![10.0, 20.0]),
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
            ..Distribution::empty()
        };
        let mut all = Distribution::empty();
        all.merge(&part(2.0, 2.0, 2.0), 1.0); // 1, 3
        all.merge(&part(2.0, 6.0, 2.0), 1.0); // 5, 7
        assert_eq!((all.count, all.mean, all.squared_deviation), (4.0, 4.0, 20.0));
    }

    #[test]
    fn unlike_buckets_give_no_percentile() {
        let mut all = Distribution::empty();
        all.merge(&of(Buckets::Explicit(vec![1.0]), &[1.]), 1.0);
        all.merge(&of(Buckets::Explicit(vec![9.0]), &[1.]), 1.0);
        assert_eq!(all.percentile(50.0), None);
    }
}
