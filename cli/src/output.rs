//! One line for each event.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};

use kinformer::{Event, Object};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::args::Format;

const TYPES: [&str; 3] = ["ADDED", "MODIFIED", "DELETED"];
const MAX_PATHS: usize = 4;

type Raw = Box<RawValue>;

/// Prints events, and displays as a count of them.
pub(crate) struct Printer {
    format: Format,
    counts: [u64; TYPES.len()],
}

impl Printer {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            counts: [0; TYPES.len()],
        }
    }

    pub(crate) fn print(&mut self, event: &Event<Raw>, out: &mut impl Write) -> io::Result<()> {
        let (index, object, old) = match event {
            Event::Added(object) => (0, object, None),
            Event::Updated { old, new } => (1, new, Some(old)),
            Event::Deleted { object, .. } => (2, object, None),
            Event::Synced if self.format == Format::Json => {
                return write_line(out, r#"{"type":"SYNCED"}"#.into());
            }
            _ => return Ok(()),
        };
        self.counts[index] += 1;
        let line = match self.format {
            // Valid JSON has line breaks only between its tokens.
            Format::Json => format!(
                r#"{{"type":"{}","object":{}}}"#,
                TYPES[index],
                object.get().replace(['\r', '\n'], "")
            ),
            Format::Text => text(TYPES[index], object, old),
        };
        write_line(out, line)
    }
}

impl fmt::Display for Printer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [added, modified, deleted] = self.counts;
        write!(f, "added {added}, modified {modified}, deleted {deleted}")
    }
}

fn write_line(out: &mut impl Write, mut line: String) -> io::Result<()> {
    line.push('\n');
    out.write_all(line.as_bytes())?;
    out.flush()
}

/// Names the fields that changed but never shows their values, which may be a Secret's.
fn text(event_type: &str, object: &Object<Raw>, old: Option<&Object<Raw>>) -> String {
    let parse =
        |object: &Object<Raw>| serde_json::from_str::<Value>(object.get()).unwrap_or_default();
    let new = parse(object);
    let phase = match object.header().is_deleting() {
        true => "Terminating",
        false => new["status"]["phase"].as_str().unwrap_or_default(),
    };
    let mut paths = old
        .map(|old| changed_paths(&parse(old), &new))
        .unwrap_or_default();
    if paths.len() > MAX_PATHS {
        let more = paths.len() - MAX_PATHS;
        paths.splice(MAX_PATHS.., [format!("and {more} more")]);
    }
    let line = format!(
        "{} {event_type:<8} {:<56} {:>7} {:<11} {}",
        jiff::ZonedDateTime::now().strftime("%H:%M:%S"),
        object.key(),
        object.header().resource_version(),
        phase.escape_debug().to_string(),
        paths.join(", ").escape_debug(),
    );
    line.trim_end().into()
}

/// The paths, two levels deep, at which two objects differ.
fn changed_paths(old: &Value, new: &Value) -> Vec<String> {
    fn differing<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a String> {
        let members = [old, new].into_iter().filter_map(Value::as_object);
        (members.flat_map(|members| members.keys()))
            .filter(|&key| old[key] != new[key])
            .collect()
    }
    let mut paths = Vec::new();
    for outer in differing(old, new) {
        let inner = differing(&old[outer], &new[outer]);
        if inner.is_empty() {
            paths.push(outer.clone());
        }
        paths.extend(inner.iter().map(|inner| format!("{outer}.{inner}")));
    }
    paths.retain(|path| path != "metadata.resourceVersion" && path != "metadata.managedFields");
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn print(format: Format, old: &Value, new: &Value) -> String {
        let object = |value: &Value| Object::from_json(format!("{value:#}").as_bytes()).unwrap();
        let (event, mut out) = (
            Event::Updated {
                old: object(old),
                new: object(new),
            },
            Vec::new(),
        );
        Printer::new(format).print(&event, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_shows_neither_values_nor_control_characters() {
        let old = json!({"metadata": {"name": "a\x1b[2J"}, "data": {"password": "hunter1"}});
        let new = json!({"metadata": {"name": "a\x1b[2J"}, "data": {"password": "hunter2", "\n": 1}, "status": {"phase": "\x07"}});
        let line = print(Format::Text, &old, &new);
        assert!(
            line.ends_with("data.\\n, data.password, status.phase\n"),
            "{line}"
        );
        assert!(!line.trim_end().contains(char::is_control) && !line.contains("hunter"));
    }

    #[test]
    fn json_is_one_line_even_from_a_server_that_indents() {
        let object = json!({"metadata": {"name": "a"}, "data": {"text": "two\nlines"}});
        let line = print(Format::Json, &object, &object);
        assert_eq!(line.lines().count(), 1);
        assert_eq!(
            line.parse::<Value>().unwrap(),
            json!({"type": "MODIFIED", "object": object})
        );
    }
}
