//! Prints what `size` measured, for people or as JSON.

use std::io::{self, Write};

use super::measure::Measurement;
use crate::connection::Scope;
use crate::text::{self, counted, escape, escape_json, table};

pub(super) fn json(out: &mut impl Write, all: &[Measurement]) -> io::Result<()> {
    for measurement in all {
        writeln!(out, "{}", escape_json(&serde_json::to_string(measurement)?))?;
    }
    Ok(())
}

/// Resources without objects are only counted, unless they were named.
pub(super) fn text(
    out: &mut impl Write,
    scope: &Scope,
    all: &[Measurement],
    are_named: bool,
) -> io::Result<()> {
    let shown: Vec<_> = all.iter().filter(|m| are_named || m.objects > 0).collect();
    let heading = [
        "RESOURCE",
        "OBJECTS",
        "WIRE",
        "MANAGEDFIELDS",
        "DECODED",
        "PACKED",
        "METADATA",
    ];
    let mut rows = vec![heading.map(String::from).to_vec()];
    rows.extend(shown.iter().map(|measurement| row(measurement)));
    if shown.len() > 1 {
        rows.push(row(&total(&shown)));
    }
    table(out, 1, &rows)?;

    let mut rows = vec![
        ["RESOURCE", "LARGEST OBJECTS", "WIRE"]
            .map(String::from)
            .to_vec(),
    ];
    for measurement in &shown {
        for (key, size) in &measurement.largest {
            rows.push(vec![
                escape(&measurement.resource).into(),
                escape(key).into(),
                bytes(*size),
            ]);
        }
    }
    if rows.len() > 1 {
        writeln!(out)?;
        table(out, 2, &rows)?;
    }

    write!(
        out,
        "\nIn {scope}. PACKED and METADATA are the memory of a cache.\n\
         DECODED is an estimate for a cache of whole objects, as kube-rs has."
    )?;
    match all.len() - shown.len() {
        0 => writeln!(out),
        empty => writeln!(
            out,
            "\n{} had no objects.",
            counted(empty, "other resource")
        ),
    }
}

fn row(measurement: &Measurement) -> Vec<String> {
    let share = measurement.managed_fields_bytes as f64 / measurement.wire_bytes.max(1) as f64;
    vec![
        escape(&measurement.resource).into(),
        measurement.objects.to_string(),
        bytes(measurement.wire_bytes),
        format!("{:.0}%", 100.0 * share),
        format!("~{}", bytes(measurement.estimated_decoded_bytes)),
        bytes(measurement.packed_bytes),
        bytes(measurement.metadata_bytes),
    ]
}

fn total(all: &[&Measurement]) -> Measurement {
    let sum = |part: fn(&Measurement) -> usize| all.iter().map(|m| part(m)).sum();
    Measurement {
        resource: "total".into(),
        objects: sum(|m| m.objects),
        wire_bytes: sum(|m| m.wire_bytes),
        managed_fields_bytes: sum(|m| m.managed_fields_bytes),
        estimated_decoded_bytes: sum(|m| m.estimated_decoded_bytes),
        packed_bytes: sum(|m| m.packed_bytes),
        metadata_bytes: sum(|m| m.metadata_bytes),
        largest: Vec::new(),
    }
}

fn bytes(count: usize) -> String {
    text::bytes(count as f64)
}
