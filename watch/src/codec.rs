//! How raw objects become the values that a cache keeps.

use std::fmt;

use serde::de::{self, DeserializeOwned, Visitor};

use crate::packed::Bases;
use crate::raw::Content;
use crate::{
    Encoding, Error, ErrorKind, Header, Object, Packed, RawObject, Resource, Undecodable, protobuf,
};

/// Turns raw objects into `Object<T>`s: a [`Cacheable`] type, then any transforms.
pub struct Codec<T> {
    convert: Box<Convert<T>>,
    names_its_fields: bool,
}

type Convert<T> = dyn FnMut(&Header, &Content<'_>) -> Result<T, Error> + Send + Sync;

/// A type that objects can be cached as: any that serde can deserialize, or that
/// type [`Packed`].
///
/// This trait is sealed.
pub trait Cacheable: sealed::Sealed + Send + Sync + 'static {}

impl<T: sealed::Sealed + Send + Sync + 'static> Cacheable for T {}

mod sealed {
    use super::{Codec, Error, Object, RawObject};

    pub trait Sealed: Sized {
        fn codec() -> Codec<Self>;

        fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error>;
    }
}

impl<T: DeserializeOwned> sealed::Sealed for T {
    fn codec() -> Codec<T> {
        Codec {
            convert: Box::new(|_, content| content.decode()),
            names_its_fields: is_struct::<T>(),
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<T>, Error> {
        let (header, content) = raw.open()?;
        Ok(Object::new(header, content.decode()?))
    }
}

impl<T: DeserializeOwned> sealed::Sealed for Packed<T> {
    fn codec() -> Codec<Self> {
        let bases = Bases::default();
        Codec {
            convert: Box::new(move |header, content| Packed::new(&bases, header, content)),
            names_its_fields: is_struct::<T>(),
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error> {
        let (header, content) = raw.open()?;
        let packed = Packed::new(&Bases::default(), &header, &content)?;
        Ok(Object::new(header, packed))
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
    pub fn transform<U>(mut self, transform: impl Fn(T) -> U + Send + Sync + 'static) -> Codec<U>
    where
        T: 'static,
    {
        Codec {
            convert: Box::new(move |header, content| {
                (self.convert)(header, content).map(&transform)
            }),
            names_its_fields: self.names_its_fields,
        }
    }

    /// The cheapest format that is expected to give the same values as JSON.
    ///
    /// That is protobuf for a struct and a built-in resource. If the server then sends a field
    /// that would be lost, decoding fails with [`ErrorKind::NeedsJson`].
    pub fn best_encoding(&self, resource: &Resource) -> Encoding {
        match self.names_its_fields && protobuf::knows(resource.api_version()) {
            true => Encoding::Protobuf,
            false => Encoding::Json,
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

/// Whether `T` asks serde for named fields, and not for whatever there is, as a map does.
fn is_struct<T: DeserializeOwned>() -> bool {
    struct Probe<'a>(&'a mut bool);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only a probe"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            _: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = true;
            self.deserialize_any(visitor)
        }

        fn deserialize_newtype_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            visitor.visit_newtype_struct(self)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
            option unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut asked = false;
    drop(T::deserialize(Probe(&mut asked)));
    asked
}
