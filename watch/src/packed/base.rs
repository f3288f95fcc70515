//! Chooses what each object is compressed against, and frees it when nothing needs it.
//!
//! The first object of each owner becomes that family's base. A base is itself compressed
//! against the root, which also serves objects that have no owner. So an only child costs no
//! more than its compressed size, and no read goes more than two bases deep.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::fast::RandomState;
use lz4_flex::block;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::diff::{self, Index};
use crate::Encoding;
use crate::raw::Content;

/// A base with this many dependants is worth keeping unpacked as well.
const POPULAR: usize = 16;
/// A delta is poor if it is more than this fraction of its object.
const POOR_FRACTION: usize = 8;
/// A base is retired once its poor deltas add up to this many times an object's size, which
/// keeps the cost of new bases small even if they do no better.
const WORN_OUT: usize = 8;

/// If a diff is more than this fraction of its object, LZ4 takes over: it also finds what the
/// object repeats of itself.
const UNLIKE_FRACTION: usize = 4;

// The first of the compressed bytes.
const DIFF: u8 = 0;
const LZ4: u8 = 1;

/// The current base of each family, by owner's uid, and the root under `None`.
#[derive(Default)]
pub(crate) struct Bases(Arc<Registry>);

type Registry = Mutex<HashMap<Option<Arc<str>>, Weak<Base>, RandomState>>;

/// An object as its difference from a base.
pub(super) struct Delta {
    base: Arc<Base>,
    /// Empty if the object is the base itself.
    bytes: Box<[u8]>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Format {
    pub(super) encoding: Encoding,
    pub(super) api_version: SmolStr,
    pub(super) kind: SmolStr,
}

struct Base {
    format: Format,
    source: Source,
    unpacked: OnceLock<Box<[u8]>>,
    /// Kept only along with `unpacked`.
    index: OnceLock<Index>,
    poor_bytes: AtomicUsize,
    family: Option<Arc<str>>,
    registry: Weak<Registry>,
}

enum Source {
    Root(Box<[u8]>),
    Family(Delta),
}

impl Bases {
    pub(super) fn pack(&self, family: Option<&str>, content: &Content<'_>) -> Delta {
        let object = &*content.bytes;
        let family = family.map(Arc::<str>::from);
        let format = Format {
            encoding: content.encoding,
            api_version: content.api_version.into(),
            kind: content.kind.into(),
        };
        // The lock is let go before any base can be dropped, since dropping one takes it.
        let current = self.0.lock().get(&family).and_then(Weak::upgrade);
        if let Some(base) = current
            && base.format == format
            && base.poor_bytes.load(Ordering::Relaxed) / WORN_OUT < object.len()
        {
            let bytes = match Base::unpack(&base) {
                Cow::Borrowed(kept) => {
                    compress(object, kept, base.index.get_or_init(|| Index::of(kept)))
                }
                Cow::Owned(fresh) => compress(object, &fresh, &Index::of(&fresh)),
            };
            if bytes.len() > object.len() / POOR_FRACTION {
                base.poor_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
            }
            return Delta { base, bytes };
        }

        let base = Arc::new(Base {
            format,
            source: match family {
                Some(_) => Source::Family(self.pack(None, content)),
                None => Source::Root(compress(object, &[], &Index::of(&[]))),
            },
            unpacked: OnceLock::new(),
            index: OnceLock::new(),
            poor_bytes: AtomicUsize::new(0),
            family: family.clone(),
            registry: Arc::downgrade(&self.0),
        });
        self.0.lock().insert(family, Arc::downgrade(&base));
        Delta {
            base,
            bytes: Box::default(),
        }
    }
}

impl Delta {
    pub(super) fn format(&self) -> &Format {
        &self.base.format
    }

    pub(super) fn unpack(&self) -> Vec<u8> {
        let base = Base::unpack(&self.base);
        match self.bytes.is_empty() {
            true => base.into_owned(),
            false => decompress(&self.bytes, &base),
        }
    }
}

impl Base {
    fn unpack(base: &Arc<Self>) -> Cow<'_, [u8]> {
        let unpack = || match &base.source {
            Source::Root(bytes) => decompress(bytes, &[]),
            Source::Family(delta) => delta.unpack(),
        };
        if base.unpacked.get().is_some() || Arc::strong_count(base) >= POPULAR {
            Cow::Borrowed(base.unpacked.get_or_init(|| unpack().into()))
        } else {
            Cow::Owned(unpack())
        }
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else {
            return;
        };
        let mut registry = registry.lock();
        // A successor may have taken this one's place.
        if (registry.get(&self.family)).is_some_and(|base| base.strong_count() == 0) {
            registry.remove(&self.family);
            if registry.len() < registry.capacity() / 8 {
                registry.shrink_to_fit();
            }
        }
    }
}

fn compress(object: &[u8], base: &[u8], index: &Index) -> Box<[u8]> {
    let limit = object.len() / UNLIKE_FRACTION;
    let mut bytes = Vec::with_capacity(limit + 1);
    bytes.push(DIFF);
    if diff::encode(object, base, index, limit, &mut bytes).is_none() {
        bytes = vec![LZ4];
        bytes.extend(block::compress_prepend_size_with_dict(object, base));
    }
    // Shrinking the oversized buffer in place would leave a hole behind every object.
    bytes[..].into()
}

fn decompress(bytes: &[u8], base: &[u8]) -> Vec<u8> {
    let object = match bytes {
        [DIFF, rest @ ..] => diff::decode(rest, base),
        _ => block::decompress_size_prepended_with_dict(&bytes[1..], base).ok(),
    };
    object.expect("these bytes were compressed here, against this base")
}
