//! [`Packer`], which makes one codec's packed objects, and [`Stored`], which is all that a cache keeps
//! of each.

use std::any::Any;
use std::sync::Arc;

use super::base::{Bases, Compressed};
use super::handle::Handle;
use super::recent::Recent;
use super::{Packed, compress};
use crate::codec::Convert;
use crate::model::content::Content;
use crate::{Error, Header};

/// A decoded `T` with its type erased. A cell that held `T` itself would make `Object<T>` invariant
/// in `T`, and users' code may rely on its being covariant.
pub(super) type Decoded = Arc<dyn Any + Send + Sync>;

/// Makes the objects of one codec, all of which share it.
pub(crate) struct Packer<T> {
    bases: Bases,
    pub(super) value: Value,
    pub(super) cast: fn(&Decoded) -> &T,
    /// Whether the value may lack what the bytes have.
    pub(crate) is_transformed: bool,
    pub(super) recent: Recent,
}

/// What a dereference gives.
pub(super) enum Value {
    /// A value that is decoded from the bytes. This is first tried as each object arrives, which proves
    /// that a dereference will succeed.
    Checked(Box<Convert<Decoded>>),
    /// A [`Packed`], which leaves decoding to its reader.
    Unchecked(fn(Compressed) -> Decoded),
}

pub(crate) struct Stored<T> {
    pub(crate) header: Header,
    pub(super) compressed: Compressed,
    pub(super) packer: Arc<Packer<T>>,
}

impl<T: Send + Sync + 'static> Packer<T> {
    pub(crate) fn checked(convert: Arc<Convert<T>>, is_transformed: bool) -> Self {
        let decode = move |header: &Header, content: &Content<'_>| -> Result<Decoded, Error> {
            Ok(Arc::new(convert(header, content)?))
        };
        Self::new(Value::Checked(Box::new(decode)), is_transformed)
    }

    fn new(value: Value, is_transformed: bool) -> Self {
        Self {
            bases: Bases::default(),
            value,
            is_transformed,
            recent: Recent::default(),
            cast: |decoded| decoded.downcast_ref().expect("this packer made it"),
        }
    }
}

impl<T: 'static> Packer<Packed<T>> {
    pub(crate) fn unchecked() -> Self {
        Self::new(
            Value::Unchecked(|compressed| Arc::new(Packed::<T>::of(compressed))),
            false,
        )
    }
}

impl<T> Packer<T> {
    /// Compresses an object. The handle holds its wire bytes, and its value if that was decoded.
    pub(crate) fn pack(
        self: &Arc<Self>,
        header: Header,
        content: &Content<'_>,
    ) -> Result<Handle<T>, Error> {
        let decoded = match &self.value {
            Value::Checked(decode) => Some(decode(&header, content)?),
            Value::Unchecked(_) => None,
        };
        let stored = Stored {
            compressed: compress(&self.bases, &header, content)?,
            header,
            packer: Arc::clone(self),
        };
        Ok(Handle::arriving(stored, content.bytes, decoded))
    }
}

impl<T> Stored<T> {
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<T> Drop for Stored<T> {
    fn drop(&mut self) {
        self.packer.recent.forget(self.address());
    }
}
