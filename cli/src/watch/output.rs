//! One line for each event of `watch`.

use std::fmt;
use std::io::{self, Write};

use kinformer::watch::Resource;
use kinformer::{Event, Object};
use serde_json::value::RawValue;

use super::outline::{Members, changed_paths};
use crate::args::LineFormat;
use crate::diff::Diff;
use crate::name::Name;
use crate::text::{escape, escape_json};

const TYPES: [&str; 4] = ["ADDED", "MODIFIED", "DELETED", "RELEASED"];
const MAX_PATHS: usize = 4;

pub(super) type Raw = Box<RawValue>;

/// Prints events, and displays as a count of them.
pub(super) struct Printer {
    format: LineFormat,
    /// For each informer, the column that names its resource. It is empty if there is only one.
    columns: Vec<String>,
    counts: [u64; TYPES.len()],
}

impl Printer {
    pub(super) fn new<'a>(
        format: LineFormat,
        resources: impl Iterator<Item = &'a Resource>,
    ) -> Self {
        let names: Vec<_> = resources.map(ToString::to_string).collect();
        let width = names.iter().map(String::len).max().unwrap_or_default();
        let column = |name| match names.len() {
            1 => String::new(),
            _ => format!("{name:width$} "),
        };
        Self {
            format,
            columns: names.iter().map(column).collect(),
            counts: [0; TYPES.len()],
        }
    }

    /// `informer` is the position of the event's resource among those given to [`new`](Self::new).
    pub(super) fn print(
        &mut self,
        informer: usize,
        event: &Event<Raw>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (index, object) = match event {
            Event::Added(object) => (0, object),
            Event::Updated { new, .. } => (1, new),
            Event::Deleted { object, .. } => (2, object),
            Event::Released(object) => (3, object),
            Event::Synced if self.format == LineFormat::Json => {
                return write_line(out, r#"{"type":"SYNCED"}"#.into());
            }
            _ => return Ok(()),
        };
        self.counts[index] += 1;
        let event_type = TYPES[index];
        if self.format == LineFormat::Json {
            // Valid JSON has line breaks only between its tokens.
            let json = object.get().replace(['\r', '\n'], "");
            let json = escape_json(&json);
            return write_line(out, format!(r#"{{"type":"{event_type}","object":{json}}}"#));
        }

        // Fields are named, but their values are never shown, since they may be a Secret's.
        let members = Members::of(Some(object));
        let details = match (self.format, event) {
            (LineFormat::Wide, _) => writers_and_full_paths(event),
            (_, Event::Updated { old, .. }) => first_paths(&Members::of(Some(old)), &members),
            _ => String::new(),
        };
        let line = format!(
            "{} {event_type:<8} {}{:<56} {:>7} {:<11} {details}",
            jiff::ZonedDateTime::now().strftime("%H:%M:%S"),
            self.columns[informer],
            object.key(),
            object.header().resource_version(),
            phase(object, &members),
        );
        write_line(out, escape(line.trim_end_matches(' ')).into())
    }
}

impl fmt::Display for Printer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [added, modified, deleted, released] = self.counts;
        write!(f, "added {added}, modified {modified}, deleted {deleted}")?;
        match released {
            0 => Ok(()),
            _ => write!(f, ", released {released}"),
        }
    }
}

fn write_line(out: &mut impl Write, mut line: String) -> io::Result<()> {
    line.push('\n');
    out.write_all(line.as_bytes())?;
    out.flush()
}

fn phase(object: &Object<Raw>, members: &Members<'_>) -> String {
    if object.header().is_deleting() {
        return "Terminating".into();
    }
    let phase = Members::of(members.get("status")).get("phase");
    let phase = phase.and_then(|phase| serde_json::from_str::<String>(phase.get()).ok());
    phase.unwrap_or_default().escape_debug().to_string()
}

fn first_paths<'a>(old: &Members<'a>, new: &Members<'a>) -> String {
    let (mut paths, mut more) = (Vec::new(), 0);
    changed_paths(old, new, |path| match paths.len() < MAX_PATHS {
        true => paths.push(path),
        false => more += 1,
    });
    paths.extend((more > 0).then(|| format!("and {more} more")));
    paths.join(", ").escape_debug().to_string()
}

fn writers_and_full_paths(event: &Event<Raw>) -> String {
    let diff = match event {
        Event::Added(object) => Diff::creation(object),
        Event::Updated { old, new } => Diff::between(old, new),
        _ => Diff::default(),
    };
    let writers = match &diff.writers[..] {
        [] => "-".into(),
        writers => Vec::from_iter(writers.iter().map(Name::raw)).join(","),
    };
    let paths: Vec<_> = diff.fields.iter().map(|field| field.name.raw()).collect();
    format!("{writers:<24} {}", paths.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn update(old: &str, new: &str) -> Event<Raw> {
        let [old, new] = [old, new].map(|json| Object::from_json(json.as_bytes()).unwrap());
        Event::Updated { old, new }
    }

    fn print_event(format: LineFormat, event: &Event<Raw>) -> String {
        let (resources, mut out) = ([Resource::new("v1", "pods")], Vec::new());
        let mut printer = Printer::new(format, resources.iter());
        printer.print(0, event, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    fn print(format: LineFormat, old: &Value, new: &Value) -> String {
        print_event(format, &update(&format!("{old:#}"), &format!("{new:#}")))
    }

    #[test]
    fn text_shows_neither_values_nor_control_characters() {
        let name = "a\x1b[2J\u{202e}\u{2028}";
        let old = json!({"metadata": {"name": name}, "data": {"password": "hunter1"}});
        let new = json!({"metadata": {"name": name}, "data": {"password": "hunter2", "\n": 1}, "status": {"phase": "\x07"}});
        let line = print(LineFormat::Text, &old, &new);
        assert!(
            line.ends_with("data.\\n, data.password, status.phase\n"),
            "{line}"
        );
        assert!(line.is_ascii(), "{line}");
        assert!(!line.trim_end().contains(char::is_control) && !line.contains("hunter"));
    }

    #[test]
    fn text_names_four_paths_and_ignores_how_values_are_spelled() {
        let event = update(
            r#"{"metadata":{"name":"a","resourceVersion":"1"},"same":{"x":{"a":1,"b":2},"y":null},"list":[1],"data":{"d":1}}"#,
            r#"{"metadata":{"name":"a","resourceVersion":"2"},"same":{"x":{"b":2,"a":1},"y":null},"list":[2],"data":{"c":1,"b":1,"a":1},"z":1}"#,
        );
        assert_eq!(
            &print_event(LineFormat::Text, &event)[9..],
            format!(
                "MODIFIED {:56}       2 {:11} data.a, data.b, data.c, data.d, and 2 more\n",
                "a", ""
            )
        );
    }

    #[test]
    fn text_takes_a_few_times_the_memory_of_an_object() {
        let elements = r#"{"a":0},"#.repeat(10_000);
        let members: String = (0..15_000).map(|n| format!(r#""{n:05}":0,"#)).collect();
        let object = |last: u8| {
            let spec = format!(r#"{{{members}"list":[{elements}{last}]}}"#);
            format!(r#"{{"metadata":{{"name":"a"}},"spec":{spec}}}"#)
        };
        let event = update(&object(1), &object(2));
        let heap = allocation_counter::measure(|| {
            assert!(print_event(LineFormat::Text, &event).ends_with(" spec.list\n"));
        });
        assert!(heap.bytes_max < 2 * object(1).len() as u64, "{heap:?}");
    }

    #[test]
    fn json_is_one_line_even_from_a_server_that_indents() {
        let object = json!({"metadata": {"name": "a\u{2028}"}, "data": {"text": "two\nlines"}});
        let line = print(LineFormat::Json, &object, &object);
        assert!(line.lines().count() == 1 && line.is_ascii());
        assert_eq!(
            line.parse::<Value>().unwrap(),
            json!({"type": "MODIFIED", "object": object})
        );
    }
}
