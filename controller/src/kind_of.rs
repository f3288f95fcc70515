//! The `kind!` macro, which registers a k8s-openapi or kube-derive type without spelling out its
//! kind. It expands in the user's crate, so this crate depends on neither.

use std::fmt;
use std::marker::PhantomData;

use kinformer::Query;
use kinformer::watch::Cacheable;

use crate::Manager;
use crate::scheme::Narrow;

/// Reads a type's group, version and kind, for [`Manager::kind`].
///
/// `kind!(Pod)` takes a type of k8s-openapi, and `kind!(kube: Website)` one that kube-derive made.
/// The macro names that crate from yours, so any version of it will do.
///
/// ```
/// use k8s_openapi::api::apps::v1::Deployment;
///
/// let kind = kinformer_controller::kind!(Deployment);
/// assert_eq!((kind.api_version(), kind.kind()), ("apps/v1", "Deployment"));
/// ```
#[macro_export]
macro_rules! kind {
    (kube: $type:ty) => {
        $crate::KindOf::<$type>::new(
            &<$type as ::kube::Resource>::api_version(&()),
            &<$type as ::kube::Resource>::kind(&()),
        )
    };
    ($type:ty) => {
        $crate::KindOf::<$type>::new(
            <$type as ::k8s_openapi::Resource>::API_VERSION,
            <$type as ::k8s_openapi::Resource>::KIND,
        )
    };
}

/// The kind that `T` stands for, and how much of it to cache. Made by [`kind!`](crate::kind).
#[must_use]
pub struct KindOf<T> {
    api_version: String,
    name: String,
    narrow: Narrow,
    of: PhantomData<fn() -> T>,
}

impl<T> KindOf<T> {
    /// Not part of the API. What the macro expands to.
    #[doc(hidden)]
    pub fn new(api_version: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            name: name.into(),
            narrow: Box::new(|query| query),
            of: PhantomData,
        }
    }

    /// Has `scope` adjust what is cached, as [`Manager::register_with`] does.
    #[doc(alias("ByObject", "OnlyMetadata"))]
    pub fn cached(mut self, scope: impl Fn(Query) -> Query + Send + Sync + 'static) -> Self {
        self.narrow = Box::new(scope);
        self
    }

    /// The group and version, such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The kind's name, such as `Deployment`.
    pub fn kind(&self) -> &str {
        &self.name
    }
}

impl Manager {
    /// [Registers](Self::register) a type that knows its kind, as in `.kind(kind!(Deployment))`.
    pub fn kind<T: Cacheable>(self, kind: KindOf<T>) -> Self {
        self.register_with::<T>(&kind.api_version, &kind.name, kind.narrow)
    }
}

impl<T> fmt::Debug for KindOf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KindOf({} {})", self.api_version, self.name)
    }
}
