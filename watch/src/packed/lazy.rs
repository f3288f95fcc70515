//! The inside of an `Object<T>` from a packed codec: compressed bytes, and the function that
//! decodes them when the object is dereferenced.

use std::any::Any;
use std::sync::Arc;

use super::{Bases, Compressed};
use crate::codec::Convert;
use crate::model::content::Content;
use crate::{Error, Header};

/// A decoded `T` with its type erased. A cell that held `T` itself would make `Object<T>` invariant
/// in `T`, and users' code may rely on its being covariant.
pub(crate) type Decoded = Arc<dyn Any + Send + Sync>;

pub(crate) struct Lazy<T> {
    pub(crate) bytes: Compressed,
    reader: Arc<Reader<T>>,
}

/// The decoding functions, which all the objects of one codec share.
struct Reader<T> {
    decode: Box<Convert<Decoded>>,
    cast: fn(&Decoded) -> &T,
    is_transformed: bool,
}

/// Packs the objects of one codec.
pub(crate) struct Packer<T> {
    bases: Bases,
    reader: Arc<Reader<T>>,
}

impl<T> Lazy<T> {
    pub(crate) fn decode(&self, header: &Header) -> Decoded {
        (self.reader.decode)(header, &self.bytes.unpack()).unwrap_or_else(|error| {
            let key = header.key();
            panic!("the type of {key} refuses bytes that it accepted when they arrived: {error}")
        })
    }

    /// Whether the value may lack what the bytes have.
    pub(crate) fn is_transformed(&self) -> bool {
        self.reader.is_transformed
    }

    pub(crate) fn cast<'a>(&self, decoded: &'a Decoded) -> &'a T {
        (self.reader.cast)(decoded)
    }
}

impl<T> Packer<T> {
    pub(crate) fn new(convert: Arc<Convert<T>>, is_transformed: bool) -> Self
    where
        T: Send + Sync + 'static,
    {
        Self {
            bases: Bases::default(),
            reader: Arc::new(Reader {
                decode: Box::new(move |header, content| Ok(Arc::new(convert(header, content)?))),
                cast: |decoded| decoded.downcast_ref().expect("`decode` made it"),
                is_transformed,
            }),
        }
    }

    /// Compresses an object, and also returns its decoded value. Decoding it once here proves that
    /// later reads will succeed.
    pub(crate) fn pack(
        &self,
        header: &Header,
        content: &Content<'_>,
    ) -> Result<(Lazy<T>, Decoded), Error> {
        let decoded = (self.reader.decode)(header, content)?;
        let lazy = Lazy {
            bytes: Compressed::new(&self.bases, header, content)?,
            reader: Arc::clone(&self.reader),
        };
        Ok((lazy, decoded))
    }
}
