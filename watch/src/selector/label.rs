//! Label selectors: `app=web,tier in (a,b),!canary`.

use std::fmt;
use std::str::FromStr;

use super::text::{invalid, write_joined};
use crate::model::names::{is_qualified, is_unqualified};
use crate::{Error, Labels};

/// Requirements on an object's labels, all of which must hold. The default has none.
///
/// Parse one from text, or deserialize it from a `spec.selector`: see [`from_spec`](Self::from_spec).
/// Selectors that differ only in order, spacing or `==` for `=` are equal.
///
/// As a field of your type, an absent selector selects nothing and an empty one everything, as in
/// metav1. Do not mark the field `#[serde(default)]`, since the default is the empty one.
///
/// ```
/// use kinformer_watch::{LabelSelector, Labels};
///
/// let selector: LabelSelector = "tier in (web, api), !canary".parse()?;
/// assert!(selector.matches(&Labels::from_iter([("tier", "web")])));
/// assert_eq!(selector.to_string(), "!canary,tier in (api,web)");
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | Printing | Keeps `==`, `in (a)`, `>007` and repeated requirements | Has one form: `=`, `=a`, `>7`, and no repeats |
/// | A NUL character | Ends a word, or the selector | Is an error |
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "labels.Parse")]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    /// Selects no object, as an absent `spec.selector` does. Its text is a contradiction, so it
    /// selects none on a server either.
    pub fn nothing() -> Self {
        let requirement = |test| Requirement {
            key: "nothing".into(),
            test,
        };
        Self::new([Test::Exists, Test::Absent].map(requirement).into())
    }

    pub(super) fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort();
        requirements.dedup();
        Self(requirements)
    }

    /// Whether this selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = labels.get(key);
            let among = |values: &[String]| values.iter().any(|v| Some(v.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|n| n > *bound),
                Test::Below(bound) => number().is_some_and(|n| n < *bound),
            }
        })
    }
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parser = Parser { rest: text };
        parser.requirements().map(Self::new).map_err(|cause| {
            let offset = text.len() - parser.rest.len();
            invalid("label", text, format_args!("{cause} at offset {offset}"))
        })
    }
}

/// After an error, `rest` starts at the text that caused it.
struct Parser<'a> {
    rest: &'a str,
}

type Parsed<T> = Result<T, &'static str>;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

impl<'a> Parser<'a> {
    fn requirements(&mut self) -> Parsed<Vec<Requirement>> {
        let mut requirements = Vec::new();
        while !self.at_end() || !requirements.is_empty() {
            requirements.push(self.requirement()?);
            if self.at_end() {
                break;
            }
            self.expect(",", "expected ','")?;
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Parsed<Requirement> {
        let negated = self.eat("!");
        let key = self.word(
            is_qualified,
            "expected a key such as app or example.com/tier",
        )?;
        let test = if negated {
            Test::Absent
        } else if self.at_end() || self.rest.starts_with(',') {
            Test::Exists
        } else if self.eat("!=") {
            Test::NotIn(vec![self.value()?])
        } else if self.eat("==") || self.eat("=") {
            Test::In(vec![self.value()?])
        } else if self.eat(">") {
            Test::Above(self.number()?)
        } else if self.eat("<") {
            Test::Below(self.number()?)
        } else {
            let is_operator = |word: &str| matches!(word, "in" | "notin");
            match self.word(is_operator, "expected =, !=, in, notin, > or <")? {
                "in" => Test::In(self.values()?),
                _ => Test::NotIn(self.values()?),
            }
        };
        Ok(Requirement {
            key: key.into(),
            test,
        })
    }

    fn values(&mut self) -> Parsed<Vec<String>> {
        self.expect("(", "expected '('")?;
        let mut values = vec![self.value()?];
        while !self.eat(")") {
            self.expect(",", "expected ',' or ')'")?;
            values.push(self.value()?);
        }
        values.sort();
        values.dedup();
        Ok(values)
    }

    fn value(&mut self) -> Parsed<String> {
        const CAUSE: &str = "expected a value of up to 63 letters, digits and inner '-', '_', '.'";
        self.word(|word| word.is_empty() || is_unqualified(word), CAUSE)
            .map(String::from)
    }

    fn number(&mut self) -> Parsed<i64> {
        const CAUSE: &str = "expected a whole number";
        let is_number = |word: &str| is_unqualified(word) && word.parse::<i64>().is_ok();
        self.word(is_number, CAUSE)?.parse().map_err(|_| CAUSE)
    }

    fn word(&mut self, valid: impl Fn(&str) -> bool, cause: &'static str) -> Parsed<&'a str> {
        self.skip_space();
        let ends_word = |c: char| SPACE.contains(&c) || "=!(),<>".contains(c);
        let (word, rest) = self
            .rest
            .split_at(self.rest.find(ends_word).unwrap_or(self.rest.len()));
        if !valid(word) {
            return Err(cause);
        }
        self.rest = rest;
        Ok(word)
    }

    fn expect(&mut self, symbol: &str, cause: &'static str) -> Parsed<()> {
        self.eat(symbol).then_some(()).ok_or(cause)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.skip_space();
        let rest = self.rest.strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn at_end(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACE);
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_joined(f, &self.0)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.test {
            Test::Exists => write!(f, "{key}"),
            Test::Absent => write!(f, "!{key}"),
            Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Test::Above(bound) => write!(f, "{key}>{bound}"),
            Test::Below(bound) => write!(f, "{key}<{bound}"),
        }
    }
}
