//! The metadata that caches and controllers need, kept apart from an object's content.

use std::borrow::Cow;
use std::fmt;

use crate::texts::Texts;
use crate::{Error, ErrorKind, Key, KeyRef, Labels, ResourceVersion};

/// An object's identity, labels and owners, whatever type its content is decoded into.
#[derive(Clone, PartialEq, Eq)]
pub struct Header {
    key: Key,
    version: ResourceVersion,
    labels: Labels,
    uid: Box<str>,
    /// Five strings for each.
    owners: Texts,
    generation: i64,
    deleting: bool,
}

impl Header {
    /// What equals a part of `like` shares its memory.
    pub(crate) fn new(identity: &Identity<'_>, details: Details<'_>, like: Option<&Self>) -> Self {
        let owners = details.owners.iter().flat_map(|owner| {
            let controller = if owner.controller { "c" } else { "" };
            [
                &*owner.api_version,
                &owner.kind,
                &owner.name,
                &owner.uid,
                controller,
            ]
        });
        let key = KeyRef::from((&*identity.namespace, &*identity.name));
        let known = like.map(Self::key).filter(|known| **known == key);
        Self {
            key: known.cloned().unwrap_or_else(|| key.into()),
            version: (&*identity.version).into(),
            uid: (&*identity.uid).into(),
            owners: Texts::new(owners, like.map(|like| &like.owners)),
            labels: Labels::new(details.labels, like.map(Self::labels)),
            generation: details.generation,
            deleting: details.deleting,
        }
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The uid, which tells a recreated object from its predecessor. Empty if there is none.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The version at which the object last changed.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.version
    }

    /// The labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The `ownerReferences`.
    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        let mut texts = self.owners.iter();
        std::iter::from_fn(move || {
            Some(Owner {
                api_version: texts.next()?,
                kind: texts.next()?,
                name: texts.next()?,
                uid: texts.next()?,
                controller: !texts.next()?.is_empty(),
            })
        })
    }

    /// The owner that manages this object, if any.
    #[doc(alias = "GetControllerOf")]
    pub fn controller(&self) -> Option<Owner<'_>> {
        self.owners().find(|owner| owner.controller)
    }

    /// The generation, or 0 for a kind that keeps none.
    pub fn generation(&self) -> i64 {
        self.generation
    }

    /// Whether the object has a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.deleting
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("key", &self.key)
            .field("uid", &self.uid())
            .field("resource_version", &self.version)
            .field("labels", &self.labels)
            .field("owners", &self.owners().collect::<Vec<_>>())
            .field("generation", &self.generation)
            .field("deleting", &self.deleting)
            .finish()
    }
}

/// One of an object's `ownerReferences`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    api_version: &'a str,
    kind: &'a str,
    name: &'a str,
    uid: &'a str,
    controller: bool,
}

impl<'a> Owner<'a> {
    /// The owner's group and version.
    pub fn api_version(self) -> &'a str {
        self.api_version
    }

    /// The owner's kind.
    pub fn kind(self) -> &'a str {
        self.kind
    }

    /// The owner's name. It is cluster-scoped or in the namespace of the object that it owns.
    pub fn name(self) -> &'a str {
        self.name
    }

    /// The owner's uid.
    pub fn uid(self) -> &'a str {
        self.uid
    }

    /// Whether this owner manages the object.
    pub fn is_controller(self) -> bool {
        self.controller
    }
}

/// What is read from every object on the wire. Absent fields are empty.
#[derive(Default)]
pub(crate) struct Identity<'a> {
    pub(crate) namespace: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    pub(crate) uid: Cow<'a, str>,
    pub(crate) version: Cow<'a, str>,
}

/// The rest of a header, which is read only from objects that are kept.
#[derive(Default)]
pub(crate) struct Details<'a> {
    pub(crate) labels: Vec<Label<'a>>,
    pub(crate) owners: Vec<OwnerFields<'a>>,
    pub(crate) generation: i64,
    pub(crate) deleting: bool,
}

/// Adds a label or an owner, up to more than fit in the 1.5 MiB that etcd stores. Without a limit,
/// each two bytes of protobuf could take 48 here.
#[inline]
pub(crate) fn push_entry<T>(entries: &mut Vec<T>, entry: T, field: &str) -> Result<(), Error> {
    const MAX_ENTRIES: usize = 1 << 18;
    if entries.len() == MAX_ENTRIES {
        let message = format_args!("{field} has more than {MAX_ENTRIES} entries");
        return Err(Error::new(ErrorKind::Undecodable, message));
    }
    entries.push(entry);
    Ok(())
}

pub(crate) type Label<'a> = (Cow<'a, str>, Cow<'a, str>);

#[derive(Default)]
pub(crate) struct OwnerFields<'a> {
    pub(crate) api_version: Cow<'a, str>,
    pub(crate) kind: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    pub(crate) uid: Cow<'a, str>,
    pub(crate) controller: bool,
}
