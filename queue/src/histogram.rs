//! A histogram of durations in Prometheus' form, for the work queue's statistics and other metrics.

use std::time::Duration;

/// The bounds of Kubernetes' `workqueue_*` histograms.
const DECADES: &[Duration] = &[
    Duration::from_nanos(10),
    Duration::from_nanos(100),
    Duration::from_micros(1),
    Duration::from_micros(10),
    Duration::from_micros(100),
    Duration::from_millis(1),
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];

/// How many durations fell at or below each of a few bounds.
///
/// The default bounds are the powers of ten from 10 ns to 10 s.
///
/// ```
/// use std::time::Duration;
/// use kinformer_queue::Histogram;
///
/// const BOUNDS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// let mut histogram = Histogram::with_bounds(&BOUNDS);
/// for seconds in [1, 2, 9] {
///     histogram.observe(Duration::from_secs(seconds));
/// }
/// assert!(histogram.buckets().eq([(BOUNDS[0], 1), (BOUNDS[1], 2)]));
/// assert_eq!((histogram.count(), histogram.sum().as_secs()), (3, 12));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    bounds: &'static [Duration],
    /// One count for each bound, then the count of durations above the last bound. Not cumulative.
    counts: Box<[u64]>,
    sum: Duration,
}

impl Histogram {
    /// Makes an empty histogram with these upper bounds.
    ///
    /// # Panics
    ///
    /// Unless each bound is greater than the one before.
    pub fn with_bounds(bounds: &'static [Duration]) -> Self {
        assert!(
            bounds.is_sorted_by(|a, b| a < b),
            "the bounds of a histogram must ascend"
        );
        Self {
            bounds,
            counts: vec![0; bounds.len() + 1].into(),
            sum: Duration::ZERO,
        }
    }

    /// Counts one duration.
    #[inline]
    pub fn observe(&mut self, duration: Duration) {
        // There are few bounds, and a binary search must wait for each comparison before the next.
        let below = self.bounds.iter().take_while(|bound| **bound < duration);
        self.counts[below.count()] += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    /// Each bound with the number of durations at or below it. The `+Inf` bucket is
    /// [`count`](Self::count).
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let cumulative = self.counts.iter().scan(0, |total, count| {
            *total += count;
            Some(*total)
        });
        self.bounds.iter().copied().zip(cumulative)
    }

    /// How many durations were observed.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the observed durations.
    pub fn sum(&self) -> Duration {
        self.sum
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self::with_bounds(DECADES)
    }
}
