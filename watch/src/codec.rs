//! How raw objects become the values that a cache keeps.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::raw::Content;
use crate::{Error, ErrorKind, Header, Object, RawObject, Undecodable};

/// Turns raw objects into `Object<T>`s: a [`Cacheable`] type, then any transforms.
pub struct Codec<T> {
    convert: Box<Convert<T>>,
}

type Convert<T> = dyn FnMut(&Header, &Content<'_>) -> Result<T, Error> + Send + Sync;

/// A type that objects can be cached as: any type that serde can deserialize.
///
/// This trait is sealed.
pub trait Cacheable: sealed::Sealed + Send + Sync + 'static {}

impl<T: sealed::Sealed + Send + Sync + 'static> Cacheable for T {}

mod sealed {
    pub trait Sealed: Sized {
        fn codec() -> super::Codec<Self>;
    }
}

impl<T: DeserializeOwned> sealed::Sealed for T {
    fn codec() -> Codec<T> {
        Codec {
            convert: Box::new(|_, content| content.decode()),
        }
    }
}

impl<T: Cacheable> Default for Codec<T> {
    fn default() -> Self {
        T::codec()
    }
}

impl<T> Codec<T> {
    /// Applies `transform` to every value.
    ///
    /// It must be pure, since it is not called again for an object that has not changed.
    pub fn map<U>(mut self, transform: impl Fn(T) -> U + Send + Sync + 'static) -> Codec<U>
    where
        T: 'static,
    {
        Codec {
            convert: Box::new(move |header, content| {
                (self.convert)(header, content).map(&transform)
            }),
        }
    }

    /// Decodes one object.
    ///
    /// The inner error concerns this object alone, and the stream can go on. The outer error
    /// means that the stream cannot be trusted.
    pub fn decode(&mut self, raw: &RawObject<'_>) -> Result<Result<Object<T>, Undecodable>, Error> {
        let decoded = raw.open().and_then(|(header, content)| {
            let value = (self.convert)(&header, &content)?;
            Ok(Object::new(header, value))
        });
        match decoded {
            Ok(object) => Ok(Ok(object)),
            Err(error) if matches!(error.kind(), ErrorKind::Undecodable | ErrorKind::TooDeep) => {
                Ok(Err(Undecodable::new(raw.header_or_identity(), error)))
            }
            Err(error) => Err(error),
        }
    }
}

impl<T> fmt::Debug for Codec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codec<{}>", std::any::type_name::<T>())
    }
}
