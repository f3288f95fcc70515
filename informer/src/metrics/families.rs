//! Turns the statistics of informers, reflectors and clients into metrics, under the names that client-go
//! gives them where it has one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Metrics;
use crate::watch::{Resource, ResourceVersion};
use crate::{Stats, client, reflector};

impl Metrics {
    /// Adds the `informer_*` families, labelled `name`, `group`, `version` and `resource`. A second
    /// informer with the same labels is named `name-2`, and so on.
    ///
    /// Each family is a field of [`Stats`] or of [`reflector::Stats`], whose counters are summed
    /// over the informer's reflectors. `informer_last_heard_seconds` is absent until the first
    /// list. The buckets of `informer_processing_latency_seconds` are the powers of ten from 10 µs
    /// to 10 s.
    ///
    /// Alert on `informer_state` staying other than `live`, on `informer_synced` staying 0, on
    /// `informer_errors_total` rising for minutes, on `informer_last_heard_seconds` above 300, and
    /// on any undecodable object, drift, rewind or divergence.
    #[rustfmt::skip]
    pub fn informer(&mut self, name: &str, stats: &Stats) {
        let resource = stats.query.resource();
        let name = self.distinct(name, resource);
        let labels = &labels(&name, resource);
        self.reflectors(labels, &stats.reflectors, Some(&stats.retired), stats.last_heard());
        self.counter("informer_coalesced_events_total", "Events merged for a subscriber that was behind.", labels, stats.coalesced);
        for (name, help, value) in [
            ("informer_synced", "1 once the cache holds a complete list, until the informer stops.", Some(f64::from(stats.synced))),
            ("informer_unsynced_namespaces", "Namespaces in scope that have not synced.", Some(stats.unsynced_namespaces.len() as f64)),
            ("informer_objects", "Objects in the cache.", Some(stats.objects as f64)),
            ("informer_undecodable_objects", "Objects that do not fit the cached type.", Some(stats.undecodable as f64)),
            ("informer_queued_items", "Changes received but not yet applied.", Some(stats.queued as f64)),
            ("informer_subscriber_lag_events", "Events that wait for the slowest subscriber.", Some(stats.subscriber_lag as f64)),
            ("informer_store_resource_version", "The last 15 digits of the cache's resourceVersion.", stats.resource_version.as_ref().and_then(last_digits)),
        ] {
            if let Some(value) = value {
                self.gauge(name, help, labels, value);
            }
        }
        let state = stats.status.state.to_string();
        self.gauge("informer_state", "1 for the state that the cache is in.", &[labels, &[("state", &*state)][..]].concat(), 1.0);
        self.histogram("informer_processing_latency_seconds", "Time to apply a batch of changes.", labels, &stats.processing_latency);
    }

    /// Adds those of the `informer_*` families that a reflector has without an informer: each
    /// counter but that of coalesced events, `informer_in_doubt`, `informer_fallback` and
    /// `informer_last_heard_seconds`.
    pub fn reflector(&mut self, name: &str, resource: &Resource, stats: &reflector::Stats) {
        let name = self.distinct(name, resource);
        let reflectors = std::slice::from_ref(stats);
        self.reflectors(&labels(&name, resource), reflectors, None, stats.last_heard);
    }

    /// Adds the `rest_client_*` families. Clients that share their connections share their counts,
    /// so add only one of them.
    #[rustfmt::skip]
    pub fn client(&mut self, labels: &[(&str, &str)], stats: &client::Stats) {
        let requests = stats.requests.iter().map(|((method, code), count)| {
            ((code.as_ref().map_or("<error>", |code| code.as_str()), method.as_str()), *count)
        });
        for ((code, method), count) in BTreeMap::from_iter(requests) {
            let labels = [&[("code", code), ("method", method)], labels].concat();
            self.counter("rest_client_requests_total", "Requests, by status code and method.", &labels, count);
        }
        self.summary("rest_client_rate_limiter_duration_seconds", "Time that requests waited for the rate limit.", labels, stats.limited, stats.waited);
    }

    #[rustfmt::skip]
    fn reflectors(&mut self, labels: &[(&str, &str)], running: &[reflector::Stats], retired: Option<&reflector::Stats>, last_heard: Option<Duration>) {
        let total = |field: fn(&reflector::Stats) -> u64| running.iter().chain(retired).map(field).sum();
        for (name, help, value) in [
            ("informer_lists_total", "Complete lists and watch-lists.", total(|r| r.lists)),
            ("informer_watches_total", "Watches opened.", total(|r| r.watches)),
            ("informer_errors_total", "Failed lists and watches.", total(|r| r.errors)),
            ("informer_rewinds_total", "Lists that found the cluster at an earlier version.", total(|r| r.rewinds)),
            ("informer_divergences_total", "Probes that found another history on the server than the cache followed.", total(|r| r.divergences)),
            ("informer_audits_total", "Comparisons of the cache with a fresh list.", total(|r| r.audits)),
            ("informer_drifted_objects_total", "Objects whose events were lost.", total(|r| r.drifted)),
            ("informer_amended_objects_total", "Objects that audits found with other content under the same version.", total(|r| r.amended)),
            ("informer_nameless_items_total", "Items received that had no name.", total(|r| r.nameless)),
            ("informer_shard_dropped_total", "Objects received that belong to another shard.", total(|r| r.dropped_by_shard)),
        ] {
            self.counter(name, help, labels, value);
        }
        self.gauge("informer_in_doubt", "1 while the cache may be wrong, and awaits an audit or a repair.", labels, running.iter().any(|r| r.in_doubt).into());
        if let Some(time) = last_heard {
            self.gauge("informer_last_heard_seconds", "Time since the cache was last known to follow the server.", labels, time.as_secs_f64());
        }
        let fallbacks = running.iter().flat_map(|r| &r.fallbacks);
        for fallback in fallbacks.map(ToString::to_string).collect::<BTreeSet<_>>() {
            self.gauge("informer_fallback", "1 for each plainer request that is in use.", &[labels, &[("fallback", &*fallback)][..]].concat(), 1.0);
        }
    }

    /// A name that no earlier informer or reflector of this resource has.
    fn distinct(&mut self, name: &str, resource: &Resource) -> String {
        let count = (self.informers.entry((name.into(), resource.clone()))).or_default();
        *count += 1;
        match count {
            1 => name.into(),
            _ => format!("{name}-{count}"),
        }
    }
}

fn labels<'a>(name: &'a str, resource: &'a Resource) -> [(&'a str, &'a str); 4] {
    [
        ("name", name),
        ("group", resource.group()),
        ("version", resource.version()),
        ("resource", resource.plural()),
    ]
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
