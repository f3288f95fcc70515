//! The API server's rules for the names of namespaces and resources. It answers a list in a
//! namespace that cannot exist with an empty list, so only the client can point out such a mistake.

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

fn is_word(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let has_outer_hyphen = name.starts_with('-') || name.ends_with('-');
    !name.is_empty() && !has_outer_hyphen && name.bytes().all(is_allowed)
}

fn invalid(what: &str, name: &str, rule: &str) -> Error {
    let message = format_args!("invalid {what} {name:?}: it must be {rule}");
    Error::new(ErrorKind::InvalidName, message)
}
