//! [`Codec`], which turns the raw objects that the decoder finds into the `Object`s that a cache
//! keeps: it decodes them, applies transforms, and packs them if asked to.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::fit::Target;
use crate::model::content::Content;
use crate::packed::lazy::{Convert, Packer};
use crate::packed::notes::Notes;
use crate::packed::{Bases, Compressed};
use crate::{
    Encoding, Error, ErrorKind, Finding, Object, Packed, RawObject, Resource, Undecodable, stream,
};

/// Turns raw objects into `Object<T>`s. It decodes each as a [`Cacheable`] type, and then applies
/// any transforms.
pub struct Codec<T> {
    convert: Arc<Convert<T>>,
    target: Target,
    is_transformed: bool,
    storage: Storage<T>,
    hook: Option<Hook<T>>,
}

/// How the objects that a codec makes hold their content.
enum Storage<T> {
    /// As a decoded `T`.
    Value,
    /// As a `T` that is itself a [`Packed`].
    PackedValue,
    /// As compressed bytes, which are decoded for each read. Set by [`Codec::packed`].
    Bytes(Packer<T>),
}

/// Not part of the API. A function that a codec calls with each object that it has just packed.
pub type Hook<T> = Box<dyn Fn(&Arrival<'_, T>) + Send + Sync>;

/// Not part of the API. For kinformer-store: an object that has just been packed, while its
/// uncompressed bytes and any decoded value are still in memory.
#[expect(missing_debug_implementations, reason = "the bytes may be a Secret's")]
pub struct Arrival<'a, T> {
    /// The object.
    pub object: &'a Object<T>,
    pub(crate) content: &'a Content<'a>,
}

/// Not part of the API. For kinformer-store: like [`Object::notes`], but also works for an
/// `Object<Packed<_>>`.
pub fn notes_of_any<T: Cacheable>(object: &Object<T>) -> Option<&Notes> {
    Some(&T::compressed(object)?.notes)
}

/// Not part of the API. For kinformer-store: whether `T` is a [`Packed`].
pub fn is_packed_type<T: Cacheable>() -> bool {
    T::IS_PACKED
}

/// A type that objects can be cached as: any type that serde can deserialize, or a [`Packed`] of
/// such a type.
///
/// This trait is sealed.
pub trait Cacheable: sealed::Sealed + Send + Sync + 'static {}

impl<T: sealed::Sealed + Send + Sync + 'static> Cacheable for T {}

mod sealed {
    use super::{Codec, Compressed, Error, Object, RawObject};

    pub trait Sealed: Sized {
        const IS_PACKED: bool;

        fn compressed(object: &Object<Self>) -> Option<&Compressed>;

        fn codec() -> Codec<Self>;

        fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error>;
    }
}

impl<T: DeserializeOwned + 'static> sealed::Sealed for T {
    const IS_PACKED: bool = false;

    fn compressed(object: &Object<T>) -> Option<&Compressed> {
        Object::compressed(object)
    }

    fn codec() -> Codec<T> {
        Codec {
            convert: Arc::new(|_, content| content.decode()),
            target: Target::of::<T>(),
            is_transformed: false,
            storage: Storage::Value,
            hook: None,
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<T>, Error> {
        let (header, content) = raw.open()?;
        Ok(Object::new(header, content.decode()?))
    }
}

impl<T: DeserializeOwned + 'static> sealed::Sealed for Packed<T> {
    const IS_PACKED: bool = true;

    fn compressed(object: &Object<Self>) -> Option<&Compressed> {
        Some(object.compressed())
    }

    fn codec() -> Codec<Self> {
        let bases = Bases::default();
        Codec {
            convert: Arc::new(move |header, content| Packed::new(&bases, header, content)),
            target: Target::of_packed::<T>(),
            is_transformed: false,
            storage: Storage::PackedValue,
            hook: None,
        }
    }

    fn decode_alone(raw: &RawObject<'_>) -> Result<Object<Self>, Error> {
        let (header, content) = raw.open()?;
        let packed = Packed::new(&Bases::default(), &header, &content)?;
        Ok(Object::new(header, packed))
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

    /// Not part of the API. For kinformer-client: like `from_json`, but accepts an object without a
    /// name, such as the answer to a TokenReview.
    #[doc(hidden)]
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
            is_transformed: true,
            storage: Storage::Value,
            hook: None,
        }
    }

    /// Keeps each object's compressed wire bytes in place of its value. Call it after any
    /// [`transform`](Self::transform), which then runs for every decode. The bytes still have
    /// whatever a transform removes, so a [`FieldPath`](crate::FieldPath) refuses to read them.
    ///
    /// Each object is still decoded once as it arrives, so one that does not fit `T` is reported
    /// then. The handle that [`decode`](Self::decode) returns holds that decoded value. A cache
    /// should keep [`Object::undecoded`] of it, which does not.
    #[must_use]
    pub fn packed(mut self) -> Self
    where
        T: Send + Sync + 'static,
    {
        if let Storage::Value = self.storage {
            self.storage =
                Storage::Bytes(Packer::new(Arc::clone(&self.convert), self.is_transformed));
        }
        self
    }

    /// Not part of the API. Calls `hook` with each object that is packed. kinformer uses it to run
    /// a store's index functions as objects arrive.
    #[doc(hidden)]
    pub fn set_hook(&mut self, hook: Hook<T>) {
        self.hook = Some(hook);
    }

    /// Not part of the API. For kinformer-reflector: decodes the final state of a deleted object.
    /// It will not be stored, so the hook is not called.
    #[doc(hidden)]
    pub fn decode_last(
        &mut self,
        raw: &RawObject<'_>,
    ) -> Result<Result<Object<T>, Undecodable>, Error> {
        let hook = self.hook.take();
        let decoded = self.decode(raw);
        self.hook = hook;
        decoded
    }

    /// The cheapest format that is expected to give the same values as JSON.
    ///
    /// That is protobuf for a struct and a built-in resource. If the server then sends a field
    /// that would be lost, decoding fails with [`ErrorKind::NeedsJson`].
    pub fn best_encoding(&self, resource: &Resource) -> Encoding {
        match self.target.names_its_fields && resource.is_built_in() {
            true => Encoding::Protobuf,
            false => Encoding::Json,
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
    pub fn decode(&mut self, raw: &RawObject<'_>) -> Result<Result<Object<T>, Undecodable>, Error> {
        let decoded = raw.open().and_then(|(header, content)| {
            let object = match &self.storage {
                Storage::Bytes(packer) => {
                    let (lazy, decoded) = packer.pack(&header, &content)?;
                    Object::new_packed(header, lazy, decoded)
                }
                _ => {
                    let value = (self.convert)(&header, &content)?;
                    Object::new(header, value)
                }
            };
            if let (Some(hook), false) = (&self.hook, matches!(self.storage, Storage::Value)) {
                let (object, content) = (&object, &content);
                hook(&Arrival { object, content });
            }
            Ok(object)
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
