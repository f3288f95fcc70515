//! [`Metadata`], the object type for lists and informers of metadata alone.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// The parts of `metadata` that an object's [`Header`](crate::watch::Header) does not have.
///
/// An [`Api`](crate::Api) of this type asks the server for metadata alone when it gets or lists. For
/// an informer, use it with `Query::metadata_only`. The name, uid, labels and owners are in
/// `object.header()`.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[doc(alias = "PartialObjectMetadata")]
pub struct Metadata {
    metadata: Fields,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
}

impl Metadata {
    /// The annotations.
    pub fn annotations(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.metadata.annotations.as_ref().unwrap_or(&NONE)
    }

    /// The finalizers.
    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    /// When the object was created, in RFC 3339 form.
    pub fn creation_timestamp(&self) -> Option<&str> {
        self.metadata.creation_timestamp.as_deref()
    }

    /// When the object is due to be deleted, in RFC 3339 form.
    pub fn deletion_timestamp(&self) -> Option<&str> {
        self.metadata.deletion_timestamp.as_deref()
    }
}

/// Leaves out the annotations' values: kubectl copies a whole Secret into one.
impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metadata")
            .field("annotations", &self.annotations().keys())
            .field("finalizers", &self.finalizers())
            .field("creation_timestamp", &self.creation_timestamp())
            .field("deletion_timestamp", &self.deletion_timestamp())
            .finish()
    }
}
