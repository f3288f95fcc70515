//! A controller's counters, which workers update and `/metrics` shows under controller-runtime's
//! names.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kinformer::Metrics;
use kinformer::queue::{Histogram, WorkQueueStats};
use kinformer::watch::Resource;

use super::TurnResult;
use crate::Next;
use crate::error::is_terminal;
use crate::loops::Loops;

const BOUNDS: &[Duration] = &{
    let millis = [
        5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000,
    ];
    let (mut bounds, mut i) = ([Duration::ZERO; 13], 0);
    while i < bounds.len() {
        bounds[i] = Duration::from_millis(millis[i]);
        i += 1;
    }
    bounds
};

pub(super) struct Stats {
    successes: u64,
    requeues: u64,
    pub(super) errors: u64,
    terminal_errors: u64,
    pub(super) panics: u64,
    pub(super) time: Histogram,
    /// By group and plural.
    skips: BTreeMap<(String, String), u64>,
}

impl Stats {
    pub(super) fn new() -> Self {
        Self {
            successes: 0,
            requeues: 0,
            errors: 0,
            terminal_errors: 0,
            panics: 0,
            time: Histogram::with_bounds(BOUNDS),
            skips: BTreeMap::new(),
        }
    }

    pub(super) fn count(&mut self, turn: &TurnResult) {
        match turn {
            TurnResult::Ran(Ok(Next::After(_))) => self.requeues += 1,
            TurnResult::Ran(Err(error)) => {
                self.errors += 1;
                self.terminal_errors += u64::from(is_terminal(error));
            }
            _ => self.successes += 1,
        }
    }

    pub(super) fn skip(&mut self, resource: &Resource) {
        let key = (resource.group().into(), resource.plural().into());
        *self.skips.entry(key).or_default() += 1;
    }

    #[rustfmt::skip]
    pub(super) fn export(&self, name: &str, workers: usize, waiting: usize, queue: &WorkQueueStats, loops: &Loops, metrics: &mut Metrics) {
        let controller = ("controller", name);
        for (result, count) in [("success", self.successes), ("requeue_after", self.requeues), ("error", self.errors)] {
            metrics.counter("controller_runtime_reconcile_total", "Reconciles, by result.", &[controller, ("result", result)], count);
        }
        metrics.counter("controller_runtime_reconcile_errors_total", "Reconciles that failed or panicked.", &[controller], self.errors);
        metrics.counter("controller_runtime_terminal_reconcile_errors_total", "Reconciles that failed, and are not retried.", &[controller], self.terminal_errors);
        metrics.counter("controller_runtime_reconcile_panics_total", "Reconciles that panicked.", &[controller], self.panics);
        metrics.histogram("controller_runtime_reconcile_time_seconds", "Time that reconciles took.", &[controller], &self.time);
        metrics.gauge("controller_runtime_max_concurrent_reconciles", "Workers.", &[controller], workers as f64);
        metrics.gauge("controller_runtime_active_workers", "Workers that hold a key.", &[controller], queue.running as f64);
        metrics.gauge("stale_sync_waiting_objects", "Objects that wait until a cache shows their writes.", &[controller], waiting as f64);
        for (cause, count) in [("own_writes", &loops.own_writes), ("fight", &loops.fights)] {
            metrics.counter("reconcile_loops_total", "Objects found to be reconciled again and again.", &[controller, ("cause", cause)], count.load(Ordering::Relaxed));
        }
        for ((group, resource), count) in &self.skips {
            metrics.counter("stale_sync_skips_total", "Reconciles put off until a cache shows an earlier write.", &[controller, ("group", group), ("resource", resource)], *count);
        }
        metrics.work_queue(&[controller, ("name", name)], queue);
    }
}
