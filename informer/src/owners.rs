//! Owners and their children: [`Reference`] names an owner, and [`Informer::owned_by`] finds what it
//! controls.

use serde_json::{Value, json};

use crate::watch::{Header, Key, Undecodable};
use crate::{Event, Informer, Object};

/// One object, with its kind. An owner reference and an Event both need that, and a [`Header`] lacks it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ObjectReference")]
pub struct Reference {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) key: Key,
    pub(crate) uid: String,
}

impl Reference {
    /// Refers to an object of a kind, such as `"apps/v1"` and `"ReplicaSet"`.
    pub fn new(api_version: &str, kind: &str, object: &Header) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            key: object.key().clone(),
            uid: object.uid().into(),
        }
    }

    /// The entry of a child's `metadata.ownerReferences` that makes this object its controller.
    #[doc(alias("NewControllerRef", "SetControllerReference"))]
    pub fn controller_reference(&self) -> Value {
        json!({
            "apiVersion": self.api_version,
            "kind": self.kind,
            "name": self.key.name(),
            "uid": self.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }
}

/// The keys to reconcile for an event of a child: that of its controller, and of the one that it had
/// before an update, if they are of this namespaced kind.
#[doc(alias = "EnqueueRequestForOwner")]
pub fn controllers_of<T>(event: &Event<T>, group: &str, kind: &str) -> impl Iterator<Item = Key> {
    let before = match event {
        Event::Updated { old, .. } => Some(old),
        _ => None,
    };
    before
        .into_iter()
        .chain(event.object())
        .filter_map(move |child| {
            let owner = child.header().controller()?;
            let namespace = child.key().namespace()?;
            (owner.group() == group && owner.kind() == kind)
                .then(|| Key::new(namespace, owner.name()))
        })
}

impl<T: Send + Sync + 'static> Informer<T> {
    /// The cached objects whose controller is `owner`, terminating ones included, in order of key.
    ///
    /// It goes by uid, through an index that the first call builds. An object in another namespace
    /// than its owner's is left out, since Kubernetes ignores such a reference.
    ///
    /// It fails if a child does not fit `T`. Leaving that out would have the caller make another.
    pub fn owned_by(&self, owner: &Header) -> Result<Vec<Object<T>>, Undecodable> {
        let index = self.by_controller.get_or_init(|| {
            (self.store()).index(|child| Some(child.header().controller()?.uid().into()))
        });
        let namespace = owner.key().namespace();
        let is_beside = |child: &Key| namespace.is_none() || child.namespace() == namespace;
        let misfit = || {
            let mut all = self.store().undecodable_owned_by(owner.uid()).into_iter();
            all.find(|bad| is_beside(bad.header().key()))
                .map_or(Ok(()), Err)
        };
        // Before and after, since a child may be mended or broken between two reads.
        misfit()?;
        let mut children = index.get(owner.uid());
        misfit()?;
        children.retain(|child| is_beside(child.key()));
        children.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        Ok(children)
    }
}
