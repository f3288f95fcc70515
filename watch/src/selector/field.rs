//! Field selectors: `spec.nodeName=node-1,status.phase!=Failed`.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::text::{invalid, write_joined};
use crate::Error;

/// Tests of an object's fields for equality, all of which must hold. The default has none.
///
/// Which fields can be tested depends on the resource, and only the server checks that. In a value,
/// `\` escapes `\`, `,` and `=`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias("ParseSelector", "fields.ParseSelector"))]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

const SPECIAL: [char; 3] = ['\\', ',', '='];

impl FieldSelector {
    /// Also requires `field` to equal `value`, which may be any text.
    #[must_use]
    pub fn and_equals(mut self, field: &str, value: &str) -> Self {
        let term = Term {
            field: field.into(),
            equal: true,
            value: value.into(),
        };
        if let Err(position) = self.0.binary_search(&term) {
            self.0.insert(position, term);
        }
        self
    }

    /// Whether this selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields that are tested, such as `spec.nodeName`.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// Evaluates the selector. `value_of` gives a field's value, empty if it is not set.
    pub fn matches<V: AsRef<str>>(&self, mut value_of: impl FnMut(&str) -> V) -> bool {
        let holds = |term: &Term| (value_of(&term.field).as_ref() == term.value) == term.equal;
        self.0.iter().all(holds)
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut escaped = false;
        let is_separator = |c: char| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        };
        let mut terms = text
            .split(is_separator)
            .filter(|term| !term.is_empty())
            .map(|term| parse_term(term).map_err(|cause| invalid("field", text, cause)))
            .collect::<Result<Vec<_>, _>>()?;
        terms.sort();
        terms.dedup();
        Ok(Self(terms))
    }
}

fn parse_term(term: &str) -> Result<Term, &'static str> {
    let (field, rest) = term.split_once('=').ok_or("a term has no '=' or '!='")?;
    let (field, equal, rest) = match field.strip_suffix('!') {
        Some(field) => (field, false, rest),
        None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
    };
    let mut value = String::new();
    let mut chars = rest.chars();
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars
                .next()
                .filter(|c| SPECIAL.contains(c))
                .ok_or("'\\' may only escape '\\', ',' and '='")?,
            '=' => return Err("'=' in a value must be written '\\='"),
            c => c,
        });
    }
    let field = field.to_owned();
    Ok(Term {
        field,
        equal,
        value,
    })
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, &self.0)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.field, if self.equal { "=" } else { "!=" })?;
        for c in self.value.chars() {
            if SPECIAL.contains(&c) {
                f.write_char('\\')?;
            }
            f.write_char(c)?;
        }
        Ok(())
    }
}
