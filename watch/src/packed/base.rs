//! Chooses the *base* that each object is compressed against, and frees a base when no object needs
//! it any more.
//!
//! The objects of one owner are a *family*, and the first of them becomes the family's base. That
//! base is itself compressed against a *root* base, which also serves the objects that have no
//! owner. So an owner's only object costs no more than its compressed size, and no read has to
//! unpack more than two bases.
//!
//! A base can outlive the object that it was made from. So that a small object never keeps a huge
//! base alive, or has to unpack one, sizes are grouped by powers of two, and each group has its own
//! bases. A base is thus at most twice the size of any object that uses it. No Secret becomes a base,
//! so a key that has been rotated leaves memory with the last object that had it.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::fast::{FixedState, RandomState};
use lz4_flex::block;

use super::diff::{self, Index};
use super::format::Format;
use crate::lock::Mutex;
use crate::model::content::Content;
use crate::{Error, Header};

/// A base that this many objects use is also cached uncompressed, until only half as many are left.
const POPULAR: usize = 16;
/// A compressed object counts as *poor* if it is larger than its full size divided by this.
const POOR_FRACTION: usize = 8;
/// The lowest and highest *patience*. A base is replaced once its poor results add up to its
/// patience times an object's size. If a base hardly helped any object, its successor gets twice
/// the patience, so that objects which are all unlike do not keep making new bases.
const PATIENCE: (usize, usize) = (8, 512);

/// A family's base is *outgrown* by a compressed object that is larger than the base's memory times
/// the number of its users, divided by this. That limits what a history of changes can cost over a
/// fresh list.
const WASTE_FRACTION: usize = 4;

/// If a diff is larger than its object's size divided by this, LZ4 is used instead, because LZ4
/// also finds repetition within the object itself.
const UNLIKE_FRACTION: usize = 4;

// The first compressed byte says which method was used.
const DIFF: u8 = 0;
const LZ4: u8 = 1;
const PLAIN: u8 = 2;

/// The bases that one codec currently compresses new objects against.
#[derive(Default)]
pub(crate) struct Bases(Arc<Mutex<Registry>>);

/// The key is a hash of the owner's uid, the size group and the format. A collision only makes
/// compression worse.
type Registry = HashMap<u64, Weak<Base>, RandomState>;

/// See [`Bases::pack`].
type Check<'a> = dyn Fn(&[u8]) -> Result<(), Error> + 'a;

/// An object, stored as its compressed difference from a base.
#[derive(Clone)]
pub(super) struct Compressed {
    base: Arc<Base>,
    /// Empty if the object is the base itself.
    bytes: Box<[u8]>,
}

struct Base {
    source: Kept,
    /// A hash of the key of the object that it was made from.
    origin: u64,
    unpacked: Mutex<Option<Arc<Unpacked>>>,
    /// The total size of the objects that compressed well against this base, and of the poor
    /// results.
    served_bytes: AtomicUsize,
    poor_bytes: AtomicUsize,
    patience: usize,
    key: u64,
    registry: Weak<Mutex<Registry>>,
}

/// A base's own bytes: a root is compressed alone, and a family's base against a root.
enum Kept {
    Root(Box<[u8]>, Box<Format>),
    Family(Compressed),
}

struct Unpacked {
    bytes: Vec<u8>,
    index: OnceLock<Index>,
}

impl Bases {
    /// Compresses an object.
    ///
    /// `check` may reject the object first. It is given the bytes of an object of the same format
    /// that has passed, or an empty slice.
    pub(super) fn pack(
        &self,
        header: &Header,
        content: &Content<'_>,
        check: &Check<'_>,
    ) -> Result<Compressed, Error> {
        if (content.api_version, content.kind) == ("v1", "Secret") {
            check(&[])?;
            let nothing = Content {
                bytes: &[],
                ..*content
            };
            let mut compressed = self.pack_in(None, header, &nothing, &|_| Ok(()))?;
            compressed.bytes = [&[PLAIN], content.bytes].concat().into();
            return Ok(compressed);
        }
        let owner = header.controller().or_else(|| header.owners().next());
        self.pack_in(owner.map(|owner| owner.uid()), header, content, check)
    }

    /// `family` is the uid of the object's owner.
    fn pack_in(
        &self,
        family: Option<&str>,
        header: &Header,
        content: &Content<'_>,
        check: &Check<'_>,
    ) -> Result<Compressed, Error> {
        let object = content.bytes;
        let (key, current) = self.find(family, content);
        let origin = || FixedState::default().hash_one(header.key());
        if let Some(base) = current.as_ref().filter(|base| !base.is_worn_out(object)) {
            let bytes = Base::compress_against(base, object, check)?;
            // Siblings differ a little, and share a base all the same. But the base's own object may
            // be its only user, and then any difference is waste.
            let is_waste = Base::is_outgrown(base, &bytes)
                && (is_poor(&bytes, object) || base.origin == origin());
            if !is_waste {
                let base = Arc::clone(base);
                return Ok(Compressed { base, bytes });
            }
        }
        let source = match family {
            Some(_) => Kept::Family(self.pack_in(None, header, content, check)?),
            None => {
                check(&[])?;
                Kept::Root(
                    compress(object, &Unpacked::new(Vec::new())),
                    Box::new(Format::of(content)),
                )
            }
        };
        let base = Arc::new(Base {
            source,
            origin: origin(),
            unpacked: Mutex::new(None),
            served_bytes: AtomicUsize::new(0),
            poor_bytes: AtomicUsize::new(0),
            patience: current.map_or(PATIENCE.0, |retired| retired.patience_of_successor()),
            key,
            registry: Arc::downgrade(&self.0),
        });
        self.0.lock().insert(key, Arc::downgrade(&base));
        Ok(Compressed {
            base,
            bytes: Box::default(),
        })
    }

    fn find(&self, family: Option<&str>, content: &Content<'_>) -> (u64, Option<Arc<Base>>) {
        let registry = self.0.lock();
        let (size, format) = (content.bytes.len().checked_ilog2(), Format::id_of(content));
        let key = registry.hasher().hash_one((family, size, format));
        let current = registry.get(&key).and_then(Weak::upgrade);
        // Unlock first: the filter below may drop the last reference to a base, which takes this
        // lock.
        drop(registry);
        (key, current.filter(|base| base.format().id() == format))
    }
}

impl Compressed {
    pub(super) fn format(&self) -> &Format {
        self.base.format()
    }

    pub(super) fn unpack(&self) -> Vec<u8> {
        if let [PLAIN, bytes @ ..] = &*self.bytes {
            return bytes.to_vec();
        }
        let base = Base::unpack(&self.base);
        match self.bytes.is_empty() {
            true => Arc::try_unwrap(base).map_or_else(|kept| kept.bytes.clone(), |own| own.bytes),
            false => decompress(&self.bytes, &base.bytes),
        }
    }
}

impl Drop for Compressed {
    fn drop(&mut self) {
        if Arc::strong_count(&self.base) <= POPULAR / 2 {
            *self.base.unpacked.lock() = None;
        }
    }
}

impl Base {
    fn format(&self) -> &Format {
        match &self.source {
            Kept::Root(_, format) => format,
            Kept::Family(compressed) => compressed.format(),
        }
    }

    fn compress_against(
        base: &Arc<Self>,
        object: &[u8],
        check: &Check<'_>,
    ) -> Result<Box<[u8]>, Error> {
        let unpacked = Self::unpack(base);
        check(&unpacked.bytes)?;
        let bytes = compress(object, &unpacked);
        match is_poor(&bytes, object) {
            true => base.poor_bytes.fetch_add(bytes.len(), Relaxed),
            false => base.served_bytes.fetch_add(object.len(), Relaxed),
        };
        Ok(bytes)
    }

    /// Whether a compressed object has outgrown a family's base. See [`WASTE_FRACTION`].
    fn is_outgrown(base: &Arc<Self>, compressed: &[u8]) -> bool {
        let Kept::Family(own) = &base.source else {
            return false;
        };
        // The caller's reference is no user.
        let users = Arc::strong_count(base) - 1;
        WASTE_FRACTION * compressed.len() > users * (own.bytes.len() + size_of::<Self>())
    }

    fn is_worn_out(&self, object: &[u8]) -> bool {
        self.poor_bytes.load(Relaxed) / self.patience >= object.len()
    }

    fn patience_of_successor(&self) -> usize {
        match self.served_bytes.load(Relaxed) < self.poor_bytes.load(Relaxed) / POOR_FRACTION {
            true => (2 * self.patience).min(PATIENCE.1),
            false => PATIENCE.0,
        }
    }

    fn unpack(base: &Arc<Self>) -> Arc<Unpacked> {
        if let Some(kept) = &*base.unpacked.lock() {
            return Arc::clone(kept);
        }
        let unpacked = Arc::new(Unpacked::new(match &base.source {
            Kept::Root(bytes, _) => decompress(bytes, &[]),
            Kept::Family(compressed) => compressed.unpack(),
        }));
        if Arc::strong_count(base) >= POPULAR {
            *base.unpacked.lock() = Some(Arc::clone(&unpacked));
        }
        unpacked
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else {
            return;
        };
        let mut registry = registry.lock();
        // The entry may already belong to the base that replaced this one, and must then stay.
        if (registry.get(&self.key)).is_some_and(|base| base.strong_count() == 0) {
            registry.remove(&self.key);
            if registry.len() < registry.capacity() / 8 {
                registry.shrink_to_fit();
            }
        }
    }
}

impl Unpacked {
    fn new(bytes: Vec<u8>) -> Self {
        let index = OnceLock::new();
        Self { bytes, index }
    }
}

fn is_poor(compressed: &[u8], object: &[u8]) -> bool {
    compressed.len() > object.len() / POOR_FRACTION
}

fn compress(object: &[u8], base: &Unpacked) -> Box<[u8]> {
    let index = base.index.get_or_init(|| Index::of(&base.bytes));
    let limit = object.len() / UNLIKE_FRACTION;
    let mut bytes = Vec::with_capacity(limit + 1);
    bytes.push(DIFF);
    if diff::encode(object, &base.bytes, index, limit, &mut bytes).is_none() {
        bytes = vec![LZ4];
        bytes.extend(block::compress_prepend_size_with_dict(object, &base.bytes));
    }
    // Copy to an exact allocation. Shrinking the buffer in place would fragment the heap, with a
    // gap after every object.
    bytes[..].into()
}

fn decompress(bytes: &[u8], base: &[u8]) -> Vec<u8> {
    let object = match bytes {
        [DIFF, rest @ ..] => diff::decode(rest, base),
        _ => block::decompress_size_prepended_with_dict(&bytes[1..], base).ok(),
    };
    object.expect("these bytes were compressed here, against this base")
}
