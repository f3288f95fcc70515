//! Parses a [`ShardSelector`] from text. The server parses it as CEL, which allows more spellings.
//! This takes only `shardRange(...)` terms joined by `||`.

use std::ops::Range;
use std::str::FromStr;

use crate::selector::SPACE;
use crate::{Error, ShardField, ShardSelector};

/// Keeps the printed form under the 100,000 characters that the server's parser takes.
const MAX_RANGES: usize = 1000;

/// How much of the input an error quotes.
const MAX_QUOTED_CHARS: usize = 40;

impl FromStr for ShardSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parser = Parser { text, at: 0 };
        let (field, first) = parser.term(None)?;
        let mut ranges = vec![first];
        while !parser.skip_space().is_empty() {
            parser.expect("||", "`||` or the end")?;
            if ranges.len() == MAX_RANGES {
                let message = format!("more than {MAX_RANGES} ranges; join adjacent ones");
                return Err(Error::syntax(parser.at, message));
            }
            ranges.push(parser.term(Some(field))?.1);
        }
        Ok(Self { field, ranges })
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    /// `shardRange(FIELD, 'LOW', 'HIGH')`, on the same field as the terms before it.
    fn term(&mut self, earlier: Option<ShardField>) -> Result<(ShardField, Range<u128>), Error> {
        self.expect("shardRange", "`shardRange(FIELD, 'LOW', 'HIGH')`")?;
        self.expect("(", "`(`")?;
        let field = self.field(earlier)?;
        self.expect(",", "`,` and the lower bound")?;
        let (start_at, start) = self.bound()?;
        self.expect(",", "`,` and the upper bound")?;
        let (_, end) = self.bound()?;
        self.expect(")", "`)`")?;
        if start >= end {
            let message = format!(
                "the lower bound {start:#018x} must be less than the upper bound {end:#018x}"
            );
            return Err(Error::syntax(start_at, message));
        }
        Ok((field, start..end))
    }

    fn field(&mut self, earlier: Option<ShardField>) -> Result<ShardField, Error> {
        let rest = self.skip_space();
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.');
        let path = &rest[..rest.len() - after.len()];
        let Some(field) = ShardField::ALL
            .into_iter()
            .find(|field| field.path() == path)
        else {
            return Err(self.unexpected("`object.metadata.uid` or `object.metadata.namespace`"));
        };
        if let Some(earlier) = earlier.filter(|earlier| *earlier != field) {
            let message = format!(
                "every range must use `{}`, as the first does",
                earlier.path()
            );
            return Err(Error::syntax(self.at, message));
        }
        self.at += path.len();
        Ok(field)
    }

    /// A quoted bound, and where it starts.
    fn bound(&mut self) -> Result<(usize, u128), Error> {
        let rest = self.skip_space();
        let at = self.at;
        let Some(quote) = rest.chars().next().filter(|c| matches!(c, '\'' | '"')) else {
            return Err(self.unexpected("a bound in quotes, such as '0x8000000000000000'"));
        };
        let Some((literal, _)) = rest[1..].split_once(quote) else {
            return Err(Error::syntax(at, format!("the closing {quote} is missing")));
        };
        self.at += literal.len() + 2;
        let problem = match lenient_hex(literal) {
            Some(value) if literal == format!("{value:#018x}") => return Ok((at, value)),
            Some(value) => {
                format!("is not 0x and 16 lowercase hex digits; did you mean '{value:#018x}'?")
            }
            None => "is not a hex number from '0x0000000000000000' to '0x10000000000000000'".into(),
        };
        Err(Error::syntax(
            at,
            format!("the bound {} {problem}", quoted(literal)),
        ))
    }

    fn expect(&mut self, token: &str, description: &str) -> Result<(), Error> {
        if !self.skip_space().starts_with(token) {
            return Err(self.unexpected(description));
        }
        self.at += token.len();
        Ok(())
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = match &self.text[self.at..] {
            "" => "the end".to_owned(),
            rest => quoted(rest),
        };
        Error::syntax(self.at, format!("expected {expected}, found {found}"))
    }

    /// Moves past whitespace, and returns the rest. CEL's whitespace is the same as ASCII's.
    fn skip_space(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest
    }
}

/// The bound that the writer most likely meant, whatever its prefix, case and width.
fn lenient_hex(literal: &str) -> Option<u128> {
    let digits = literal
        .strip_prefix("0x")
        .or(literal.strip_prefix("0X"))
        .unwrap_or(literal);
    u128::from_str_radix(digits, 16)
        .ok()
        .filter(|value| *value <= SPACE)
}

/// The start of `text`, safe to print on a terminal.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
