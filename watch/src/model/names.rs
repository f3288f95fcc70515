//! The API server's rules for the names. It answers a list in a namespace that cannot exist with an
//! empty list, and refuses other names only when they are first written, so a program does well to
//! check them when it starts.

use super::resource::Resource;
use crate::{Error, ErrorKind};

const LABEL: &str = "up to 63 lowercase letters, digits and inner hyphens";

/// Fails, naming the value, if no namespace can have this name.
///
/// ```
/// assert!(kinformer_watch::check_namespace("shop").is_ok());
/// assert!(kinformer_watch::check_namespace("shop,blog").is_err());
/// ```
pub fn check_namespace(name: &str) -> Result<(), Error> {
    match is_label(name) {
        true => Ok(()),
        false => Err(invalid("namespace", name, LABEL)),
    }
}

/// Fails, naming the value, unless it is a DNS subdomain, as the names of most objects must be.
#[doc(alias = "IsDNS1123Subdomain")]
pub fn check_subdomain(name: &str) -> Result<(), Error> {
    let rule = "up to 253 lowercase letters, digits, and inner hyphens and dots";
    match is_subdomain(name) {
        true => Ok(()),
        false => Err(invalid("name", name, rule)),
    }
}

/// Fails, naming the value, unless it has the form of a label's key or a finalizer, such as
/// `example.com/directory`.
#[doc(alias = "IsQualifiedName")]
pub fn check_qualified_name(name: &str) -> Result<(), Error> {
    let rule =
        "up to 63 letters, digits, and inner `-`, `_` and `.`, after any lowercase domain and `/`";
    match is_qualified(name) {
        true => Ok(()),
        false => Err(invalid("name", name, rule)),
    }
}

impl Resource {
    /// Fails, naming the value, if no server can have this resource.
    ///
    /// An aggregated API may name its resources as it likes, so only a built-in group's plurals are
    /// checked.
    pub fn check(&self) -> Result<(), Error> {
        let is_valid = match (
            self.api_version().split_once('/'),
            self.version().as_bytes(),
        ) {
            (Some((group, version)), _) => group.split('.').all(is_word) && is_label(version),
            (None, [b'v', b'0'..=b'9', ..]) => is_label(self.version()),
            (None, _) => false,
        };
        if !is_valid {
            let rule = r#"a lowercase version and any group, such as "v1" or "apps/v1""#;
            return Err(invalid("apiVersion", self.api_version(), rule));
        }
        match self.is_built_in() && !is_label(self.plural()) {
            true => Err(invalid(
                "resource",
                self.plural(),
                r#"a lowercase plural, such as "pods""#,
            )),
            false => Ok(()),
        }
    }
}

/// Whether this is a DNS label, by RFC 1123.
fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_word(name)
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_word)
}

pub(crate) fn is_qualified(name: &str) -> bool {
    match name.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_unqualified(name),
        None => is_unqualified(name),
    }
}

/// Whether this can follow the `/` of a qualified name, or be a label's value.
pub(crate) fn is_unqualified(name: &str) -> bool {
    name.len() <= 63 && is_token(name, |c| c.is_ascii_alphabetic(), b"-_.")
}

fn is_word(name: &str) -> bool {
    is_token(name, |c| c.is_ascii_lowercase(), b"-")
}

/// Whether `text` is letters and digits, with `inner` allowed except at its ends.
fn is_token(text: &str, is_letter: fn(u8) -> bool, inner: &[u8]) -> bool {
    let plain = |c: u8| c.is_ascii_digit() || is_letter(c);
    text.bytes().next().is_some_and(plain)
        && text.bytes().next_back().is_some_and(plain)
        && text.bytes().all(|c| plain(c) || inner.contains(&c))
}

fn invalid(what: &str, name: &str, rule: &str) -> Error {
    let message = format_args!("invalid {what} {name:?}: it must be {rule}");
    Error::new(ErrorKind::InvalidName, message)
}
