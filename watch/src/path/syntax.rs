//! The steps that make up a field path, with their parser and their printer.

use std::fmt;

use smol_str::SmolStr;

use crate::{Error, ErrorKind};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Step {
    /// `.name` or `["name"]`.
    Member(SmolStr),
    /// `[3]`.
    Position(usize),
    /// `[key=value]`: the elements whose member has this text.
    Matching(SmolStr, SmolStr),
    /// `[*]`: every element of an array, or every value of a map.
    Every,
}

impl Step {
    /// Roughly how many bytes the step takes to store and to print.
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Member(name) => name.len(),
                Self::Matching(key, value) => key.len() + value.len(),
                Self::Position(_) | Self::Every => 0,
            }
    }
}

/// Following a path recurses once for each step, so the number of steps is limited.
const MAX_STEPS: usize = 256;

pub(super) fn parse(path: &str) -> Result<Vec<Step>, Error> {
    let trimmed = path.trim();
    let (mut rest, mut steps) = (trimmed.strip_prefix('.').unwrap_or(trimmed), Vec::new());
    let fail = |expected: &str, rest: &str| {
        let place = match rest {
            "" => "at the end".to_owned(),
            _ => format!("before {rest:?}"),
        };
        let message = format_args!("path {path:?}: expected {expected} {place}");
        Error::new(ErrorKind::InvalidPath, message)
    };
    while steps.is_empty() || !rest.is_empty() {
        if steps.len() == MAX_STEPS {
            return Err(fail("the end", rest));
        }
        if eat(&mut rest, '[') {
            let expected = r#"*, a number, "key" or key=value"#;
            let start = rest;
            steps.push(bracketed(&mut rest).ok_or_else(|| fail(expected, start))?);
            if !eat(&mut rest, ']') {
                return Err(fail("]", rest));
            }
        } else if steps.is_empty() || eat(&mut rest, '.') {
            let name = bare(&mut rest, is_name).ok_or_else(|| fail("a field's name", rest))?;
            steps.push(Step::Member(name));
        } else {
            return Err(fail(". or [", rest));
        }
    }
    Ok(steps)
}

fn bracketed(rest: &mut &str) -> Option<Step> {
    if eat(rest, '*') {
        return Some(Step::Every);
    }
    let (is_quoted, key) = match quoted(rest) {
        Some(key) => (true, key),
        None => (false, bare(rest, is_name)?),
    };
    if eat(rest, '=') {
        let value = quoted(rest).or_else(|| bare(rest, is_value))?;
        Some(Step::Matching(key, value))
    } else if is_quoted {
        Some(Step::Member(key))
    } else {
        key.parse().ok().map(Step::Position)
    }
}

fn eat(rest: &mut &str, mark: char) -> bool {
    rest.strip_prefix(mark).map(|tail| *rest = tail).is_some()
}

fn bare(rest: &mut &str, allows: fn(char) -> bool) -> Option<SmolStr> {
    let text;
    (text, *rest) = rest.split_at(rest.find(|c| !allows(c)).unwrap_or(rest.len()));
    (!text.is_empty()).then(|| text.into())
}

/// A JSON string, or text between single quotes as kubectl's paths have it.
fn quoted(rest: &mut &str) -> Option<SmolStr> {
    if let Some((text, tail)) = rest.strip_prefix('\'').and_then(|s| s.split_once('\'')) {
        *rest = tail;
        return Some(text.into());
    }
    let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let text = rest.starts_with('"').then(|| strings.next()?.ok())??;
    *rest = &rest[strings.byte_offset()..];
    Some(text.into())
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_/:".contains(c)
}

fn is_value(c: char) -> bool {
    is_name(c) || c == '.'
}

/// Writes steps as `parse` reads them.
pub(super) fn write(steps: &[Step], f: &mut impl fmt::Write) -> fmt::Result {
    for (position, step) in steps.iter().enumerate() {
        match step {
            Step::Member(name) if is_bare(name, is_name) => {
                write!(f, "{}{name}", if position == 0 { "" } else { "." })?;
            }
            Step::Member(name) => write!(f, "[{}]", Word(name, is_name))?,
            Step::Position(number) => write!(f, "[{number}]")?,
            Step::Matching(key, value) => {
                write!(f, "[{}={}]", Word(key, is_name), Word(value, is_value))?;
            }
            Step::Every => f.write_str("[*]")?,
        }
    }
    Ok(())
}

fn is_bare(text: &str, allows: fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(allows)
}

/// Prints a key or a value, in quotes if the syntax needs them. Keys come from the cluster's users,
/// so every character is escaped unless it is printable ASCII, a letter or a digit.
struct Word<'a>(&'a str, fn(char) -> bool);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_bare(self.0, self.1) {
            return f.write_str(self.0);
        }
        f.write_str("\"")?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if matches!(c, ' '..='~') || c.is_alphanumeric() => write!(f, "{c}")?,
                _ => (c.encode_utf16(&mut [0; 2]).iter())
                    .try_for_each(|u| write!(f, "\\u{u:04x}"))?,
            }
        }
        f.write_str("\"")
    }
}
