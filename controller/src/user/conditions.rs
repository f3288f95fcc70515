//! Remembers the `status.conditions` that a controller last read or wrote, so that
//! `Context::set_condition` can be called several times in one reconcile without a conflict.

use std::collections::HashMap;

use kinformer::watch::{Header, Key, ResourceVersion};
use parking_lot::Mutex;
use serde_json::Value;

/// The conditions that a controller last read from the server or wrote, by owner and then by uid.
/// After a reconcile's first write, they are newer than the object that it was given.
#[derive(Default)]
pub(crate) struct Conditions(Mutex<HashMap<Key, Vec<Snapshot>>>);

/// One object's conditions, at one version.
#[derive(Clone)]
pub(crate) struct Snapshot {
    uid: String,
    pub(crate) version: ResourceVersion,
    pub(crate) list: Vec<Value>,
}

impl Snapshot {
    pub(crate) fn new(header: &Header, list: Option<Vec<Value>>) -> Self {
        Self {
            uid: header.uid().into(),
            version: header.resource_version().clone(),
            list: list.unwrap_or_default(),
        }
    }
}

impl Conditions {
    /// How many objects are remembered for one owner, which seldom sets conditions on any but
    /// itself.
    const PER_OWNER: usize = 16;

    pub(crate) fn forget(&self, owner: &Key) {
        self.0.lock().remove(owner);
    }

    /// What is known of the object, unless `header` is newer.
    pub(crate) fn recall(&self, owner: &Key, header: &Header) -> Option<Snapshot> {
        let owners = self.0.lock();
        let state = (owners.get(owner)?.iter()).find(|state| state.uid == header.uid())?;
        let order = state.version.compare(header.resource_version())?;
        order.is_ge().then(|| state.clone())
    }

    pub(crate) fn remember(&self, owner: &Key, state: &Snapshot) {
        let mut owners = self.0.lock();
        let states = owners.entry(owner.clone()).or_default();
        states.retain(|other| other.uid != state.uid);
        states.truncate(Self::PER_OWNER - 1);
        states.insert(0, state.clone());
    }
}
