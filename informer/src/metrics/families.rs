//! Turns the statistics of informers and work queues into metrics, under the names that client-go
//! gives them where it has one.

use std::collections::BTreeSet;

use super::Metrics;
use crate::queue::WorkQueueStats;
use crate::watch::ResourceVersion;
use crate::{Stats, reflector};

impl Metrics {
    /// Adds the `informer_*` families, labelled `name`, `group`, `version` and `resource`.
    ///
    /// A second informer with the same labels is named `name-2`, and so on.
    #[rustfmt::skip]
    pub fn informer(&mut self, name: &str, stats: &Stats) {
        let resource = stats.query.resource();
        let count = self.informers.entry((name.into(), resource.clone())).or_default();
        *count += 1;
        let name = if *count == 1 { name.into() } else { format!("{name}-{count}") };
        let labels = &[
            ("name", &*name), ("group", resource.group()), ("version", resource.version()), ("resource", resource.plural()),
        ];
        let total = |field: fn(&reflector::Stats) -> u64| stats.reflectors.iter().chain([&stats.retired]).map(field).sum();

        for (name, help, value) in [
            ("informer_lists_total", "Complete lists and watch-lists.", total(|r| r.lists)),
            ("informer_watches_total", "Watches opened.", total(|r| r.watches)),
            ("informer_errors_total", "Failed lists and watches.", total(|r| r.errors)),
            ("informer_rewinds_total", "Lists that found the cluster at an earlier version.", total(|r| r.rewinds)),
            ("informer_audits_total", "Comparisons of the cache with a fresh list.", total(|r| r.audits)),
            ("informer_drifted_objects_total", "Objects whose events were lost.", total(|r| r.drifted)),
            ("informer_amended_objects_total", "Objects that audits found with other content under the same version.", total(|r| r.amended)),
            ("informer_nameless_items_total", "Items received that had no name.", total(|r| r.nameless)),
            ("informer_shard_dropped_total", "Objects received that belong to another shard.", total(|r| r.dropped_by_shard)),
            ("informer_coalesced_events_total", "Events merged for a subscriber that was behind.", stats.coalesced),
        ] {
            self.counter(name, help, labels, value);
        }
        for (name, help, value) in [
            ("informer_synced", "1 once the cache holds a complete list, until the informer stops.", Some(f64::from(stats.synced))),
            ("informer_unsynced_namespaces", "Namespaces in scope that have not synced.", Some(stats.unsynced_namespaces.len() as f64)),
            ("informer_in_doubt", "1 while the cache may be wrong, and awaits an audit or a repair.", Some(f64::from(stats.reflectors.iter().any(|r| r.in_doubt)))),
            ("informer_objects", "Objects in the cache.", Some(stats.objects as f64)),
            ("informer_undecodable_objects", "Objects that do not fit the cached type.", Some(stats.undecodable as f64)),
            ("informer_queued_items", "Changes received but not yet applied.", Some(stats.queued as f64)),
            ("informer_subscriber_lag_events", "Events that wait for the slowest subscriber.", Some(stats.subscriber_lag as f64)),
            ("informer_store_resource_version", "The last 15 digits of the cache's resourceVersion.", stats.resource_version.as_ref().and_then(last_digits)),
            ("informer_last_heard_seconds", "Time since the cache was last known to follow the server.", stats.last_heard().map(|time| time.as_secs_f64())),
        ] {
            if let Some(value) = value {
                self.gauge(name, help, labels, value);
            }
        }
        let state = stats.status.state.to_string();
        self.gauge("informer_state", "1 for the state that the cache is in.", &[labels, &[("state", &*state)][..]].concat(), 1.0);
        let fallbacks = stats.reflectors.iter().flat_map(|r| &r.fallbacks);
        for fallback in fallbacks.map(ToString::to_string).collect::<BTreeSet<_>>() {
            self.gauge("informer_fallback", "1 for each plainer request that is in use.", &[labels, &[("fallback", &*fallback)][..]].concat(), 1.0);
        }
        self.histogram("informer_processing_latency_seconds", "Time to apply a batch of changes.", labels, &stats.processing_latency);
    }

    /// Adds the `workqueue_*` families. Kubernetes labels them with `name`.
    #[rustfmt::skip]
    pub fn work_queue(&mut self, labels: &[(&'static str, &str)], stats: &WorkQueueStats) {
        self.gauge("workqueue_depth", "Keys that wait for a worker.", labels, stats.depth as f64);
        self.counter("workqueue_adds_total", "Keys added.", labels, stats.adds);
        self.counter("workqueue_retries_total", "Keys added with a delay.", labels, stats.retries);
        self.histogram("workqueue_queue_duration_seconds", "Time that keys waited.", labels, &stats.queue_duration);
        self.histogram("workqueue_work_duration_seconds", "Time that workers held keys.", labels, &stats.work_duration);
        self.gauge("workqueue_unfinished_work_seconds", "Total time for which running keys have been held.", labels, stats.unfinished_work.as_secs_f64());
        self.gauge("workqueue_longest_running_processor_seconds", "Longest time for which a running key has been held.", labels, stats.longest_running.as_secs_f64());
    }
}

/// The last 15 digits of a version, which is as many as a Prometheus float holds exactly.
fn last_digits(version: &ResourceVersion) -> Option<f64> {
    let digits = version.as_str();
    let last: u64 = digits
        .get(digits.len().saturating_sub(15)..)?
        .parse()
        .ok()?;
    Some(last as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_version_keeps_its_last_fifteen_digits() {
        let digits = |text: &str| last_digits(&text.into());
        assert_eq!(digits("98765123456789012345"), Some(123_456_789_012_345.0));
        assert_eq!((digits("42"), digits("NaN")), (Some(42.0), None));
    }
}
