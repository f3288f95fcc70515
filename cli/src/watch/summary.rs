//! What `watch` says on stderr when Ctrl-C ends it.

use std::collections::BTreeSet;
use std::time::Duration;

use kinformer::Stats;
use kinformer::reflector::{self, ShardFiltering};

use super::output::Printer;
use crate::process::note;

/// Such as `3 pods, 1 deployments.apps`.
pub(super) fn contents(all: &[Stats]) -> String {
    let each = (all.iter()).map(|stats| format!("{} {}", stats.objects, stats.query));
    Vec::from_iter(each).join(", ")
}

pub(super) fn print(all: &[Stats], printer: &Printer, elapsed: Duration, was_audited: bool) {
    let reflectors = || all.iter().flat_map(|stats| &stats.reflectors);
    let total = |count: fn(&reflector::Stats) -> u64| reflectors().map(count).sum::<u64>();
    note(format_args!(
        "\n{} cached after {elapsed:.1?}; {printer}; lists {}, watches {}, errors {}",
        contents(all),
        total(|r| r.lists),
        total(|r| r.watches),
        total(|r| r.errors),
    ));
    if was_audited {
        let (audits, drifted) = (total(|r| r.audits), total(|r| r.drifted));
        note(format_args!("audits {audits}; {drifted} objects repaired"));
    }
    let fallbacks = reflectors().flat_map(|r| &r.fallbacks);
    let names: BTreeSet<_> = fallbacks.map(ToString::to_string).collect();
    if !names.is_empty() {
        let names = Vec::from_iter(names).join(", ");
        note(format_args!("fallbacks in use: {names}"));
    }
    if (all.iter()).any(|stats| stats.query.selected_shard().is_some()) {
        let filter = match reflectors().next().map(|r| r.shard_filtering) {
            Some(ShardFiltering::Server) => "the server",
            Some(ShardFiltering::Client) => "this client",
            _ => "not known",
        };
        note(format_args!(
            "shard filter: {filter}; {} objects dropped here",
            total(|r| r.dropped_by_shard)
        ));
    }
}
