//! The two ways in which an index computes an object's values: with the user's function, or by
//! reading a field path.

use kinformer_watch::arrival::{Arrival, Notes, notes_of_any};
use kinformer_watch::{Cacheable, Error, ErrorKind, FieldPath, Object};
use smallvec::SmallVec;

pub(crate) type Values<K> = SmallVec<[K; 1]>;

pub(crate) trait Rule<T, K>: Send {
    fn of_object(&self, object: &Object<T>) -> Values<K>;

    fn of_arrival(&self, arrival: &Arrival<'_, T>) -> Values<K>;

    /// The notes in which to keep the values that are computed on arrival. `None` if it costs no
    /// more to compute them from the object later.
    fn notes<'a>(&self, object: &'a Object<T>) -> Option<&'a Notes>;
}

pub(crate) struct ByFunction<F>(pub(crate) F);

impl<T, K, F, I> Rule<T, K> for ByFunction<F>
where
    F: Fn(&Object<T>) -> I + Send,
    I: IntoIterator<Item = K>,
{
    fn of_object(&self, object: &Object<T>) -> Values<K> {
        (self.0)(object).into_iter().collect()
    }

    fn of_arrival(&self, arrival: &Arrival<'_, T>) -> Values<K> {
        self.of_object(arrival.object)
    }

    fn notes<'a>(&self, object: &'a Object<T>) -> Option<&'a Notes> {
        Object::notes(object)
    }
}

pub(crate) struct ByPath(pub(crate) FieldPath);

impl ByPath {
    /// Keeps only `InvalidPath` errors, which are mistakes in the program. Unreadable bytes must
    /// not stop a cache: such an object gets no index values, and reading the path from it gives
    /// the error.
    pub(crate) fn check(result: Result<(), Error>) -> Result<(), Error> {
        match result {
            Err(error) if error.kind() == ErrorKind::InvalidPath => Err(error),
            _ => Ok(()),
        }
    }

    fn collect(read: impl FnOnce(&mut dyn FnMut(&str)) -> Result<(), Error>) -> Values<String> {
        let mut values = Values::new();
        if let Err(mistake) = Self::check(read(&mut |text| values.push(text.to_owned()))) {
            panic!("cannot index: {mistake}");
        }
        values
    }
}

impl<T: Cacheable> Rule<T, String> for ByPath {
    fn of_object(&self, object: &Object<T>) -> Values<String> {
        Self::collect(|each| self.0.texts(object, each))
    }

    fn of_arrival(&self, arrival: &Arrival<'_, T>) -> Values<String> {
        Self::collect(|each| arrival.texts(&self.0, each))
    }

    fn notes<'a>(&self, object: &'a Object<T>) -> Option<&'a Notes> {
        notes_of_any(object)
    }
}
