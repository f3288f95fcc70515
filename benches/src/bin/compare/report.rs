//! Results, as lines of JSON and as Markdown tables that hold each against its target.

use std::collections::BTreeMap;

use kinformer_benches::markdown::{figure, table};

use crate::clients::{Client, Library, RELIST_PEAK, Target};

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

pub(crate) fn tables(rows: &[Row]) -> String {
    // A floor has no latency, so not every row has every figure.
    let Some(first) = rows.iter().max_by_key(|row| row.values.len()) else {
        return String::new();
    };
    let titles = first.values.keys().map(|metric| metric.title());
    let head: Vec<_> = ["Client", "Wire"].into_iter().chain(titles).collect();
    let results = rows.iter().map(|row| {
        let figures =
            (first.values.keys()).map(|&metric| row.get(metric).map_or("-".into(), figure));
        let labels = [row.client.name.to_owned(), row.wire.clone()];
        labels.into_iter().chain(figures).collect()
    });
    let mut text = table(&head, results.collect());

    let multiples: Vec<_> = rows.iter().filter_map(|row| multiples(row, rows)).collect();
    if !multiples.is_empty() {
        let titles = cpu_metrics(first).map(Metric::title);
        let head: Vec<_> = ["Times the floor"].into_iter().chain(titles).collect();
        text.push('\n');
        text += &table(&head, multiples);
    }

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

fn cpu_metrics(row: &Row) -> impl Iterator<Item = Metric> {
    (Target::METRICS.into_iter())
        .filter(|&metric| metric != Metric::Rss && row.get(metric).is_some())
}

/// The CPU of `row` over that of the floor that read the same encoding, if that was run.
fn multiples(row: &Row, rows: &[Row]) -> Option<Vec<String>> {
    let floor = rows.iter().find(|other| {
        other.client.library == Library::Floor && other.client.encoding == row.client.encoding
    })?;
    let multiple = |metric| Some(figure(row.get(metric)? / floor.get(metric)?));
    let name = Some(row.client.name.to_owned());
    let cells = [name].into_iter().chain(cpu_metrics(row).map(multiple));
    cells.collect()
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

/// For each metric with a target, the factor by which `row` should cost less than `other`.
fn ratios_wanted(row: &Row, other: &Row) -> Vec<(Metric, f64)> {
    let is_peer = matches!(other.client.library, Library::ClientGo(_) | Library::KubeRs);
    let mut wanted = Vec::new();
    if row.client.library == Library::Kinformer && is_peer {
        wanted.extend([(Metric::LatencyP50, 1.0), (Metric::LatencyP99, 1.0)]);
        wanted.extend((other.client.name == "client-go").then_some((Metric::SyncWall, 1.0)));
    }
    // The rest are for the replayed work, not for a real server.
    if let Some(target) = &row.client.target
        && target.against.contains(&other.client.name)
        && row.get(Metric::SyncWall).is_none()
    {
        let targets = Target::METRICS.into_iter().zip(target.times);
        wanted.extend(targets.filter(|target| target.1 > 0.0));
    }
    wanted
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
    fn a_figure_that_a_client_lacks_is_a_dash() {
        let mut floor = row("floor", [1.0; 6]);
        floor.values.remove(&Metric::RelistPeak);
        let text = tables(&[floor, row("slim", [2.0; 6])]);
        let cells = text.lines().nth(2).unwrap().split('|').map(str::trim);
        assert_eq!(cells.rev().nth(1), Some("-"));
    }

    #[test]
    fn each_target_is_judged_against_the_clients_that_it_names() {
        let rows = [
            row("slim-json", [2.0, 100.0, 50.0, 1.0, 60.0, 79.0]),
            row("kube-rs-lean", [12.0, 390.0, 2000.0, 14.0, 2100.0, 4200.0]),
            row("client-go", [1.0; 6]),
        ];
        let lines = checks(&rows[0], &rows);
        let lines: Vec<_> = lines.iter().map(|cells| cells[1..].join("|")).collect();
        let expected = [
            "Sync CPU s|kube-rs-lean|6.00x less|6x|met",
            "CPU µs per event|kube-rs-lean|3.90x less|7x|MISSED",
            "RSS after sync MB|kube-rs-lean|40.0x less|35x|met",
            "Relist CPU s|kube-rs-lean|14.0x less|15x|MISSED",
            "Relist peak MB|its RSS before|1.32x, +19 MB|1.25x or +20 MB|met",
        ];
        assert_eq!(lines, expected);
        assert!(checks(&rows[1], &rows).is_empty());
    }
}
