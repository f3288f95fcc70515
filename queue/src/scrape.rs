//! [`Scrape`], which prints counters, gauges, histograms and work queues in Prometheus' text format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use crate::{Histogram, WorkQueueStats};

/// One scrape, in Prometheus' text format. Add samples to it, then print it.
///
/// Any text will do for names, help and labels, and none can break the format. As in
/// kube-state-metrics, a character that a name cannot have becomes `_`, and a label whose name is
/// then taken gets the suffix `_conflict1`, and so on. Two samples whose names and labels differ only
/// in such characters become one series, so tell them apart by a value.
///
/// ```
/// let mut scrape = kinformer_queue::Scrape::new();
/// scrape.gauge("pod_labels", "Each pod's labels.", &[("app.kubernetes.io/name", "web")], 1.0);
/// assert!(scrape.to_string().ends_with("pod_labels{app_kubernetes_io_name=\"web\"} 1\n"));
/// ```
#[derive(Debug, Default)]
pub struct Scrape {
    /// The text of each family, by name. The format requires a family's samples to stand together.
    families: BTreeMap<String, String>,
}

type Labels<'a> = [(&'a str, &'a str)];

impl Scrape {
    /// Makes an empty scrape.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a sample of a value that only rises.
    pub fn counter(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: u64) {
        let name = legal(name, true);
        sample(self.family(&name, help, "counter"), &name, labels, value);
    }

    /// Adds a sample of a value that rises and falls.
    pub fn gauge(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        let name = legal(name, true);
        sample(self.family(&name, help, "gauge"), &name, labels, value);
    }

    /// Adds a histogram of durations, in seconds.
    pub fn histogram(&mut self, name: &str, help: &str, labels: &[(&str, &str)], of: &Histogram) {
        let name = legal(name, true);
        let text = self.family(&name, help, "histogram");
        let is_reserved = |label: &str| legal(label, false) == "le";
        let labels =
            Vec::from_iter(
                labels
                    .iter()
                    .map(|&(label, value)| match is_reserved(label) {
                        true => ("le_conflict1", value),
                        false => (label, value),
                    }),
            );
        let buckets = (of.buckets())
            .map(|(bound, count)| (bound.as_secs_f64().to_string(), count))
            .chain([("+Inf".into(), of.count())]);
        for (bound, count) in buckets {
            let labels = [&labels[..], &[("le", &bound)]].concat();
            sample(text, &format!("{name}_bucket"), &labels, count);
        }
        totals(text, &name, &labels, of.count(), of.sum());
    }

    /// Adds the number and the sum of some durations, in seconds, as a summary without quantiles.
    pub fn summary(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        count: u64,
        sum: Duration,
    ) {
        let name = legal(name, true);
        totals(
            self.family(&name, help, "summary"),
            &name,
            labels,
            count,
            sum,
        );
    }

    /// Adds the `workqueue_*` families. Kubernetes labels them with `name`.
    #[rustfmt::skip]
    pub fn work_queue(&mut self, labels: &[(&str, &str)], stats: &WorkQueueStats) {
        self.gauge("workqueue_depth", "Keys that wait for a worker.", labels, stats.depth as f64);
        self.counter("workqueue_adds_total", "Keys added.", labels, stats.adds);
        self.counter("workqueue_retries_total", "Keys added with a delay.", labels, stats.retries);
        self.histogram("workqueue_queue_duration_seconds", "Time that keys waited.", labels, &stats.queue_duration);
        self.histogram("workqueue_work_duration_seconds", "Time that workers held keys.", labels, &stats.work_duration);
        self.gauge("workqueue_unfinished_work_seconds", "Total time for which running keys have been held.", labels, stats.unfinished_work.as_secs_f64());
        self.gauge("workqueue_longest_running_processor_seconds", "Longest time for which a running key has been held.", labels, stats.longest_running.as_secs_f64());
    }

    fn family(&mut self, name: &str, help: &str, kind: &str) -> &mut String {
        self.families.entry(name.into()).or_insert_with(|| {
            let help = help.replace('\\', r"\\").replace('\n', r"\n");
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
        })
    }
}

impl fmt::Display for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.families
            .values()
            .try_for_each(|text| f.write_str(text))
    }
}

fn totals(text: &mut String, name: &str, labels: &Labels<'_>, count: u64, sum: Duration) {
    sample(text, &format!("{name}_sum"), labels, sum.as_secs_f64());
    sample(text, &format!("{name}_count"), labels, count);
}

fn sample(text: &mut String, name: &str, labels: &Labels<'_>, value: impl fmt::Display) {
    text.push_str(name);
    let mut taken = Vec::with_capacity(labels.len());
    for (label, value) in labels {
        let (wanted, mut conflicts) = (legal(label, false), 0);
        let mut label = wanted.clone();
        while taken.contains(&label) {
            conflicts += 1;
            label = format!("{wanted}_conflict{conflicts}").into();
        }
        text.extend([if taken.is_empty() { "{" } else { "," }, &label, "=\""]);
        for c in value.chars() {
            match c {
                '\n' => text.push_str(r"\n"),
                '\\' | '"' => text.extend(['\\', c]),
                _ => text.push(c),
            }
        }
        text.push('"');
        taken.push(label);
    }
    let close = if taken.is_empty() { "" } else { "}" };
    // Writing to a `String` cannot fail.
    let _ = writeln!(text, "{close} {value}");
}

/// The nearest name that Prometheus takes. It keeps those that begin with `__` for itself.
fn legal(name: &str, is_metric: bool) -> Cow<'_, str> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':' && is_metric;
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_legal) {
        return name.into();
    }
    let name = name.replace(|c| !is_legal(c), "_");
    match name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        true => name.into(),
        false => format!("_{}", name.trim_start_matches('_')).into(),
    }
}
