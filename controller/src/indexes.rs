//! A manager's named indexes, like controller-runtime's `FieldIndexer`. `Manager::index` declares
//! one, which is built once its cache has synced. Reconcilers and mapping functions read it by
//! name.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use kinformer::Object;
use kinformer::store::Index;
use kinformer::watch::Cacheable;

use crate::caches::Cache;
use crate::{Error, ErrorKind};

/// A manager's [indexes](crate::Manager::index), as a
/// [mapping function](crate::Controller::watches_through) sees them.
#[derive(Default)]
pub struct Indexes(HashMap<TypeId, HashMap<String, Box<dyn Any + Send + Sync>>>);

type ValuesOf<T> = dyn Fn(&Object<T>) -> Vec<String> + Send + Sync;

/// An index, and the cache that it keeps running.
type Built<T> = (Arc<Cache<T>>, Index<T, String>);

pub(crate) struct Declared<T> {
    values_of: Arc<ValuesOf<T>>,
    built: OnceLock<Built<T>>,
}

impl Indexes {
    /// The cached objects that have `value` in the index of `T` with this name, in order of key.
    ///
    /// One that has stopped fitting `T` counts by its last good state.
    #[doc(alias = "ByIndex")]
    pub fn find<T: Cacheable>(&self, index: &str, value: &str) -> Result<Vec<Object<T>>, Error> {
        let unbuilt = || {
            Error::new(
                ErrorKind::NotSynced,
                format!("index {index:?} has not synced"),
            )
        };
        let (_, index) = self.declared::<T>(index)?.built.get().ok_or_else(unbuilt)?;
        let mut found = index.get(value);
        found.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        Ok(found)
    }

    pub(crate) fn declare<T: Cacheable>(
        &mut self,
        name: &str,
        values_of: Arc<ValuesOf<T>>,
    ) -> Result<(), Error> {
        let built = OnceLock::new();
        let of_type = self.0.entry(TypeId::of::<T>()).or_default();
        if (of_type.insert(name.into(), Box::new(Declared { values_of, built }))).is_some() {
            let message = format!("{} has two indexes named {name:?}", type_name::<T>());
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    pub(crate) fn declared<T: Cacheable>(&self, name: &str) -> Result<&Declared<T>, Error> {
        let of_type = self.0.get(&TypeId::of::<T>());
        let found = of_type.and_then(|all| all.get(name)?.downcast_ref());
        found.ok_or_else(|| {
            let names: Vec<_> = of_type.into_iter().flat_map(HashMap::keys).collect();
            let message = format!(
                "{} has no index named {name:?}, only {names:?}; see Manager::index",
                type_name::<T>()
            );
            Error::new(ErrorKind::Config, message)
        })
    }
}

impl<T: Cacheable> Declared<T> {
    /// Builds the index, unless that is done. `cache` must be the one of the kind that `T` is
    /// registered for.
    pub(crate) fn build(&self, cache: &Arc<Cache<T>>) {
        self.built.get_or_init(|| {
            let values_of = Arc::clone(&self.values_of);
            let index = cache
                .informer
                .store()
                .index(move |object| values_of(object));
            (Arc::clone(cache), index)
        });
    }
}

impl fmt::Debug for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.values().flat_map(HashMap::keys);
        f.debug_set().entries(names).finish()
    }
}
