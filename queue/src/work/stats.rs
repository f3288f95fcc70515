//! The counters and gauges that a work queue reports, for export as metrics.

use std::time::Duration;

use crate::Histogram;

/// A snapshot of a [`WorkQueue`](crate::WorkQueue), with the meanings of Kubernetes'
/// `workqueue_*` metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkQueueStats {
    /// `workqueue_depth`: keys that wait for a worker, or for their holder to release them.
    pub depth: usize,
    /// Keys whose delay has not ended.
    pub delayed: usize,
    /// Keys that workers hold.
    pub running: usize,
    /// `workqueue_adds_total`: adds of a key that was not waiting already.
    pub adds: u64,
    /// `workqueue_retries_total`: calls of `add_after` and `add_rate_limited`.
    pub retries: u64,
    /// `workqueue_queue_duration_seconds`: from an add, or the end of its delay, to a worker.
    pub queue_duration: Histogram,
    /// `workqueue_work_duration_seconds`: how long workers held keys that they have released.
    pub work_duration: Histogram,
    /// `workqueue_unfinished_work_seconds`: the total time for which running keys have been held.
    pub unfinished_work: Duration,
    /// `workqueue_longest_running_processor_seconds`: the longest of those times.
    pub longest_running: Duration,
}
