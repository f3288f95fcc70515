//! Results, as lines of JSON and as Markdown tables that hold each against its target.

use std::collections::BTreeMap;

use crate::clients::{Client, Library, RELIST_CPU, RELIST_PEAK};

/// Everything that is measured, in the order of printing. A megabyte is a million bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    SyncWall,
    SyncCpu,
    EventCpu,
    LatencyP50,
    LatencyP99,
    PacedEventCpu,
    /// Fewer than were sent if the client is a shard, or its subscriber fell far behind.
    Delivered,
    Rss,
    RelistCpu,
    RssBeforeRelist,
    RelistPeak,
}

impl Metric {
    /// Those that lines of JSON and charts have, with their keys.
    pub(crate) const KEYS: [(Self, &str); 9] = [
        (Self::SyncWall, "sync_wall_s"),
        (Self::SyncCpu, "sync_cpu_s"),
        (Self::EventCpu, "event_cpu_us"),
        (Self::LatencyP50, "latency_p50_us"),
        (Self::LatencyP99, "latency_p99_us"),
        (Self::PacedEventCpu, "paced_event_cpu_us"),
        (Self::Rss, "rss_mb"),
        (Self::RelistCpu, "relist_cpu_s"),
        (Self::RelistPeak, "relist_peak_mb"),
    ];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::SyncWall => "Sync wall s",
            Self::SyncCpu => "Sync CPU s",
            Self::EventCpu | Self::PacedEventCpu => "CPU µs per event",
            Self::LatencyP50 => "Latency p50 µs",
            Self::LatencyP99 => "Latency p99 µs",
            Self::Delivered => "Events delivered",
            Self::Rss => "RSS after sync MB",
            Self::RelistCpu => "Relist CPU s",
            Self::RssBeforeRelist => "RSS before relist MB",
            Self::RelistPeak => "Relist peak MB",
        }
    }
}

/// One client's results.
pub(crate) struct Row {
    pub(crate) client: &'static Client,
    /// The protocol and encoding that the replay server saw it use.
    pub(crate) wire: String,
    values: BTreeMap<Metric, f64>,
}

impl Row {
    pub(crate) fn new(client: &'static Client) -> Self {
        Self {
            client,
            wire: "-".into(),
            values: BTreeMap::new(),
        }
    }

    pub(crate) fn set(&mut self, metric: Metric, value: f64) {
        self.values.insert(metric, value);
    }

    fn get(&self, metric: Metric) -> Option<f64> {
        self.values.get(&metric).copied()
    }

    pub(crate) fn json(&self) -> String {
        let field = |(metric, key)| Some(format!(r#","{key}":{:.2}"#, self.get(metric)?));
        let fields: String = Metric::KEYS.into_iter().filter_map(field).collect();
        format!(r#"{{"client":"{}"{fields}}}"#, self.client.name)
    }
}

/// A figure to about three digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

pub(crate) fn tables(rows: &[Row]) -> String {
    let Some(first) = rows.first() else {
        return String::new();
    };
    let titles = first.values.keys().map(|metric| metric.title());
    let head: Vec<_> = ["Client", "Wire"].into_iter().chain(titles).collect();
    let results = rows.iter().map(|row| {
        let figures = row.values.values().copied().map(figure);
        let labels = [row.client.name.to_owned(), row.wire.clone()];
        labels.into_iter().chain(figures).collect()
    });
    let mut text = table(&head, results.collect());

    let checks: Vec<_> = rows.iter().flat_map(|row| checks(row, rows)).collect();
    if !checks.is_empty() {
        text.push('\n');
        text += &table(
            &[
                "Client", "Measure", "Against", "Result", "Target", "Verdict",
            ],
            checks,
        );
    }
    text
}

/// A line for each target of `row` that this run can judge.
fn checks(row: &Row, rows: &[Row]) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    let mut check = |metric: Metric, against: &str, result: String, target: String, met: bool| {
        let verdict = if met { "met" } else { "MISSED" };
        let cells = [
            row.client.name,
            metric.title(),
            against,
            &result,
            &target,
            verdict,
        ];
        lines.push(cells.map(String::from).to_vec());
    };
    for other in rows {
        for (metric, times) in ratios_wanted(row, other) {
            let (Some(ours), Some(theirs)) = (row.get(metric), other.get(metric)) else {
                continue;
            };
            // CPU time is counted in ticks, and a small run may not reach one.
            if ours > 0.0 {
                let result = format!("{}x less", figure(theirs / ours));
                let met = theirs / ours >= times;
                check(metric, other.client.name, result, format!("{times}x"), met);
            }
        }
    }
    if let Some(before) = row.get(Metric::RssBeforeRelist)
        && let Some(peak) = row.get(Metric::RelistPeak)
        && row.client.target.is_some()
    {
        let (factor, megabytes) = RELIST_PEAK;
        let result = format!("{}x, {:+.0} MB", figure(peak / before), peak - before);
        let target = format!("{factor}x or +{megabytes} MB");
        let met = peak <= (before * factor).max(before + megabytes);
        check(Metric::RelistPeak, "its RSS before", result, target, met);
    }
    lines
}

/// How many times less of what `row` should need than `other`.
fn ratios_wanted(row: &Row, other: &Row) -> Vec<(Metric, f64)> {
    let is_peer = other.client.library != Library::Kinformer;
    let mut wanted = Vec::new();
    if row.client.library == Library::Kinformer && is_peer {
        wanted.extend([(Metric::LatencyP50, 1.0), (Metric::LatencyP99, 1.0)]);
        wanted.extend((other.client.name == "client-go").then_some((Metric::SyncWall, 1.0)));
    }
    // The rest are for the replayed work at full speed.
    if let Some(target) = &row.client.target
        && target.against.contains(&other.client.name)
        && row.get(Metric::EventCpu).is_some()
    {
        wanted.extend([
            (Metric::SyncCpu, target.cpu),
            (Metric::EventCpu, target.cpu),
        ]);
        wanted.extend(target.rss.map(|times| (Metric::Rss, times)));
        wanted.extend(is_peer.then_some((Metric::RelistCpu, RELIST_CPU)));
    }
    wanted
}

fn table(head: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, head.iter().map(ToString::to_string).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..head.len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(&widths) {
            text += &format!("| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clients::find;

    fn row(name: &str, values: [f64; 6]) -> Row {
        use Metric::*;
        let mut row = Row::new(find(name).unwrap());
        let metrics = [
            SyncCpu,
            EventCpu,
            Rss,
            RelistCpu,
            RssBeforeRelist,
            RelistPeak,
        ];
        row.values.extend(metrics.into_iter().zip(values));
        row
    }

    #[test]
    fn a_line_of_json_has_the_five_figures() {
        assert_eq!(
            row("slim", [0.5, 13.0, 90.0, 0.25, 91.0, 96.0]).json(),
            r#"{"client":"slim","sync_cpu_s":0.50,"event_cpu_us":13.00,"rss_mb":90.00,"relist_cpu_s":0.25,"relist_peak_mb":96.00}"#
        );
    }

    #[test]
    fn each_target_is_judged_against_the_clients_that_it_names() {
        let rows = [
            row("slim-json", [3.0, 100.0, 50.0, 1.0, 60.0, 79.0]),
            row("kube-rs-lean", [12.0, 390.0, 2000.0, 14.0, 2100.0, 4200.0]),
            row("client-go", [1.0; 6]),
        ];
        let lines = checks(&rows[0], &rows);
        let lines: Vec<_> = lines.iter().map(|cells| cells[1..].join("|")).collect();
        let expected = [
            "Sync CPU s|kube-rs-lean|4.00x less|4x|met",
            "CPU µs per event|kube-rs-lean|3.90x less|4x|MISSED",
            "RSS after sync MB|kube-rs-lean|40.0x less|20x|met",
            "Relist CPU s|kube-rs-lean|14.0x less|15x|MISSED",
            "Relist peak MB|its RSS before|1.32x, +19 MB|1.25x or +20 MB|met",
        ];
        assert_eq!(lines, expected);
        assert!(checks(&rows[1], &rows).is_empty());
    }
}
