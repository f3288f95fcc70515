//! [`Subresource`], the handle for any subresource of one object, such as `scale`, `eviction` or
//! `token`.

use std::fmt;

use http::Method;
use kinformer_watch::{Cacheable, Object};
use serde::Serialize;

use super::{Api, Patch, Target};
use crate::Error;

/// One subresource of one object, whose answers are decoded as `T`. See [`Api::subresource`].
///
/// Its writes are retried, timed and cancelled as an [`Api`]'s are.
pub struct Subresource<T> {
    api: Api<T>,
    object: String,
    name: String,
}

impl<T> Api<T> {
    /// The subresource `name` of `object`, with this handle's namespace and options. Its answers
    /// are often of another kind than the object, so they have a type of their own.
    ///
    /// ```no_run
    /// # use kinformer_client::{Api, Error, Patch};
    /// # use serde_json::{Value, json};
    /// # async fn example(deployments: Api<Value>) -> Result<(), Error> {
    /// let scale = deployments.subresource::<Value>("web", "scale");
    /// scale.patch(&Patch::merge(&json!({"spec": {"replicas": 3}}))).await?;
    /// # Ok(()) }
    /// ```
    pub fn subresource<S>(&self, object: &str, name: &str) -> Subresource<S> {
        Subresource {
            api: self.answering(),
            object: object.into(),
            name: name.into(),
        }
    }
}

impl<T: Cacheable> Subresource<T> {
    /// Reads the subresource.
    pub async fn get(&self) -> Result<Object<T>, Error> {
        let request = self.api.request(Method::GET, self.target(), &[], None);
        self.api.call("get", self.target(), request).await
    }

    /// Posts to the subresource, for example to evict a pod or to ask for a token.
    pub async fn create(&self, body: &impl Serialize) -> Result<Object<T>, Error> {
        let request = self.api.upload(Method::POST, self.target(), body);
        self.api.call("create", self.target(), request).await
    }

    /// Replaces the subresource.
    pub async fn update(&self, body: &impl Serialize) -> Result<Object<T>, Error> {
        let request = self.api.upload(Method::PUT, self.target(), body);
        self.api.call("update", self.target(), request).await
    }

    /// Patches the subresource.
    pub async fn patch(&self, patch: &Patch) -> Result<Object<T>, Error> {
        let request = patch.request(&self.api, self.target());
        self.api.call("patch", self.target(), request).await
    }

    fn target(&self) -> Target<'_> {
        Target::Subresource(&self.object, &self.name)
    }
}

impl<T> fmt::Debug for Subresource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subresource")
            .field("api", &self.api)
            .field("object", &self.object)
            .field("name", &self.name)
            .finish()
    }
}
