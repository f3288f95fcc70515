//! What `top` prints at the end when there is no live table: plain text, or one JSON document.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::board::Snapshot;
use super::tally::{Activity, Groups, Mark, ObjectId, Record};
use crate::name::Name;
use crate::text::{self, counted, escape_json, table};

/// The text names this many rows of each kind, and this many fields of each object.
const ROWS: usize = 10;
const FIELDS: usize = 5;

#[derive(Serialize)]
struct Document<'a> {
    seconds: f64,
    /// Of all objects, also those that were forgotten.
    changes: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    of_unknown_size: Option<u64>,
    relists: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    forgotten: Option<u64>,
    objects: Vec<ObjectRow<'a>>,
    skipped: Vec<Skipped<'a>>,
}

#[derive(Serialize)]
struct ObjectRow<'a> {
    resource: &'a str,
    namespace: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    latest: Option<&'a str>,
    changes: u64,
    bytes: Option<u64>,
    managers: Vec<&'a str>,
    fight: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    flips: bool,
    fields: Vec<FieldRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    no_ops: Option<u64>,
}

#[derive(Serialize)]
struct FieldRow<'a> {
    path: &'a str,
    changes: u64,
}

#[derive(Serialize)]
struct Skipped<'a> {
    resource: &'a str,
    reason: String,
}

pub(super) fn json(out: &mut impl Write, board: &Snapshot) -> io::Result<()> {
    let objects = ranked_objects(board).into_iter().map(|(id, record)| {
        let (activity, fields) = (&record.activity, record.ranked_fields(None));
        let fields = fields.into_iter().map(|(path, field)| FieldRow {
            path: path.raw(),
            changes: field.changes,
        });
        ObjectRow {
            resource: id.resource.raw(),
            namespace: id.namespace.raw(),
            name: id.name.raw(),
            latest: record.latest.as_ref().map(Name::raw),
            changes: activity.meter.total().changes,
            bytes: activity.meter.total().known_bytes(),
            managers: record.managers.names(),
            fight: activity.mark(None) == Some(Mark::Fight),
            flips: activity.mark(None) == Some(Mark::Flips),
            fields: fields.collect(),
            no_ops: Some(activity.no_ops).filter(|&count| count > 0),
        }
    });
    let skipped = board
        .coverage
        .problems
        .iter()
        .map(|(resource, problem)| Skipped {
            resource,
            reason: problem.to_string(),
        });
    let total = board.tally.all.meter.total();
    let document = Document {
        seconds: board.elapsed.as_millis() as f64 / 1000.0,
        changes: total.changes,
        bytes: total.bytes,
        of_unknown_size: Some(total.of_unknown_size).filter(|&count| count > 0),
        relists: board.tally.gaps,
        forgotten: Some(board.tally.objects.forgotten()).filter(|&count| count > 0),
        objects: objects.collect(),
        skipped: skipped.collect(),
    };
    writeln!(out, "{}", escape_json(&serde_json::to_string(&document)?))
}

pub(super) fn text(out: &mut impl Write, board: &Snapshot) -> io::Result<()> {
    let (tally, total) = (&board.tally, board.tally.all.meter.total());
    writeln!(
        out,
        "{} and {} in {:.1?}, over {} in {}",
        counted(total.changes, "change"),
        total.bytes_per(1.0),
        board.elapsed,
        counted(board.coverage.watched, "resource"),
        board.scope,
    )?;
    let objects = ranked_objects(board);
    let rows = objects
        .iter()
        .map(|(id, record)| (id.to_string(), &record.activity));
    ranking(out, board, "OBJECT", rows)?;
    ranking(out, board, "RESOURCE", ranked_groups(&tally.resources))?;
    ranking(out, board, "MANAGER", ranked_groups(&tally.managers))?;

    // A fight is shown even if it is too slow to rank among the first rows.
    let is_fight = |record: &Record| record.activity.mark(None) == Some(Mark::Fight);
    for (rank, (id, record)) in objects.iter().enumerate() {
        if rank < ROWS || is_fight(record) {
            fields(out, id, record)?;
        }
    }
    let caveats = board.caveats();
    if !caveats.is_empty() {
        writeln!(out, "\n{}", caveats.join("\n"))?;
    }
    Ok(())
}

fn ranking<'a>(
    out: &mut impl Write,
    board: &Snapshot,
    title: &str,
    ranked: impl Iterator<Item = (String, &'a Activity)>,
) -> io::Result<()> {
    let seconds = board.elapsed.as_secs_f64().max(0.001);
    let heading = [title, "", "CHANGES", "CHG/S", "BYTES/S"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    rows.extend(ranked.take(ROWS).map(|(name, activity)| {
        let total = activity.meter.total();
        vec![
            name,
            Mark::label(activity.mark(None)).into(),
            total.changes.to_string(),
            text::rate(total.changes as f64 / seconds),
            total.bytes_per(seconds),
        ]
    }));
    if rows.len() > 1 {
        writeln!(out)?;
        table(out, 2, &rows)?;
    }
    Ok(())
}

fn fields(out: &mut impl Write, id: &ObjectId, record: &Record) -> io::Result<()> {
    writeln!(out, "\n{id}: {}", record.summary())?;
    let fields = record.ranked_fields(None);
    for (path, field) in fields.iter().take(FIELDS) {
        let (changes, mark) = (field.changes, Mark::label(field.mark(None)));
        let line = format!("{changes:>7}  {path}  by {}  {mark}", field.managers);
        writeln!(out, "{}", line.trim_end())?;
    }
    if fields.len() > FIELDS {
        writeln!(out, "{:7}  and {} more", "", fields.len() - FIELDS)?;
    }
    Ok(())
}

fn ranked_objects(board: &Snapshot) -> Vec<(&ObjectId, &Record)> {
    let mut objects: Vec<_> = board.tally.objects.iter().collect();
    objects.sort_by_key(|(_, record)| rank(&record.activity));
    objects
}

fn ranked_groups(groups: &Groups<Name>) -> impl Iterator<Item = (String, &Activity)> {
    let mut groups: Vec<_> = groups.iter().collect();
    groups.sort_by_key(|(_, activity)| rank(activity));
    (groups.into_iter()).map(|(name, activity)| (name.to_string(), activity))
}

fn rank(activity: &Activity) -> Reverse<(u64, u64)> {
    let total = activity.meter.total();
    Reverse((total.changes, total.bytes))
}
