//! Builds the URL paths of resources and objects, so that no name can reach beyond its own segment.

use kinformer_watch::{Resource, check_namespace};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, ErrorKind};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b':');

pub(crate) fn group_version(group: &str, version: &str) -> Result<String, Error> {
    let mut path = String::from("/api");
    if !group.is_empty() {
        path.push('s');
        push(&mut path, "API group", group)?;
    }
    push(&mut path, "API version", version)?;
    Ok(path)
}

pub(crate) fn collection(resource: &Resource, namespace: Option<&str>) -> Result<String, Error> {
    (resource.check())
        .and_then(|()| namespace.map_or(Ok(()), check_namespace))
        .map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))?;
    let mut path = group_version(resource.group(), resource.version())?;
    if let Some(namespace) = namespace {
        path.push_str("/namespaces");
        push(&mut path, "namespace", namespace)?;
    }
    push(&mut path, "resource", resource.plural())?;
    Ok(path)
}

/// Whether a path is that of a collection, and not of an object.
pub(crate) fn is_collection(path: &str) -> bool {
    match &Vec::from_iter(path.trim_matches('/').split('/'))[..] {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
            ["namespaces", _, "status" | "finalize"] => false,
            _ => matches!(rest, [_] | ["namespaces", _, _]),
        },
        _ => false,
    }
}

/// Appends one segment. Escaping is not enough for `/` and `..`: the server routes on the decoded
/// path. An empty name would turn a delete into a delete of the whole collection.
pub(crate) fn push(path: &mut String, what: &str, segment: &str) -> Result<(), Error> {
    if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
        let message = format!(
            r#"invalid {what} {segment:?}: it may not be empty, "." or "..", nor contain "/" or "%""#
        );
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
    Ok(())
}
