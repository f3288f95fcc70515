//! Indexes that read packed objects through a path or a view, and so never decode a whole one.

use std::hash::Hash;

use kinformer_watch::{Cacheable, Error, ErrorKind, FieldPath, Object, check_view};
use serde::de::DeserializeOwned;

use crate::prepared::Values;
use crate::{Index, Store};

impl<T: Cacheable> Store<T> {
    /// Adds an index of [packed](FieldPath) objects by the values at a path, as text.
    ///
    /// A string is filed under its content, a number or a boolean under its JSON, and a list under
    /// each element. The values are read from the wire bytes, without decoding the object.
    ///
    /// It fails if the objects are transformed or not packed, or if their kind cannot have the field.
    /// An informer's store is told its [`objects`](crate::StoreConfig::objects). Any other can check
    /// this only against one of them, and if it is still empty, its writer panics at the first.
    pub fn index_by(&self, path: &FieldPath) -> Result<Index<T, String>, Error> {
        if let Some((resource, has_wire_bytes)) = &self.shared.objects {
            path.check_cache(resource, *has_wire_bytes)?;
        }
        let path = path.clone();
        self.index_packed(move |object| {
            let mut texts = Values::new();
            path.texts(object, |text| texts.push(text.to_owned()))?;
            Ok(texts)
        })
    }

    /// Like [`index`](Self::index), but `values_of` gets a [view](Object::view) of each packed object.
    /// The view owns its strings, as the index's values must.
    ///
    /// It is checked as a path is by [`index_by`](Self::index_by). An object that does not fit `V` is
    /// logged as a warning and filed under no value, so make a field that may be absent an `Option`.
    /// An informer's store also refuses a `V` that requires a field which the kind lacks.
    ///
    /// ```
    /// use kinformer_store::Store;
    /// use kinformer_store::watch::Packed;
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Volumes {
    ///     spec: Spec,
    /// }
    /// #[derive(serde::Deserialize)]
    /// struct Spec {
    ///     #[serde(default)]
    ///     volumes: Vec<serde::de::IgnoredAny>,
    /// }
    ///
    /// let (pods, _writer) = Store::<Packed<()>>::new();
    /// let by_count = pods.index_by_view(|pod: Volumes| [pod.spec.volumes.len()])?;
    /// assert!(by_count.get(&2).is_empty());
    /// # Ok::<(), kinformer_store::watch::Error>(())
    /// ```
    pub fn index_by_view<V, I, K>(
        &self,
        values_of: impl Fn(V) -> I + Send + Sync + 'static,
    ) -> Result<Index<T, K>, Error>
    where
        V: DeserializeOwned + 'static,
        I: IntoIterator<Item = K>,
        K: Hash + Eq + Send + Sync + 'static,
    {
        if let Some((resource, has_wire_bytes)) = &self.shared.objects {
            check_view::<V>(resource, *has_wire_bytes)?;
        }
        self.index_packed(move |object| Ok(values_of(object.view()?).into_iter().collect()))
    }

    fn index_packed<K: Hash + Eq + Send + Sync + 'static>(
        &self,
        values_of: impl Fn(&Object<T>) -> Result<Values<K>, Error> + Send + 'static,
    ) -> Result<Index<T, K>, Error> {
        let first = (self.shared.contents.read().objects.slots().iter())
            .next()
            .cloned();
        if let Some(mistake) = first
            .and_then(|first| values_of(&first).err())
            .filter(is_mistake)
        {
            return Err(mistake);
        }
        Ok(Index::new(&self.shared, move |object| {
            values_of(object).unwrap_or_else(|error| {
                assert!(!is_mistake(&error), "cannot index: {error}");
                tracing::warn!("{} is left out of an index: {error}", object.key());
                Values::new()
            })
        }))
    }
}

/// Whether the program is at fault. An object that cannot be read is not, and must not stop a cache.
fn is_mistake(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::InvalidPath | ErrorKind::InvalidType
    )
}
