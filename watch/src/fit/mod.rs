//! [`check_type`], which finds the mistakes of a serde type before any object is decoded.
//!
//! serde cannot list a type's fields. So [`survey`] gives the type one made-up object after another,
//! each a [`sample`] built from the table of built-in kinds, and compares how it reacts.

mod sample;
mod survey;
mod target;
#[cfg(feature = "packed")]
mod view;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{Deserialize, DeserializeOwned};
use smol_str::SmolStr;

pub(crate) use self::target::TargetType;
#[cfg(feature = "packed")]
pub(crate) use self::view::CheckedViews;
#[cfg(feature = "packed")]
pub use self::view::check_view;
use crate::lender::Lender;
use crate::lock::Mutex;
use crate::printable::Printable;

/// A mistake in a type, which [`check_type`] has found. It prints as its path and a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    kind: FindingKind,
    path: String,
    problem: String,
}

/// The class of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// The type refuses every object of the kind, as k8s-openapi's `Pod` does a Node.
    NeverFits,
    /// A field never gets a value, since its name differs from the kind's in case or underscores.
    Misspelt,
    /// The type requires a field that the kind lacks in Kubernetes 1.34 to 1.38, or has with
    /// another type.
    /// That is no proof, since a server may be newer.
    UnlikelyToFit,
    /// The objects are only metadata, and the type reads an optional field beside that, which is
    /// therefore always absent.
    NeverSent,
    /// The kind tells an absent field from a zero, and the type cannot: the field is no `Option`,
    /// yet may be absent, as `#[serde(default)] automount_service_account_token: bool` may. That is
    /// harmless until the value is written back.
    HidesAbsence,
}

impl Finding {
    /// The class of this finding.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }

    /// The field as the type spells it, such as `spec.containers[*].image_pull_policy`. It is empty
    /// for the object as a whole.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => write!(f, "{}", Printable(&self.problem)),
            path => write!(f, "{path}: {}", Printable(&self.problem)),
        }
    }
}

/// Finds the mistakes of `T` as a type for objects of this `apiVersion` and `kind`.
///
/// A name that the kind lacks altogether is no mistake, so that a newer server's fields can be read.
/// Nor is an optional field of the wrong type, such as `replicas: Option<String>`: each object that
/// has the field is then [`Undecodable`](crate::Undecodable). Of a kind that is not built in, only
/// `apiVersion`, `kind` and `metadata` are checked, and a cache of it does not know the `kind`.
///
/// It calls `T::deserialize` with made-up objects, so it sees through aliases, `flatten` and code
/// written by hand. It finds less where `T` refuses them all without saying why, as an `untagged`
/// enum with required fields does, or panics. It takes milliseconds for a whole `Pod`, and the
/// result is remembered.
///
/// A reflector, an informer, a manager and an `Api` make this check by themselves, so call it only
/// in a test. They refuse these mistakes:
///
/// | Mistake | The error says |
/// |---|---|
/// | A name that is the kind's but for case or underscores, as when `rename_all` is missing | `spec.restart_policy: Pod spells it "restartPolicy"` |
/// | A type for another kind, such as `Pod` on `nodes` | `it takes no Node of v1, since it expects Pod` |
/// | `metadata_only()` with a type that checks its kind, or requires more than `metadata` | That it takes no `PartialObjectMetadata`, or which field it requires |
/// | A required field that the kind lacks, or has with another type | `spec.containers: the type requires it, and Node has no such field` |
///
/// The first three fail before any request. The last may be a newer server's field, so it fails
/// only a cache whose first list has objects, none of which fits.
///
/// ```
/// use kinformer_watch::{FindingKind, check_type};
///
/// #[derive(serde::Deserialize)]
/// struct Pod {
///     spec: Spec,
/// }
/// #[derive(serde::Deserialize)]
/// struct Spec {
///     restart_policy: Option<String>,
/// }
///
/// let findings = check_type::<Pod>("v1", "Pod");
/// assert_eq!(findings[0].kind(), FindingKind::Misspelt);
/// assert_eq!(findings[0].to_string(), r#"spec.restart_policy: Pod spells it "restartPolicy""#);
/// ```
pub fn check_type<T: DeserializeOwned + 'static>(api_version: &str, kind: &str) -> Arc<[Finding]> {
    check::<T>(api_version, Some(kind))
}

/// `kind` is `None` for a resource that is not built in, whose plural does not tell its kind.
fn check<T: DeserializeOwned + 'static>(api_version: &str, kind: Option<&str>) -> Arc<[Finding]> {
    findings::<T>(TypeId::of::<T>(), api_version, kind, &Lender::default())
}

/// Surveys `T`, whose id is `type_id`, unless that has been done for this kind.
fn findings<'de, T: Deserialize<'de>>(
    type_id: TypeId,
    api_version: &str,
    kind: Option<&str>,
    lender: &'de Lender,
) -> Arc<[Finding]> {
    type Subject = (TypeId, SmolStr, Option<SmolStr>);
    static KNOWN: Mutex<BTreeMap<Subject, Arc<[Finding]>>> = Mutex::new(BTreeMap::new());
    /// The names may come from the network.
    const MAX_KNOWN: usize = 4096;

    let subject = (type_id, api_version.into(), kind.map(Into::into));
    if let Some(findings) = KNOWN.lock().get(&subject) {
        return Arc::clone(findings);
    }
    let findings = survey::run(
        |reader| T::deserialize(reader).map(drop),
        lender,
        api_version,
        kind,
    )
    .into();
    let mut known = KNOWN.lock();
    if known.len() == MAX_KNOWN {
        known.clear();
    }
    Arc::clone(known.entry(subject).or_insert(findings))
}
