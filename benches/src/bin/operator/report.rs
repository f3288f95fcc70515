//! What each operator cost, as a line of JSON or as tables.

use kinformer_benches::markdown::{figure, table, times_less};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One operator's results. The start ends when every Flock first has its pods.
#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) operator: &'static str,
    pub(crate) start_cpu_s: f64,
    /// Of the start and the scalings together.
    pub(crate) cpu_s: f64,
    pub(crate) scaling_wall_s: f64,
    pub(crate) start_rss_mb: f64,
    /// At the end.
    pub(crate) rss_mb: f64,
    pub(crate) peak_rss_mb: f64,
    pub(crate) requests: Requests,
}

/// What an operator sent, as the API server counted it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Requests {
    /// Creates and deletes.
    pub(crate) pods: u64,
    status: u64,
    events: u64,
    leases: u64,
    /// Discovery, lists and watches.
    other: u64,
}

impl Requests {
    fn by_class(&self) -> [u64; 5] {
        [self.pods, self.status, self.events, self.leases, self.other]
    }

    fn total(&self) -> u64 {
        self.by_class().iter().sum()
    }
}

impl Row {
    pub(crate) fn json(&self) -> Value {
        let mut line = json!(self);
        line["requests"]["total"] = self.requests.total().into();
        line
    }

    fn costs(&self) -> Vec<String> {
        let figures = [
            self.start_cpu_s,
            self.cpu_s,
            self.scaling_wall_s,
            self.start_rss_mb,
            self.rss_mb,
            self.peak_rss_mb,
        ];
        labelled(self.operator, figures.map(figure))
    }

    fn counts(&self) -> Vec<String> {
        let counts = [self.requests.total()].into_iter();
        let counts = counts.chain(self.requests.by_class());
        labelled(self.operator, counts.map(|count| count.to_string()))
    }
}

pub(crate) fn tables(theirs: &Row, ours: &Row) -> String {
    let head = [
        "Operator",
        "Start CPU s",
        "All CPU s",
        "Scaling wall s",
        "RSS after start MB",
        "RSS at end MB",
        "Peak RSS MB",
    ];
    let costs = table(&head, vec![theirs.costs(), ours.costs()]);
    let head = [
        "Operator",
        "All requests",
        "Pod writes",
        "Status patches",
        "Events",
        "Lease",
        "Other",
    ];
    let counts = table(&head, vec![theirs.counts(), ours.counts()]);

    let ratio =
        |measure, cost: fn(&Row) -> f64| labelled(measure, [times_less(cost(ours), cost(theirs))]);
    let ratios = vec![
        ratio("All CPU s", |row| row.cpu_s),
        ratio("RSS at end MB", |row| row.rss_mb),
        ratio("All requests", |row| row.requests.total() as f64),
    ];
    let ratios = table(&["Measure", "Beside controller-runtime"], ratios);
    [costs, counts, ratios].join("\n")
}

fn labelled(label: &str, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    [label.to_owned()].into_iter().chain(cells).collect()
}
