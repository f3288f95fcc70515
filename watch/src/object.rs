//! [`Object`], the form in which caches hold objects: a header and a value behind one shared
//! pointer.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

#[cfg(feature = "packed")]
use once_cell::race::OnceBox;
use serde::{Serialize, Serializer};

#[cfg(feature = "packed")]
use crate::packed::Compressed;
#[cfg(feature = "packed")]
use crate::packed::lazy::{Decoded, Lazy};
use crate::{Header, Key};

/// An immutable, shared `T` with the [`Header`] of the object that it was decoded from.
///
/// It derefs to `T`, so it has only two methods of its own. Cloning copies a pointer.
///
/// An object from a packed cache is a handle to compressed bytes. Its first
/// deref decodes them. The decoded value lives as long as that handle, and any clones made of it
/// after the deref. Reading the header never decodes anything.
pub struct Object<T>(Form<T>);

enum Form<T> {
    Whole(Arc<Inner<T>>),
    /// The compressed bytes, and a cell for the decoded value. Each handle has its own cell, so a
    /// reader's deref does not leave a decoded value in the cache's handle.
    #[cfg(feature = "packed")]
    Packed(Arc<Inner<Lazy<T>>>, OnceBox<Decoded>),
}

struct Inner<T> {
    header: Header,
    value: T,
}

impl<T> Object<T> {
    /// Pairs a value with a header.
    pub fn new(header: Header, value: T) -> Self {
        Self(Form::Whole(Arc::new(Inner { header, value })))
    }

    #[cfg(feature = "packed")]
    pub(crate) fn new_packed(header: Header, value: Lazy<T>, decoded: Decoded) -> Self {
        let cell = OnceBox::with_value(Box::new(decoded));
        Self(Form::Packed(Arc::new(Inner { header, value }), cell))
    }

    /// Whether both are the same allocation. A reflector reuses it for an unchanged object.
    pub fn ptr_eq(a: &Self, b: &Self) -> bool {
        std::ptr::eq(a.header(), b.header())
    }

    /// Identifies the allocation that [`ptr_eq`](Self::ptr_eq) compares, without keeping it alive.
    pub fn id(object: &Self) -> ObjectId
    where
        T: Send + Sync + 'static,
    {
        match &object.0 {
            Form::Whole(inner) => ObjectId(Arc::<Inner<T>>::downgrade(inner)),
            #[cfg(feature = "packed")]
            Form::Packed(inner, _) => ObjectId(Arc::<Inner<Lazy<T>>>::downgrade(inner)),
        }
    }

    /// Makes a clone that is cheap to keep for long. If the object is packed, the clone does not
    /// hold the decoded value, and decodes it again when it is dereferenced.
    pub fn undecoded(object: &Self) -> Self {
        Self(match &object.0 {
            Form::Whole(inner) => Form::Whole(Arc::clone(inner)),
            #[cfg(feature = "packed")]
            Form::Packed(inner, _) => Form::Packed(Arc::clone(inner), OnceBox::new()),
        })
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        self.header().key()
    }

    /// The uid, version, labels and owners.
    pub fn header(&self) -> &Header {
        match &self.0 {
            Form::Whole(inner) => &inner.header,
            #[cfg(feature = "packed")]
            Form::Packed(inner, _) => &inner.header,
        }
    }

    /// Whether it is packed, and its value is what a transform makes of the bytes.
    #[cfg(feature = "packed")]
    pub(crate) fn is_transformed(object: &Self) -> bool {
        matches!(&object.0, Form::Packed(inner, _) if inner.value.is_transformed())
    }

    #[cfg(feature = "packed")]
    pub(crate) fn compressed(object: &Self) -> Option<&Compressed> {
        match &object.0 {
            Form::Whole(_) => None,
            #[cfg(feature = "packed")]
            Form::Packed(inner, _) => Some(&inner.value.bytes),
        }
    }
}

/// A key under which to remember something about one state of an object, which all the clones of an
/// [`Object`] share. No other object gets an equal one while it exists.
#[derive(Clone, Debug)]
pub struct ObjectId(Weak<dyn Send + Sync>);

impl ObjectId {
    /// Whether any clone of the object is left.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for ObjectId {}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().addr().hash(state);
    }
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Form::Whole(inner) => Form::Whole(Arc::clone(inner)),
            #[cfg(feature = "packed")]
            Form::Packed(inner, cell) => Form::Packed(Arc::clone(inner), cell.clone()),
        })
    }
}

/// # Panics
/// If the object is packed, and `T` fails to deserialize from bytes that it accepted when they
/// arrived. A derived `Deserialize` never does that.
impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.0 {
            Form::Whole(inner) => &inner.value,
            #[cfg(feature = "packed")]
            Form::Packed(inner, cell) => {
                let Inner { header, value } = &**inner;
                value.cast(cell.get_or_init(|| Box::new(value.decode(header))))
            }
        }
    }
}

// The only visible interior mutability is a packed object's cell, and a panic leaves that either
// empty or completely filled.
impl<T: RefUnwindSafe> UnwindSafe for Object<T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for Object<T> {}

impl<T: PartialEq> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        self.header() == other.header() && **self == **other
    }
}

impl<T: Eq> Eq for Object<T> {}

/// Serializes the value alone.
impl<T: Serialize> Serialize for Object<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

/// Shows the identity alone, since the value may be a Secret. Format `*object` for the value.
impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("key", self.key())
            .field("uid", &self.header().uid())
            .field("resource_version", self.header().resource_version())
            .finish_non_exhaustive()
    }
}
