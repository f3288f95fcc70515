//! Finds the mistakes in a query and its type that a server would answer without an error, so that
//! the cache would be synced and wrong.

use std::borrow::Cow;

use kinformer_watch::{Codec, FindingKind, Resource, Undecodable, check_namespace};

use crate::Query;
use crate::fault::Fault;

/// Fails for a name that no server has, and for a type that cannot be right.
pub(crate) fn check<T>(query: &Query, codec: &Codec<T>) -> Result<(), Fault> {
    let mut namespaces = query.namespaces.iter().flatten();
    (query.resource.check())
        .and_then(|()| namespaces.try_for_each(|name| check_namespace(name)))
        .map_err(|error| Fault::Query(error.to_string()))?;
    codec.check(&decoded(query)).map_err(|error| {
        Fault::Query(match query.metadata_only {
            true => format!("{error}; metadata_only() needs a type that reads only metadata"),
            false => error.to_string(),
        })
    })
}

/// For a first list in which no object fits. That alone may be the objects' fault. A required field
/// that the kind lacks may be a newer server's. Together they show that the type is wrong.
pub(crate) fn check_unfit_list<T>(
    query: &Query,
    codec: &Codec<T>,
    example: &Undecodable,
) -> Result<(), Fault> {
    let findings = codec.findings(&decoded(query));
    match (findings.iter()).find(|found| found.kind() == FindingKind::UnlikelyToFit) {
        Some(finding) => Err(Fault::Query(format!(
            "no object fits the type: {finding} ({example})"
        ))),
        None => Ok(()),
    }
}

/// The resource whose kind the objects come as.
fn decoded(query: &Query) -> Cow<'_, Resource> {
    match query.metadata_only {
        true => Cow::Owned(Resource::new("meta.k8s.io/v1", "partialobjectmetadatas")),
        false => Cow::Borrowed(&query.resource),
    }
}
