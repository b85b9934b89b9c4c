//! A histogram of durations, from an agent or from the API server.
#![expect(clippy::cast_precision_loss, reason = "counts become estimates")]

use serde::{Deserialize, Serialize};

use super::Stage;

/// How long a stage took, where it completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub stage: Stage,
    /// Upper bounds in seconds, with cumulative counts.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum_seconds: f64,
}

impl Latency {
    pub fn add(&mut self, other: &Self) {
        for (sum, more) in self.buckets.iter_mut().zip(&other.buckets) {
            sum.1 = sum.1.saturating_add(more.1);
        }
        self.count = self.count.saturating_add(other.count);
        self.sum_seconds += other.sum_seconds;
    }

    /// `None` if they count nothing.
    pub fn sum(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        let sum = all.into_iter().reduce(|mut sum, more| {
            sum.add(&more);
            sum
        });
        sum.filter(|it| it.count > 0)
    }

    /// What was counted after `earlier`. Counts that went down began anew.
    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let mut rest = self.clone();
        if let Some(earlier) = earlier.filter(|it| it.count <= self.count) {
            for (rest, before) in rest.buckets.iter_mut().zip(&earlier.buckets) {
                rest.1 = rest.1.saturating_sub(before.1);
            }
            rest.count -= earlier.count;
            rest.sum_seconds -= earlier.sum_seconds;
        }
        rest
    }

    /// In seconds, interpolated within a bucket as Prometheus does.
    pub fn quantile(&self, quantile: f64) -> f64 {
        let (lower, upper, share) = self.bucket_of(quantile);
        upper.map_or(lower, |upper| lower + (upper - lower) * share)
    }

    /// The median. Buckets are wide, so the mean stands in where it lies in the median's bucket.
    pub fn typical(&self) -> f64 {
        let ((lower, upper, _), mean) = (self.bucket_of(0.5), self.sum_seconds / self.count as f64);
        if mean > lower && upper.is_none_or(|upper| mean <= upper) {
            mean
        } else {
            self.quantile(0.5)
        }
    }

    /// Nothing took longer. `None` if something took longer than every bound.
    pub fn worst(&self) -> Option<f64> {
        self.bucket_of(1.0).1
    }

    /// Its bounds, and how far into it the quantile lies.
    fn bucket_of(&self, quantile: f64) -> (f64, Option<f64>, f64) {
        let rank = quantile * self.count as f64;
        let (mut lower, mut below) = (0.0, 0.0);
        for &(upper, count) in &self.buckets {
            let count = count as f64;
            if count >= rank && count > below {
                return (lower, Some(upper), (rank - below) / (count - below));
            }
            (lower, below) = (upper, count);
        }
        (lower, None, 0.0)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Of calls that took so many seconds, in the API server's buckets.
    pub fn of(calls: &[f64]) -> Latency {
        let within = |bound| {
            (
                bound,
                calls.iter().filter(|it| **it <= bound).count() as u64,
            )
        };
        Latency {
            stage: Stage::Request,
            buckets: [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 25.0]
                .map(within)
                .into(),
            count: calls.len() as u64,
            sum_seconds: calls.iter().sum(),
        }
    }

    #[test]
    fn the_typical_call_is_neither_a_buckets_middle_nor_the_outlier() {
        for (calls, typical, worst) in [
            (&[2.6, 2.8][..], 2.7, Some(10.0)),
            (&[0.01, 0.01, 0.01, 9.0], 0.018, Some(10.0)),
            (&[28.0], 28.0, None),
        ] {
            assert!((of(calls).typical() - typical).abs() < 0.001, "{calls:?}");
            assert_eq!(of(calls).worst(), worst);
        }
    }
}
