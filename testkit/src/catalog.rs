//! The built-in resources and their schemas, as a real server describes them.
//!
//! Each line of `catalog.txt` is a name, a space and some JSON. The name `resource` marks an entry of
//! discovery, and any other is a type of the server's OpenAPI. Types are parsed on first use.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;

const TEXT: &str = include_str!("catalog.txt");
const GENERATED: &str = "the catalog is generated, and a test parses all of it";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) plural: String,
    pub(crate) kind: String,
    pub(crate) namespaced: bool,
    pub(crate) short_names: Vec<String>,
    pub(crate) has_status: bool,
    /// The name of its type.
    pub(crate) schema: String,
}

pub(crate) fn entries() -> impl Iterator<Item = Entry> {
    let resources = TEXT
        .lines()
        .filter_map(|line| line.strip_prefix("resource "));
    resources.map(|json| serde_json::from_str(json).expect(GENERATED))
}

pub(crate) fn find(name: &str) -> Option<&'static Value> {
    static TYPES: LazyLock<HashMap<&str, (&str, OnceLock<Value>)>> = LazyLock::new(|| {
        let lines = TEXT.lines().filter_map(|line| line.split_once(' '));
        let types = lines.filter(|(name, _)| !matches!(*name, "#" | "resource"));
        types
            .map(|(name, json)| (name, (json, OnceLock::new())))
            .collect()
    });
    let (json, parsed) = TYPES.get(name)?;
    Some(parsed.get_or_init(|| serde_json::from_str(json).expect(GENERATED)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_that_is_named_is_there_and_parses() {
        let referred = TEXT.split(r#""$ref":""#).skip(1);
        let referred = referred.map(|rest| rest.split('"').next().unwrap().to_owned());
        let names: Vec<_> = referred
            .chain(entries().map(|entry| entry.schema))
            .collect();
        assert!(names.len() > 500);
        for name in names {
            assert!(find(&name).is_some(), "{name}");
        }
    }
}
