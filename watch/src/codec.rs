//! [`Codec`], which turns the raw objects that the decoder finds into the `Object`s that a cache
//! keeps: it decodes them, applies transforms, and packs them if asked to.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::fit::TargetType;
use crate::model::content::Content;
#[cfg(feature = "packed")]
use crate::packed::{Bases, Packed, Packer};
use crate::{Error, ErrorKind, Finding, Header, Object, RawObject, Resource, Undecodable, stream};

/// Turns raw objects into `Object<T>`s. It decodes each as a [`Cacheable`] type, and then applies
/// any transforms. The packed objects of its clones are compressed against each other.
pub struct Codec<T> {
    convert: Arc<Convert<T>>,
    target: TargetType,
    #[cfg(feature = "packed")]
    is_transformed: bool,
    #[cfg(feature = "packed")]
    packer: Option<Arc<Packer<T>>>,
}

/// Decodes an object, and applies any transforms.
pub(crate) type Convert<T> = dyn Fn(&Header, &Content<'_>) -> Result<T, Error> + Send + Sync;

/// A type that objects can be cached as: any type that serde can deserialize, or a `Packed` of
/// such a type.
///
/// This trait is sealed.
///
/// The server leaves out an empty field or writes it as `null`, so make such a field an `Option` or
/// `#[serde(default)]`. In a built-in kind, either takes both forms. In a custom resource, `null`
/// also fits a list or a map, except inside a `flatten`ed field or an enum with `tag` or
/// `untagged`, which serde reads by itself. Anywhere else it needs an `Option`.
///
/// [`check_type`](crate::check_type) says which types are refused.
pub trait Cacheable: sealed::Sealed + Send + Sync + 'static {}

impl<T: sealed::Sealed + Send + Sync + 'static> Cacheable for T {}

mod sealed {
    use super::{Codec, Error, Object, RawObject};

    pub trait Sealed: Sized {
        fn codec() -> Codec<Self>;

        fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error>;
    }
}

impl<T: DeserializeOwned + 'static> sealed::Sealed for T {
    fn codec() -> Codec<T> {
        Codec {
            convert: Arc::new(|_, content| content.decode()),
            target: TargetType::of::<T>(),
            #[cfg(feature = "packed")]
            is_transformed: false,
            #[cfg(feature = "packed")]
            packer: None,
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<T>, Error> {
        raw.open(|header, content| Ok(Object::new(header, content.decode()?)))
    }
}

#[cfg(feature = "packed")]
impl<T: DeserializeOwned + 'static> sealed::Sealed for Packed<T> {
    fn codec() -> Codec<Self> {
        // These serve only if a transform is added, which takes the `Packed` by value.
        let bases = Bases::default();
        Codec {
            convert: Arc::new(move |header, content| Packed::new(&bases, header, content)),
            target: TargetType::of_packed::<T>(),
            is_transformed: false,
            packer: Some(Arc::new(Packer::unchecked())),
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error> {
        let packer = Arc::new(Packer::unchecked());
        raw.open(|header, content| {
            Ok(Object::new_packed(
                packer.pack(header, content)?.undecoded(),
            ))
        })
    }
}

impl RawObject<'_> {
    /// Decodes the object. A list item gets the `kind` and `apiVersion` that the server left out.
    pub fn decode<T: Cacheable>(&self) -> Result<Object<T>, Error> {
        T::decode_alone(self)
    }
}

impl<T> Object<T> {
    /// Decodes one JSON object, which must have a `metadata.name`.
    ///
    /// ```
    /// # use kinformer_watch::Object;
    /// let json = br#"{"metadata": {"name": "node-1"}, "spec": {"unschedulable": true}}"#;
    /// let node = Object::<serde_json::Value>::from_json(json)?;
    /// assert_eq!(node.key().name(), "node-1");
    /// assert_eq!(node["spec"]["unschedulable"], true);
    /// # Ok::<(), kinformer_watch::Error>(())
    /// ```
    pub fn from_json(json: &[u8]) -> Result<Self, Error>
    where
        T: Cacheable,
    {
        stream::standalone(json, true)?.decode()
    }

    /// Like [`from_json`](Self::from_json), but also takes an object without a name, such as the answer
    /// to a TokenReview. The name in its key is then empty.
    pub fn from_nameless_json(json: &[u8]) -> Result<Self, Error>
    where
        T: Cacheable,
    {
        stream::standalone(json, false)?.decode()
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
    pub fn transform<U>(self, transform: impl Fn(T) -> U + Send + Sync + 'static) -> Codec<U>
    where
        T: 'static,
    {
        let convert = self.convert;
        Codec {
            convert: Arc::new(move |header, content| convert(header, content).map(&transform)),
            target: self.target,
            #[cfg(feature = "packed")]
            is_transformed: true,
            #[cfg(feature = "packed")]
            packer: None,
        }
    }

    /// Keeps each object's compressed wire bytes in place of its value. Call it after any
    /// [`transform`](Self::transform), which then runs for every decode. The bytes still have
    /// whatever a transform removes, so views and paths refuse to read them.
    ///
    /// Each object is still decoded once as it arrives, so one that does not fit `T` is reported
    /// then, and a dereference cannot fail. A [`Packed`] saves that decode.
    ///
    /// The codec keeps the last 32 values that readers decoded, up to 128 KiB on the wire. So an
    /// object that is read again and again is decoded once.
    #[must_use]
    #[cfg(feature = "packed")]
    pub fn packed(mut self) -> Self
    where
        T: Send + Sync + 'static,
    {
        let packer = || {
            Arc::new(Packer::checked(
                Arc::clone(&self.convert),
                self.is_transformed,
            ))
        };
        self.packer.get_or_insert_with(packer);
        self
    }

    /// The cheapest format that is expected to give the same values as JSON.
    ///
    /// That is protobuf for a struct and a [built-in](Resource::is_built_in) resource. It is JSON
    /// for a type that takes any field, such as `serde_json::Value`. If the server sends a protobuf
    /// field that would be lost, decoding fails with [`ErrorKind::NeedsJson`].
    #[cfg(feature = "protobuf")]
    pub fn best_encoding(&self, resource: &Resource) -> crate::Encoding {
        match self.target.names_its_fields && resource.is_built_in() {
            true => crate::Encoding::Protobuf,
            false => crate::Encoding::Json,
        }
    }

    /// What [`check_type`](crate::check_type) finds in the type that the objects of `resource` are
    /// decoded as.
    pub fn findings(&self, resource: &Resource) -> Arc<[Finding]> {
        self.target.findings(resource)
    }

    /// Fails if that type cannot be right for `resource`: if it has a misspelt field, or takes no
    /// object of the kind.
    pub fn check(&self, resource: &Resource) -> Result<(), Error> {
        self.target.check(resource)
    }

    /// Decodes one object.
    ///
    /// The inner error concerns this object alone, and the stream can go on. The outer error
    /// means that the stream cannot be trusted.
    ///
    /// The handle of a packed object comes with its wire bytes, and with its value if that was decoded.
    /// A cache should keep [`Object::undecoded`] of it, which has neither.
    pub fn decode(&mut self, raw: &RawObject<'_>) -> Result<Result<Object<T>, Undecodable>, Error> {
        match raw.open(|header, content| self.make(header, content)) {
            Ok(object) => Ok(Ok(object)),
            Err(error) if matches!(error.kind(), ErrorKind::Undecodable | ErrorKind::TooDeep) => {
                Ok(Err(Undecodable::new(raw.header_or_identity(), error)))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether its objects keep compressed wire bytes, by [`packed`](Self::packed) or as a [`Packed`].
    #[cfg(feature = "packed")]
    pub fn is_packed(&self) -> bool {
        self.packer.is_some()
    }

    /// Whether views and paths can read its objects: it is packed, and has no transform.
    #[cfg(feature = "packed")]
    pub fn has_wire_bytes(&self) -> bool {
        self.is_packed() && !self.is_transformed
    }

    fn make(&self, header: Header, content: &Content<'_>) -> Result<Object<T>, Error> {
        #[cfg(feature = "packed")]
        if let Some(packer) = &self.packer {
            return packer.pack(header, content).map(Object::new_packed);
        }
        let value = (self.convert)(&header, content)?;
        Ok(Object::new(header, value))
    }
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        Self {
            convert: Arc::clone(&self.convert),
            #[cfg(feature = "packed")]
            packer: self.packer.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Codec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codec<{}>", std::any::type_name::<T>())
    }
}
