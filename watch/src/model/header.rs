//! The metadata that caches and controllers need, kept apart from an object's content.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::labels::Labels;
use super::texts::Texts;
use crate::model::resource::split_api_version;
use crate::{Error, ErrorKind, Key, KeyRef, ResourceVersion};

/// An object's identity, labels, owners and finalizers, whatever type its content is decoded into.
#[derive(Clone, Eq)]
#[doc(alias("Accessor", "meta.Accessor"))]
pub struct Header {
    /// Also holds the uid, in the same allocation.
    key: Key,
    version: ResourceVersion,
    common: Arc<Common>,
    encoded_size: u32,
}

/// The part of a header that is mostly the same in an object's next version, and in the other objects
/// of its owner. They then share one allocation.
#[derive(PartialEq, Eq)]
struct Common {
    labels: Labels,
    /// Five strings for each owner: apiVersion, kind, name, uid, and a mark if it is the controller.
    owners: Texts,
    finalizers: Texts,
    generation: i64,
    deleting: bool,
}

impl Common {
    /// Returns `like` if that is equal, and otherwise shares with it what is.
    fn new(mut details: Details<'_>, like: Option<&Arc<Self>>) -> Arc<Self> {
        let labels = Labels::flatten(&mut details.labels);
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
        let finalizers = details.finalizers.iter().map(|name| &**name);
        let (generation, deleting) = (details.generation, details.deleting);

        let same_labels = like.filter(|like| like.labels.0.has(labels.clone()));
        let same_owners = like.filter(|like| like.owners.has(owners.clone()));
        let same_finalizers = like.filter(|like| like.finalizers.has(finalizers.clone()));
        match same_labels.and(same_owners).and(same_finalizers) {
            Some(like) if (like.generation, like.deleting) == (generation, deleting) => {
                Arc::clone(like)
            }
            _ => Arc::new(Self {
                labels: same_labels
                    .map_or_else(|| Labels(Texts::new(labels)), |it| it.labels.clone()),
                owners: same_owners.map_or_else(|| Texts::new(owners), |it| it.owners.clone()),
                finalizers: same_finalizers
                    .map_or_else(|| Texts::new(finalizers), |it| it.finalizers.clone()),
                generation,
                deleting,
            }),
        }
    }
}

impl Header {
    /// Makes a header that shares memory with `like` wherever they are equal.
    pub(crate) fn new(
        identity: &Identity<'_>,
        details: Details<'_>,
        encoded_size: usize,
        like: Option<&Self>,
    ) -> Self {
        let (namespace, name, uid) = (&*identity.namespace, &*identity.name, &*identity.uid);
        let is_same = |key: &&Key| key.uid() == uid && **key == KeyRef::from((namespace, name));
        let known = like.map(Self::key).filter(is_same).cloned();
        Self {
            key: known.unwrap_or_else(|| Key::with_uid(namespace, name, uid)),
            version: (&*identity.version).into(),
            common: Common::new(details, like.map(|like| &like.common)),
            encoded_size: encoded_size.try_into().unwrap_or(u32::MAX),
        }
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The uid, which tells a recreated object from its predecessor. Empty if there is none.
    pub fn uid(&self) -> &str {
        self.key.uid()
    }

    /// The version at which the object last changed.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.version
    }

    /// The labels.
    pub fn labels(&self) -> &Labels {
        &self.common.labels
    }

    /// The `ownerReferences`.
    pub fn owners(&self) -> impl Iterator<Item = Owner<'_>> {
        let mut texts = self.common.owners.iter();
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

    /// The finalizers, in the object's order.
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.common.finalizers.iter()
    }

    /// The owner that manages this object, if any.
    #[doc(alias = "GetControllerOf")]
    pub fn controller(&self) -> Option<Owner<'_>> {
        self.owners().find(|owner| owner.controller)
    }

    /// The generation, or 0 for a kind that keeps none.
    pub fn generation(&self) -> i64 {
        self.common.generation
    }

    /// Whether the object has a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.common.deleting
    }

    /// How many bytes of JSON or protobuf the object was read from, less any `managedFields` that
    /// were cut. It depends on the encoding, so `==` ignores it.
    pub fn encoded_size(&self) -> usize {
        self.encoded_size as usize
    }
}

impl PartialEq for Header {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
            && (&self.key, self.uid()) == (&other.key, other.uid())
            && self.common == other.common
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("key", &self.key)
            .field("uid", &self.uid())
            .field("resource_version", &self.version)
            .field("labels", self.labels())
            .field("owners", &self.owners().collect::<Vec<_>>())
            .field("finalizers", &self.finalizers().collect::<Vec<_>>())
            .field("generation", &self.generation())
            .field("deleting", &self.is_deleting())
            .finish_non_exhaustive()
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

    /// The owner's API group, which is empty for the core group.
    pub fn group(self) -> &'a str {
        split_api_version(self.api_version).0
    }

    /// The owner's kind.
    pub fn kind(self) -> &'a str {
        self.kind
    }

    /// The owner's name. The owner is cluster-scoped, or in the namespace of the object that it
    /// owns.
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

/// The fields that are read from every object on the wire, even one that is then skipped. Absent
/// fields are empty.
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
    pub(crate) finalizers: Vec<Cow<'a, str>>,
    pub(crate) generation: i64,
    pub(crate) deleting: bool,
    /// The object's own `apiVersion` and `kind`, which only JSON can have.
    pub(crate) api_version: Option<&'a str>,
    pub(crate) kind: Option<&'a str>,
}

/// Adds a label, an owner or a finalizer, unless there are too many. The limit is more than fit in
/// the 1.5 MiB that etcd stores. Without it, each two bytes of hostile protobuf could take 48 bytes
/// of memory.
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
