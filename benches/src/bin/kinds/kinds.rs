//! The kinds that `benches/kinds` measures. `conformance/internal/kinds` makes their objects.

use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(Debug)]
pub(crate) struct Kind {
    pub(crate) api_version: &'static str,
    pub(crate) plural: &'static str,
    /// How many objects to create.
    pub(crate) count: u32,
}

const CUSTOM: &str = "kinds.example.com/v1";

pub(crate) static KINDS: &[Kind] = &[
    kind("v1", "nodes", 2_000),
    kind("apps/v1", "deployments", 4_000),
    kind("discovery.k8s.io/v1", "endpointslices", 10_000),
    kind("v1", "configmaps", 8_000),
    kind("v1", "secrets", 8_000),
    kind(CUSTOM, "certificates", 5_000),
    kind(CUSTOM, "applications", 2_000),
];

const fn kind(api_version: &'static str, plural: &'static str, count: u32) -> Kind {
    Kind {
        api_version,
        plural,
        count,
    }
}

pub(crate) fn parser() -> impl TypedValueParser<Value = &'static Kind> {
    PossibleValuesParser::new(KINDS.iter().map(|kind| kind.plural)).try_map(|plural| {
        let kind = KINDS.iter().find(|kind| kind.plural == plural);
        kind.ok_or("unknown kind")
    })
}
