//! [`Metrics`], which prints counters, gauges and histograms in Prometheus' text format.
//! [`families`] adds those of informers and work queues.

mod families;

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

use crate::queue::Histogram;
use crate::watch::Resource;

/// One scrape, in Prometheus' text format. Add snapshots to it, then print it.
///
/// Names and help texts are the program's own, and are printed as they are. Label values may be
/// any text.
///
/// ```
/// # use kinformer::{Factory, Metrics};
/// fn scrape(factory: &Factory) -> String {
///     let mut metrics = Metrics::new();
///     for stats in factory.stats() {
///         metrics.informer("my-controller", &stats);
///     }
///     metrics.gauge("build_info", "The running version.", &[("version", "1.2.3")], 1.0);
///     metrics.to_string()
/// }
/// ```
#[derive(Debug, Default)]
pub struct Metrics {
    /// The text of each family, by name. The format requires a family's samples to stand together.
    families: BTreeMap<&'static str, String>,
    /// How many informers have been added with each name and resource, to keep their labels apart.
    informers: HashMap<(String, Resource), usize>,
}

type Labels<'a> = [(&'static str, &'a str)];

impl Metrics {
    /// Makes an empty scrape.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a sample of a value that only rises.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: u64,
    ) {
        sample(self.family(name, help, "counter"), name, labels, value);
    }

    /// Adds a sample of a value that rises and falls.
    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        sample(self.family(name, help, "gauge"), name, labels, value);
    }

    /// Adds a histogram of durations, in seconds.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        histogram: &Histogram,
    ) {
        let text = self.family(name, help, "histogram");
        let buckets = (histogram.buckets())
            .map(|(bound, count)| (bound.as_secs_f64().to_string(), count))
            .chain([("+Inf".into(), histogram.count())]);
        for (bound, count) in buckets {
            let labels = [labels, &[("le", &bound)]].concat();
            sample(text, &format!("{name}_bucket"), &labels, count);
        }
        sample(
            text,
            &format!("{name}_sum"),
            labels,
            histogram.sum().as_secs_f64(),
        );
        sample(text, &format!("{name}_count"), labels, histogram.count());
    }

    fn family(&mut self, name: &'static str, help: &str, kind: &str) -> &mut String {
        (self.families.entry(name))
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"))
    }
}

fn sample(text: &mut String, name: &str, labels: &Labels<'_>, value: impl fmt::Display) {
    let escape = |value: &str| {
        value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n")
    };
    let pairs = labels
        .iter()
        .map(|(label, value)| format!("{label}=\"{}\"", escape(value)));
    // Writing to a `String` cannot fail.
    let _ = match pairs.collect::<Vec<_>>().join(",").as_str() {
        "" => writeln!(text, "{name} {value}"),
        labels => writeln!(text, "{name}{{{labels}}} {value}"),
    };
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.families
            .values()
            .try_for_each(|text| f.write_str(text))
    }
}
