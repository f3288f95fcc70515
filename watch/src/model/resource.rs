//! The name of a collection on the API server.

use std::fmt;

use smol_str::SmolStr;

use crate::printable::Printable;

/// A group, version and plural name, such as `apps/v1` `deployments`.
///
/// Prints as kubectl does: `pods`, `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias("GroupVersionResource", "GVR"))]
pub struct Resource {
    api_version: SmolStr,
    plural: SmolStr,
}

impl Resource {
    /// Names a resource by its `apiVersion` (`v1`, `apps/v1`) and its lowercase plural.
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            plural: plural.into(),
        }
    }

    /// The group and version, as in an object's `apiVersion`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }

    /// The version within the group.
    pub fn version(&self) -> &str {
        split_api_version(&self.api_version).1
    }

    /// The plural name, as in URLs.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Whether both name one resource, in whichever API version.
    pub fn is_same(&self, other: &Self) -> bool {
        self.plural() == other.plural() && self.group() == other.group()
    }
}

/// The group, which is empty for the core group, and the version.
pub(crate) fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.plural))?;
        match self.group() {
            "" => Ok(()),
            group => write!(f, ".{}", Printable(group)),
        }
    }
}
