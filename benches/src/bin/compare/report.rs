//! Results, as lines of JSON and as Markdown tables of figures and ratios.

use std::collections::BTreeMap;

use kinformer_benches::markdown::{figure, table};

use crate::clients::{Client, Library};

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
    SyncWire,
    EventWire,
    RelistWire,
}

impl Metric {
    /// Those that lines of JSON have, with their keys.
    pub(crate) const KEYS: [(Self, &str); 12] = [
        (Self::SyncWall, "sync_wall_s"),
        (Self::SyncCpu, "sync_cpu_s"),
        (Self::EventCpu, "event_cpu_us"),
        (Self::LatencyP50, "latency_p50_us"),
        (Self::LatencyP99, "latency_p99_us"),
        (Self::PacedEventCpu, "paced_event_cpu_us"),
        (Self::Rss, "rss_mb"),
        (Self::RelistCpu, "relist_cpu_s"),
        (Self::RelistPeak, "relist_peak_mb"),
        (Self::SyncWire, "sync_wire_mb"),
        (Self::EventWire, "event_wire_bytes"),
        (Self::RelistWire, "relist_wire_mb"),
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
            Self::SyncWire => "Sync wire MB",
            Self::EventWire => "Wire bytes per event",
            Self::RelistWire => "Relist wire MB",
        }
    }

    pub(crate) fn is_wire(self) -> bool {
        matches!(self, Self::SyncWire | Self::EventWire | Self::RelistWire)
    }

    fn is_cpu(self) -> bool {
        use Metric::{EventCpu, PacedEventCpu, RelistCpu, SyncCpu};
        matches!(self, SyncCpu | EventCpu | PacedEventCpu | RelistCpu)
    }

    /// Whether it is time or memory that is compared with the peers'.
    fn is_cost(self) -> bool {
        !self.is_wire() && !matches!(self, Self::Delivered | Self::RssBeforeRelist)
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
    let metrics = || first.values.keys().copied();
    let results = rows.iter().map(|row| {
        let labels = [row.client.name.to_owned(), row.wire.clone()];
        let figures = metrics().map(|metric| cell(row.get(metric)));
        labels.into_iter().chain(figures).collect()
    });
    let titles = metrics().map(Metric::title);
    let head: Vec<_> = ["Client", "Wire"].into_iter().chain(titles).collect();
    let mut text = table(&head, results.collect());

    let cpu: Vec<_> = metrics().filter(|metric| metric.is_cpu()).collect();
    text += &ratios("Times the floor", &cpu, rows, times_the_floor);
    let costs: Vec<_> = metrics().filter(|metric| metric.is_cost()).collect();
    text += &ratios("Times less than the better peer", &costs, rows, times_less);
    text
}

/// A table of the rows that have any such ratio, after an empty line. Nothing if none has.
fn ratios(
    title: &str,
    metrics: &[Metric],
    rows: &[Row],
    ratio: fn(&Row, Metric, &[Row]) -> Option<f64>,
) -> String {
    let line = |row: &Row| {
        let ratios = metrics.iter().map(|&metric| ratio(row, metric, rows));
        // CPU time is counted in ticks, and a small run may not reach one.
        let ratios = ratios.map(|ratio| ratio.filter(|ratio| ratio.is_normal()));
        ratios.clone().flatten().next()?;
        let name = row.client.name.to_owned();
        Some([name].into_iter().chain(ratios.map(cell)).collect())
    };
    let lines: Vec<_> = rows.iter().filter_map(line).collect();
    if lines.is_empty() {
        return String::new();
    }
    let titles = metrics.iter().map(|metric| metric.title());
    let head: Vec<_> = [title].into_iter().chain(titles).collect();
    format!("\n{}", table(&head, lines))
}

/// The figure of `row` over that of the floor that read the same encoding.
fn times_the_floor(row: &Row, metric: Metric, rows: &[Row]) -> Option<f64> {
    let floor = rows.iter().find(|other| {
        other.client.library == Library::Floor && other.client.encoding == row.client.encoding
    })?;
    Some(row.get(metric)? / floor.get(metric)?)
}

/// The lowest figure among the peers of `row`, over its own.
fn times_less(row: &Row, metric: Metric, rows: &[Row]) -> Option<f64> {
    let peers = rows
        .iter()
        .filter(|other| other.client.is_peer_of(row.client));
    let lowest = peers.filter_map(|peer| peer.get(metric)).reduce(f64::min)?;
    Some(lowest / row.get(metric)?)
}

fn cell(value: Option<f64>) -> String {
    value.map_or("-".into(), figure)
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
    fn a_line_of_json_has_each_figure_under_its_key() {
        let mut row = row("slim", [0.5, 13.0, 90.0, 0.25, 91.0, 96.0]);
        row.set(Metric::EventWire, 700.0);
        assert_eq!(
            row.json(),
            r#"{"client":"slim","sync_cpu_s":0.50,"event_cpu_us":13.00,"rss_mb":90.00,"relist_cpu_s":0.25,"relist_peak_mb":96.00,"event_wire_bytes":700.00}"#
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

    /// The last line of the tables, without its padding.
    fn last_line(rows: &[Row]) -> String {
        tables(rows).lines().last().unwrap().replace(' ', "")
    }

    #[test]
    fn each_cost_is_compared_with_the_better_peer_that_keeps_as_much() {
        let rows = [
            row("client-go", [1.0; 6]),
            row("client-go-lean", [8.0, 400.0, 1500.0, 14.0, 1.0, 2400.0]),
            row("kube-rs-lean", [12.0, 300.0, 2000.0, 14.0, 1.0, 4000.0]),
            row("slim", [2.0, 100.0, 50.0, 0.0, 60.0, 80.0]),
        ];
        assert_eq!(last_line(&rows), "|slim|4.00|3.00|30.0|-|30.0|");
    }

    #[test]
    fn cpu_is_compared_with_the_floor_of_the_same_encoding() {
        let rows = [
            row("floor", [1.0; 6]),
            row("floor-json", [2.0; 6]),
            row("view-json", [3.0, 4.0, 9.0, 5.0, 9.0, 9.0]),
        ];
        assert_eq!(last_line(&rows), "|view-json|1.50|2.00|2.50|");
    }
}
