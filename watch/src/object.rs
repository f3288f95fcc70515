//! A cached object: a header and a value behind one shared pointer.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{Cacheable, Error, Header, Key, RawObject};

/// An immutable, shared `T` with the [`Header`] of the object that it was decoded from.
///
/// It derefs to `T`, so it has only two methods of its own. Cloning copies a pointer.
pub struct Object<T>(Arc<Inner<T>>);

struct Inner<T> {
    header: Header,
    value: T,
}

impl<T> Object<T> {
    /// Pairs a value with a header.
    pub fn new(header: Header, value: T) -> Self {
        Self(Arc::new(Inner { header, value }))
    }

    /// Decodes one JSON object, which must have a `metadata.name`.
    ///
    /// ```
    /// # use kinformer_watch::Object;
    /// let json = br#"{"metadata": {"name": "node-1"}, "spec": {"unschedulable": true}}"#;
    /// let node = Object::<serde_json::Value>::from_json(json)?;
    /// assert_eq!(node.key().name(), "node-1");
    /// assert_eq!(node["spec"]["unschedulable"], true);
    /// # Ok::<(), kinformer_watch::Error>(())
    /// ```
    pub fn from_json(json: &[u8]) -> Result<Self, Error>
    where
        T: Cacheable,
    {
        RawObject::from_json(json)?.decode()
    }

    /// Whether both are the same allocation. A reflector reuses it for an unchanged object.
    pub fn ptr_eq(a: &Self, b: &Self) -> bool {
        Arc::ptr_eq(&a.0, &b.0)
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        self.0.header.key()
    }

    /// The uid, version, labels and owners.
    pub fn header(&self) -> &Header {
        &self.0.header
    }
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: PartialEq> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        self.header() == other.header() && **self == **other
    }
}

impl<T: Eq> Eq for Object<T> {}

/// Serializes the value alone.
impl<T: Serialize> Serialize for Object<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.value.serialize(serializer)
    }
}

/// Shows the identity alone, since the value may be a Secret. Format `*object` for the value.
impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("key", self.key())
            .field("uid", &self.header().uid())
            .field("resource_version", self.header().resource_version())
            .finish_non_exhaustive()
    }
}
