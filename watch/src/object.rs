//! [`Object`], the form in which caches hold objects: a header and a value behind one shared
//! pointer.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use serde::{Serialize, Serializer};

#[cfg(feature = "packed")]
use crate::{
    Error, ErrorKind, Loan,
    packed::{self, Handle},
};
use crate::{Header, Key};

/// An immutable, shared `T` with the [`Header`] of the object that it was decoded from.
///
/// It derefs to `T`, so it has few methods of its own. Cloning copies a pointer.
///
/// An object from a packed cache is a handle to compressed bytes. Its first deref decodes them, unless
/// the cache still has the value from a recent read. The value then lives as long as that handle, and
/// any clones made of it afterwards. Reading the header never decodes anything.
///
/// So a handle that has not been read keeps nothing. To keep one that has, call
/// [`undecoded`](Self::undecoded). The object of an informer's event comes with the bytes that have
/// just arrived, so indexes, predicates and subscribers unpack nothing, and share one decoded
/// value. That lasts until the subscriber asks for its next event, unless it is far behind.
pub struct Object<T>(Form<T>);

enum Form<T> {
    Whole(Arc<Inner<T>>),
    #[cfg(feature = "packed")]
    Packed(Handle<T>),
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
    pub(crate) fn new_packed(handle: Handle<T>) -> Self {
        Self(Form::Packed(handle))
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
            Form::Packed(handle) => ObjectId(Arc::downgrade(&handle.stored) as _),
        }
    }

    /// Whether no other clone of the object exists.
    pub fn is_unique(object: &Self) -> bool {
        1 == match &object.0 {
            Form::Whole(inner) => Arc::strong_count(inner),
            #[cfg(feature = "packed")]
            Form::Packed(handle) => Arc::strong_count(&handle.stored),
        }
    }

    /// Makes a clone that is cheap to keep for long. If the object is packed, the clone does not
    /// hold its wire bytes or decoded value, and makes them again when it is read.
    pub fn undecoded(object: &Self) -> Self {
        Self(match &object.0 {
            Form::Whole(inner) => Form::Whole(Arc::clone(inner)),
            #[cfg(feature = "packed")]
            Form::Packed(handle) => Form::Packed(handle.undecoded()),
        })
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        self.header().key()
    }

    /// The key, uid, version, labels, owners, finalizers and generation.
    pub fn header(&self) -> &Header {
        match &self.0 {
            Form::Whole(inner) => &inner.header,
            #[cfg(feature = "packed")]
            Form::Packed(handle) => &handle.stored.header,
        }
    }

    /// Reads a packed object as a *view*: a small struct with the fields that you want, which may
    /// borrow strings from this handle. The fields that it lacks cost almost nothing.
    ///
    /// An event's object still has its wire bytes. Any other handle unpacks them at its first view, and
    /// keeps them until it is dropped.
    ///
    /// A view is checked against the kind [as a cached type is](crate::check_type). On a cache of
    /// metadata only, any field but `apiVersion`, `kind` and `metadata` is an error too. An
    /// optional field whose name the kind lacks altogether is `None`, since a newer server may have
    /// it. A [`FieldPath`](crate::FieldPath) is stricter.
    ///
    /// ```
    /// use kinformer_watch::{Object, Packed};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Placement<'a> {
    ///     #[serde(borrow)]
    ///     spec: Spec<'a>,
    /// }
    /// #[derive(serde::Deserialize)]
    /// #[serde(rename_all = "camelCase")]
    /// struct Spec<'a> {
    ///     node_name: Option<&'a str>,
    /// }
    ///
    /// let pod = Object::<Packed<()>>::from_json(br#"{"apiVersion": "v1", "kind": "Pod",
    ///     "metadata": {"name": "web"}, "spec": {"nodeName": "node-1"}}"#)?;
    /// assert_eq!(pod.view::<Placement>()?.spec.node_name, Some("node-1"));
    /// # Ok::<(), kinformer_watch::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidType`](ErrorKind::InvalidType) if the object is transformed or not packed, or if `V`
    /// [cannot be right](crate::Codec::check) for its kind, as that `Spec` without `rename_all` cannot.
    /// [`Undecodable`](ErrorKind::Undecodable) if this object does not fit `V`.
    #[cfg(feature = "packed")]
    pub fn view<'a, V: serde::Deserialize<'a>>(&'a self) -> Result<V, Error> {
        Self::readable(self, ErrorKind::InvalidType)?.view()
    }

    /// Moves a packed object's wire bytes and decoded value out of this handle, and into a loan.
    ///
    /// If the handle is read while the loan lasts, it takes them back for good. Otherwise they go with
    /// the loan. So a reader can be handed an object that is cheap to read at once, and cheap to keep.
    #[cfg(feature = "packed")]
    pub fn lend(object: &mut Self) -> Option<Loan> {
        match &mut object.0 {
            Form::Whole(_) => None,
            Form::Packed(handle) => handle.lend(),
        }
    }

    /// The handle that has the wire bytes, or an error of this kind. A transformed object is an
    /// error too, since its bytes have whatever the transform was meant to remove.
    #[cfg(feature = "packed")]
    pub(crate) fn readable(object: &Self, kind: ErrorKind) -> Result<&Handle<T>, Error> {
        match &object.0 {
            Form::Packed(handle) if !handle.is_transformed() => Ok(handle),
            _ => Err(packed::no_wire_bytes(kind)),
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
            Form::Packed(handle) => Form::Packed(handle.clone()),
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
            Form::Packed(handle) => handle.value(),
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
