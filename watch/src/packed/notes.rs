//! *Notes*: the index values of a packed object, computed when it arrives and kept on the object
//! until a store files it.
//!
//! A list reaches the store only when it is complete. Keeping its decoded values until then would
//! take as much memory as an unpacked cache, and decoding them again for the indexes would double
//! the time spent decoding.

use std::any::Any;
use std::fmt;

use parking_lot::Mutex;

/// Not part of the API. For kinformer-store: values of any type, each stored under the id of the
/// index that computed it.
#[derive(Default)]
pub struct Notes(Mutex<Option<Box<Note>>>);

struct Note {
    index: u64,
    value: Box<dyn Any + Send>,
    next: Option<Box<Note>>,
}

impl Notes {
    /// Stores a value for an index.
    pub fn put(&self, index: u64, value: impl Any + Send) {
        let (value, first) = (Box::new(value), &mut *self.0.lock());
        let next = first.take();
        *first = Some(Box::new(Note { index, value, next }));
    }

    /// Removes and returns the value of an index, if there is one.
    pub fn take<V: Any>(&self, index: u64) -> Option<V> {
        let mut link = &mut *self.0.lock();
        while link.as_ref()?.index != index {
            link = &mut link.as_mut()?.next;
        }
        let note = link.take()?;
        *link = note.next;
        Some(*note.value.downcast().ok()?)
    }
}

impl fmt::Debug for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notes").finish_non_exhaustive()
    }
}
