//! Lines of results as an SVG bar chart: a row for each client, a panel for each measure.

use std::fmt::Write;

use kinformer_benches::Result;
use kinformer_benches::markdown::figure;
use serde_json::Value;

use crate::clients::{self, Client, Library};
use crate::report::Metric;

const NAMES_WIDTH: usize = 112;
const PANEL_WIDTH: usize = 156;
/// The longest bar, which leaves room for its figure.
const BAR_WIDTH: f64 = 104.0;
const ROW_HEIGHT: usize = 22;

pub(crate) fn draw(lines: &str) -> Result<String> {
    let mut rows = Vec::new();
    for (index, line) in lines.lines().enumerate() {
        rows.push(parse(line).map_err(|error| format!("line {}: {error}", index + 1))?);
    }
    let (_, first) = rows.first().ok_or("no results on standard input")?;
    let mut panels = Metric::KEYS.to_vec();
    panels.retain(|(metric, key)| !metric.is_wire() && first.get(key).is_some());

    let width = NAMES_WIDTH + panels.len() * PANEL_WIDTH;
    let baseline = |row: usize| (row + 2) * ROW_HEIGHT;
    let height = baseline(rows.len());
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#24292f">
<title>What each client costs. Shorter bars are better, and kinformer's are blue.</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>
"##
    );
    for (row, (client, _)) in rows.iter().enumerate() {
        let (x, y, name) = (NAMES_WIDTH - 10, baseline(row), client.name);
        writeln!(
            svg,
            r#"<text x="{x}" y="{y}" text-anchor="end">{name}</text>"#
        )?;
    }
    for (panel, (metric, key)) in panels.into_iter().enumerate() {
        let (x, title) = (NAMES_WIDTH + panel * PANEL_WIDTH, metric.title());
        writeln!(
            svg,
            r#"<text x="{x}" y="{ROW_HEIGHT}" font-weight="bold">{title}</text>"#
        )?;
        let values = rows.iter().map(|(client, line)| {
            let value = line[key].as_f64().filter(|value| *value >= 0.0);
            value.ok_or(format!("{} has no {key}", client.name).into())
        });
        let values = values.collect::<Result<Vec<f64>>>()?;
        let largest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        for (row, value) in values.into_iter().enumerate() {
            let colour = match rows[row].0.library {
                Library::Kinformer => "#0969da",
                Library::ClientGo | Library::KubeRs | Library::Floor => "#afb8c1",
            };
            let (length, y) = (value / largest * BAR_WIDTH, baseline(row));
            let (top, end, label) = (y - 11, x as f64 + length + 5.0, figure(value));
            writeln!(
                svg,
                r#"<rect x="{x}" y="{top}" width="{length:.1}" height="14" fill="{colour}"/>"#
            )?;
            writeln!(svg, r#"<text x="{end:.1}" y="{y}">{label}</text>"#)?;
        }
    }
    Ok(svg + "</svg>\n")
}

/// Only known names get into the chart, so nothing needs escaping.
fn parse(line: &str) -> Result<(&'static Client, Value)> {
    let line: Value = serde_json::from_str(line)?;
    let client = line["client"].as_str().and_then(clients::find);
    Ok((
        client.ok_or(format!("unknown client {}", line["client"]))?,
        line,
    ))
}

#[cfg(test)]
mod tests {
    use super::draw;

    #[test]
    fn bars_are_to_scale() {
        let lines = r#"{"client":"client-go","rss_mb":2000}
            {"client":"kube-rs","rss_mb":500}"#;
        let svg = draw(lines).unwrap();
        for part in [r#"width="104.0""#, r#"width="26.0""#, ">500<", ">kube-rs<"] {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
    }

    #[test]
    fn bad_lines_are_named() {
        let error = |lines| draw(lines).unwrap_err().to_string();
        assert_eq!(error(""), "no results on standard input");
        assert_eq!(
            error(r#"{"client":"<a>"}"#),
            r#"line 1: unknown client "<a>""#
        );
        let mixed = r#"{"client":"client-go","rss_mb":1}
            {"client":"kube-rs"}"#;
        assert_eq!(error(mixed), "kube-rs has no rss_mb");
    }
}
