//! [`Arrival`], an object whose wire bytes may still be at hand.

use std::fmt;

use crate::Object;
use crate::model::content::Content;

/// An object as [`Codec::decode_and`](crate::Codec::decode_and) shows it, with the bytes that it was
/// decoded from. A field path reads those, and so need not unpack the object.
///
/// Any `&Object<T>` converts to one without bytes.
pub struct Arrival<'a, T> {
    pub(crate) object: &'a Object<T>,
    #[cfg_attr(
        not(feature = "packed"),
        expect(dead_code, reason = "only paths read it")
    )]
    pub(crate) content: Option<&'a Content<'a>>,
}

impl<'a, T> Arrival<'a, T> {
    /// The object.
    pub fn object(self) -> &'a Object<T> {
        self.object
    }
}

impl<'a, T> From<&'a Object<T>> for Arrival<'a, T> {
    fn from(object: &'a Object<T>) -> Self {
        let content = None;
        Self { object, content }
    }
}

impl<T> Clone for Arrival<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Arrival<'_, T> {}

/// Leaves out the bytes, which may be a Secret's.
impl<T> fmt::Debug for Arrival<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Arrival").field(self.object).finish()
    }
}
