//! [`Recent`], which keeps the values that readers decoded last. A program that reads one object for
//! each line of a log then decodes it once.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::packer::Decoded;
use crate::lock::Mutex;

/// The most values that are kept, and the most wire bytes that they may be decoded from. The newest is
/// kept whatever its size. A decoded pod takes about eight times its wire bytes.
const MAX_VALUES: usize = 32;
const MAX_BYTES: usize = 128 << 10;

/// The values of one codec's objects, by the address of each object.
#[derive(Default)]
pub(super) struct Recent {
    /// The least recently used comes first.
    entries: Mutex<VecDeque<Entry>>,
    /// The union of the entries' [`mark`]s, so that dropping an object seldom takes the lock.
    marks: AtomicU64,
}

struct Entry {
    address: usize,
    bytes: usize,
    value: Decoded,
}

impl Recent {
    /// The value of the object at `address`, which has so many wire bytes.
    pub(super) fn get_or_insert(
        &self,
        address: usize,
        bytes: usize,
        decode: impl FnOnce() -> Decoded,
    ) -> Decoded {
        let found = self.edit(|entries| {
            let entry = take(entries, address)?;
            Some(entries.push_back_mut(entry).value.clone())
        });
        found.unwrap_or_else(|| {
            let value = decode();
            let entry = Entry {
                address,
                bytes,
                value: value.clone(),
            };
            // A user's destructor must not run under the lock, so values leave through the result.
            let _evicted: Vec<Entry> = self.edit(|entries| {
                let mut evicted = Vec::from_iter(take(entries, address));
                let mut total = bytes + entries.iter().map(|entry| entry.bytes).sum::<usize>();
                while (total > MAX_BYTES || entries.len() >= MAX_VALUES)
                    && let Some(oldest) = entries.pop_front()
                {
                    total -= oldest.bytes;
                    evicted.push(oldest);
                }
                entries.push_back(entry);
                evicted
            });
            value
        })
    }

    /// Drops the value of an object that is being freed, before another can get its address.
    pub(super) fn forget(&self, address: usize) {
        if self.marks.load(Relaxed) & mark(address) != 0 {
            let _evicted = self.edit(|entries| take(entries, address));
        }
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut VecDeque<Entry>) -> R) -> R {
        let mut entries = self.entries.lock();
        let result = edit(&mut entries);
        let marks = entries
            .iter()
            .fold(0, |all, entry| all | mark(entry.address));
        self.marks.store(marks, Relaxed);
        result
    }
}

fn take(entries: &mut VecDeque<Entry>, address: usize) -> Option<Entry> {
    let position = entries.iter().rposition(|entry| entry.address == address)?;
    entries.remove(position)
}

/// One of 64 bits, chosen by an address. No two objects are closer than 64 bytes.
fn mark(address: usize) -> u64 {
    1 << (address / 64 % 64)
}
