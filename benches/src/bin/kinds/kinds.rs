//! The kinds that `benches/kinds` measures, and the targets for caching each of them packed.
//! `conformance/internal/kinds` makes their objects.

use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(Debug)]
pub(crate) struct Kind {
    pub(crate) api_version: &'static str,
    pub(crate) plural: &'static str,
    /// How many objects to create.
    pub(crate) count: u32,
    /// How many times less memory than client-go it should take.
    pub(crate) memory: Option<f64>,
    /// The same for the CPU of a sync.
    pub(crate) cpu: Option<f64>,
}

/// Whatever the content, a packed object should take at most its header and this many times its
/// wire bytes.
pub(crate) const WIRE_FACTOR: f64 = 1.15;

pub(crate) static KINDS: &[Kind] = &[
    built_in("v1", "nodes", 2_000),
    built_in("apps/v1", "deployments", 4_000),
    built_in("discovery.k8s.io/v1", "endpointslices", 10_000),
    built_in("v1", "configmaps", 8_000),
    // Random bytes do not compress.
    Kind {
        memory: None,
        ..built_in("v1", "secrets", 8_000)
    },
    custom("certificates", 5_000),
    custom("applications", 2_000),
];

const fn built_in(api_version: &'static str, plural: &'static str, count: u32) -> Kind {
    Kind {
        api_version,
        plural,
        count,
        memory: Some(5.0),
        cpu: None,
    }
}

const fn custom(plural: &'static str, count: u32) -> Kind {
    Kind {
        api_version: "kinds.example.com/v1",
        plural,
        count,
        memory: Some(15.0),
        cpu: Some(10.0),
    }
}

pub(crate) fn parser() -> impl TypedValueParser<Value = &'static Kind> {
    PossibleValuesParser::new(KINDS.iter().map(|kind| kind.plural)).try_map(|plural| {
        let kind = KINDS.iter().find(|kind| kind.plural == plural);
        kind.ok_or("unknown kind")
    })
}
