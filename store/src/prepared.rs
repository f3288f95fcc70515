//! The index values of objects that have yet to reach the store.
//!
//! A list reaches the store only when it is complete. Keeping its packed objects readable until then
//! would take as much memory as an unpacked cache, and the indexes would otherwise have to unpack or
//! decode each a second time.

use foldhash::HashMap;
use kinformer_watch::{Object, ObjectId};
use smallvec::SmallVec;

pub(crate) type Values<K> = SmallVec<[K; 1]>;

pub(crate) struct Prepared<K> {
    values: HashMap<ObjectId, Values<K>>,
    /// Grows with each use. A sweep runs when it reaches the number of entries, so that the average
    /// cost of a use is constant.
    credit: usize,
}

impl<K> Prepared<K> {
    pub(crate) fn new() -> Self {
        Self {
            values: HashMap::default(),
            credit: 0,
        }
    }

    pub(crate) fn put(&mut self, object: &Object<impl Send + Sync + 'static>, values: Values<K>) {
        self.values.insert(Object::id(object), values);
        // More than the one entry that it added, or a table that only grows would never be swept.
        self.sweep(2);
    }

    pub(crate) fn take(
        &mut self,
        object: &Object<impl Send + Sync + 'static>,
    ) -> Option<Values<K>> {
        if self.values.is_empty() {
            return None;
        }
        let values = self.values.remove(&Object::id(object));
        self.sweep(1);
        values
    }

    /// Drops the values of objects that will never come, such as those of a list that failed.
    fn sweep(&mut self, credit: usize) {
        self.credit += credit;
        if self.credit >= self.values.len() {
            self.credit = 0;
            self.values.retain(|object, _| object.is_alive());
            self.values.shrink_to(2 * self.values.len() + 16);
        }
    }
}
