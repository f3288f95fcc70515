//! The way from the root of an object to one of its values.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// It is displayed as a field path is written: `spec.containers[0].name`.
#[derive(Clone, Default)]
pub(super) struct Path<'a>(Vec<Step<'a>>);

#[derive(Clone)]
enum Step<'a> {
    Member(Cow<'a, str>),
    Item(usize),
}

impl<'a> Path<'a> {
    pub(super) fn enter_member(&mut self, name: Cow<'a, str>) {
        self.0.push(Step::Member(name));
    }

    pub(super) fn enter_item(&mut self, index: usize) {
        self.0.push(Step::Item(index));
    }

    pub(super) fn leave(&mut self) {
        self.0.pop();
    }

    pub(super) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it leads to a member of the root, such as `spec`.
    pub(super) fn is_top_level(&self) -> bool {
        self.0.len() == 1
    }

    /// As a JSON Pointer.
    pub(super) fn pointer(&self) -> String {
        let mut pointer = String::new();
        for step in &self.0 {
            _ = match step {
                Step::Member(name) if name.contains(['~', '/']) => {
                    write!(pointer, "/{}", name.replace('~', "~0").replace('/', "~1"))
                }
                Step::Member(name) => write!(pointer, "/{name}"),
                Step::Item(index) => write!(pointer, "/{index}"),
            };
        }
        pointer
    }

    /// Whether it leads to or into `pattern`, a displayed path in which `[*]` is any one step.
    pub(super) fn is_within(&self, pattern: &str) -> bool {
        let mut rest = pattern;
        for (position, step) in self.0.iter().enumerate() {
            let written = step.to_string();
            let written = match position {
                0 => written.trim_start_matches('.'),
                _ => &written,
            };
            match rest.strip_prefix("[*]").or(rest.strip_prefix(written)) {
                Some("") => return true,
                Some(after) if after.starts_with(['.', '[']) => rest = after,
                _ => break,
            }
        }
        false
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_/:".contains(c);
        match self {
            Self::Member(name) if !name.is_empty() && name.chars().all(is_plain) => {
                write!(f, ".{name}")
            }
            Self::Member(name) => write!(f, "[{name:?}]"),
            Self::Item(index) => write!(f, "[{index}]"),
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = String::from_iter(self.0.iter().map(Step::to_string));
        f.write_str(match written.trim_start_matches('.') {
            "" => "the object",
            path => path,
        })
    }
}
