//! The namespace and name under which an object is cached.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::printable::Printable;

/// An object's namespace and name. Cloning does not allocate.
///
/// Prints as `namespace/name`, or as `name` for a cluster-scoped object.
#[derive(Clone)]
#[doc(alias("ObjectName", "NamespacedName", "ObjectRef", "MetaNamespaceKeyFunc"))]
pub struct Key {
    /// The namespace, then the name. In a header's key the uid follows, so that all the versions of
    /// an object share one allocation for the three strings.
    text: Arc<str>,
    name_at: u32,
    uid_at: u32,
}

impl Key {
    /// Makes a key. An empty namespace means cluster-scoped.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self::with_uid(namespace, name, "")
    }

    pub(crate) fn with_uid(namespace: &str, name: &str, uid: &str) -> Self {
        let offset = |bytes| u32::try_from(bytes).expect("no name takes four gigabytes");
        Self {
            text: [namespace, name, uid].concat().into(),
            name_at: offset(namespace.len()),
            uid_at: offset(namespace.len() + name.len()),
        }
    }

    #[inline]
    pub(crate) fn uid(&self) -> &str {
        &self.text[self.uid_at as usize..]
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        KeyRef::from(self).namespace()
    }

    /// The name.
    pub fn name(&self) -> &str {
        KeyRef::from(self).name
    }
}

/// A borrowed [`Key`], for look-ups that do not allocate.
///
/// It converts from `&Key`, `("namespace", "name")`, `"namespace/name"` and `"name"`, and
/// hashes and orders as the `Key` does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyRef<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl<'a> KeyRef<'a> {
    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(self) -> Option<&'a str> {
        Some(self.namespace).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(self) -> &'a str {
        self.name
    }
}

impl<'a> From<&'a Key> for KeyRef<'a> {
    #[inline]
    fn from(key: &'a Key) -> Self {
        let text = &key.text[..key.uid_at as usize];
        text.split_at(key.name_at as usize).into()
    }
}

impl<'a> From<(&'a str, &'a str)> for KeyRef<'a> {
    #[inline]
    fn from((namespace, name): (&'a str, &'a str)) -> Self {
        Self { namespace, name }
    }
}

impl<'a> From<&'a str> for KeyRef<'a> {
    fn from(text: &'a str) -> Self {
        text.split_once('/').unwrap_or(("", text)).into()
    }
}

impl<'a> From<&'a String> for KeyRef<'a> {
    fn from(text: &'a String) -> Self {
        text.as_str().into()
    }
}

impl From<KeyRef<'_>> for Key {
    fn from(key: KeyRef<'_>) -> Self {
        Self::new(key.namespace, key.name)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        KeyRef::from(text).into()
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        *self == KeyRef::from(other)
    }
}

impl Eq for Key {}

impl PartialEq<KeyRef<'_>> for Key {
    #[inline]
    fn eq(&self, other: &KeyRef<'_>) -> bool {
        KeyRef::from(self) == *other
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        KeyRef::from(self).hash(state);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        KeyRef::from(self).cmp(&other.into())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Printable(self.name);
        f.pad(&match self.namespace() {
            Some(namespace) => format!("{}/{name}", Printable(namespace)),
            None => name.to_string(),
        })
    }
}

impl fmt::Debug for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&KeyRef::from(self), f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&KeyRef::from(self), f)
    }
}
