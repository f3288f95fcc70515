//! The names that a manager sends to the server. Each is checked when the manager starts, since
//! the server would refuse it only much later, or would answer with an empty list.

use kinformer::sharding::hash;
use kinformer::watch::{Resource, check_namespace, check_qualified_name};

use crate::{Error, ErrorKind};

/// The server's limit, in bytes.
const MAX_FIELD_MANAGER: usize = 128;
/// Leaves room in a field manager for the separator and a hash.
const MAX_MANAGER: usize = MAX_FIELD_MANAGER - 17;
/// No manager's name has it, so no controller can be taken for another manager.
const SEPARATOR: char = ':';

/// The field manager with which one of a manager's controllers or tasks applies. It is stored in
/// users' objects, so it must never change for the same names.
pub(crate) fn field_manager(manager: &str, component: &str) -> String {
    let plain = format!("{manager}{SEPARATOR}{component}");
    let is_printable = component.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    match is_printable && plain.len() <= MAX_FIELD_MANAGER {
        true => plain,
        false => format!("{manager}{SEPARATOR}{:016x}", hash(component)),
    }
}

/// The manager that a field manager stands for.
pub(crate) fn manager_of(field_manager: &str) -> &str {
    let parts = field_manager.split_once(SEPARATOR);
    parts.map_or(field_manager, |(manager, _)| manager)
}

/// A manager's name is the `reportingController` of its Events, which must be a qualified name.
pub(crate) fn check_manager(manager: &str) -> Result<(), Error> {
    check_qualified_name(manager).map_err(mistake("the manager"))?;
    if manager.len() > MAX_MANAGER {
        let message = format!("the manager's name {manager:?} is longer than {MAX_MANAGER} bytes");
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(())
}

pub(crate) fn check_namespaces(namespaces: &[String]) -> Result<(), Error> {
    if namespaces.is_empty() {
        let message = "namespaces is empty, so nothing would be cached; leave it out for all";
        return Err(Error::new(ErrorKind::Config, message));
    }
    let mut checks = namespaces.iter().map(|text| check_namespace(text));
    checks.try_for_each(|check| check.map_err(mistake("namespaces")))
}

/// What is wrong with a controller's finalizers on the objects of `api_version`, if anything.
pub(crate) fn mistake_in_finalizers(finalizers: &[&str], api_version: &str) -> Option<String> {
    // The server only warns of a finalizer without a domain on other kinds.
    let needs_domain = matches!(
        Resource::new(api_version, "").group(),
        "" | "apps" | "batch"
    );
    finalizers.iter().enumerate().find_map(|(n, finalizer)| {
        if let Err(error) = check_qualified_name(finalizer) {
            Some(format!("has an invalid finalizer: {error}"))
        } else if needs_domain && !finalizer.contains('/') {
            Some(format!(
                "has the finalizer {finalizer:?}, which needs a domain, as in \"example.com/{finalizer}\""
            ))
        } else if finalizers[..n].contains(finalizer) {
            Some(format!(
                "has the finalizer {finalizer:?} twice, so one cleanup would never run"
            ))
        } else {
            None
        }
    })
}

fn mistake(what: &str) -> impl Fn(kinformer::watch::Error) -> Error {
    move |error| Error::new(ErrorKind::Config, format!("{what}: {error}"))
}
