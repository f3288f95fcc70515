//! Remembers what a controller last applied to each child, so that `Context::apply` can skip a
//! request that would change nothing.

use std::collections::HashMap;
use std::hash::RandomState;

use kinformer::watch::{Key, Resource, ResourceVersion};
use parking_lot::Mutex;

use crate::shared::Shared;

/// What a controller last applied to each child, by owner.
#[derive(Default)]
pub(crate) struct Applied {
    pub(crate) hasher: RandomState,
    owners: Mutex<HashMap<Key, Children>>,
}

#[derive(Default)]
struct Children {
    last: HashMap<(Resource, Key), Last>,
    /// When `last` grows to this size, the children that no longer exist are dropped from it.
    prune_at: usize,
}

/// One apply, with the uid and version that the server answered.
#[derive(Clone)]
pub(crate) struct Last {
    /// A hash of the body that was sent.
    pub(crate) body: u64,
    pub(crate) uid: String,
    pub(crate) version: ResourceVersion,
}

impl Applied {
    pub(crate) fn forget(&self, owner: &Key) {
        self.owners.lock().remove(owner);
    }

    pub(crate) fn take(&self, owner: &Key, child: &(Resource, Key)) -> Option<Last> {
        self.owners.lock().get_mut(owner)?.last.remove(child)
    }

    pub(crate) fn put(&self, owner: &Key, child: (Resource, Key), last: Last, shared: &Shared) {
        let mut owners = self.owners.lock();
        let children = owners.entry(owner.clone()).or_default();
        if children.last.len() >= children.prune_at.max(64) {
            (children.last)
                .retain(|(resource, key), _| shared.cached_header(resource, key).is_some());
            children.prune_at = 2 * children.last.len();
        }
        children.last.insert(child, last);
    }
}
