//! The [`Request`] that an admission handler is given, and the decoding of the objects in it.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::BoxError;

/// The values given to [`Webhooks::with_state`](crate::Webhooks::with_state).
pub(crate) type States = Arc<Vec<Arc<dyn Any + Send + Sync>>>;

/// One write that the API server asks about.
pub struct Request<T> {
    pub(crate) object: Option<T>,
    pub(crate) facts: Facts,
    pub(crate) states: States,
}

/// The `request` of an `AdmissionReview`, with its objects still undecoded.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Facts {
    pub(crate) uid: String,
    operation: Operation,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    namespace: String,
    #[serde(default, deserialize_with = "or_default")]
    sub_resource: String,
    #[serde(default, deserialize_with = "or_default")]
    user_info: User,
    #[serde(default, deserialize_with = "or_default")]
    dry_run: bool,
    pub(crate) object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

/// What is being done to the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// There is no old object.
    Create,
    /// An update, a patch or an apply.
    Update,
    /// There is only the old object.
    Delete,
    /// A connection, such as an `exec` into a pod. The object holds the connection's options.
    Connect,
}

/// Who makes a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct User {
    /// Such as `system:serviceaccount:shop:default`.
    #[serde(rename = "username")]
    pub name: String,
    /// The user's unique id, or empty if the authenticator has none.
    pub uid: String,
    /// The groups that the user is in.
    #[serde(deserialize_with = "or_default")]
    pub groups: Vec<String>,
    /// Whatever else the authenticator knows.
    #[serde(deserialize_with = "or_default")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl<T> Request<T> {
    /// Makes a request for a unit test that calls a handler directly. To test decoding and patching
    /// too, give [`Webhooks::review`](crate::Webhooks::review) a whole review.
    pub fn new(operation: Operation, object: Option<T>) -> Self {
        let facts = Facts {
            uid: String::new(),
            operation,
            name: String::new(),
            namespace: String::new(),
            sub_resource: String::new(),
            user_info: User::default(),
            dry_run: false,
            object: None,
            old_object: None,
        };
        Self {
            object,
            facts,
            states: States::default(),
        }
    }

    /// Gives a test's request an old object.
    ///
    /// # Panics
    /// If that does not serialize.
    #[must_use]
    pub fn with_old_object(mut self, old: &impl Serialize) -> Self {
        self.facts.old_object = Some(to_raw_value(old).expect("the old object serializes"));
        self
    }

    /// The object as it is to be stored. It is `None` for a delete, and in a mutating handler,
    /// which gets the object as its first argument.
    pub fn object(&self) -> Option<&T> {
        self.object.as_ref()
    }

    /// The object as it is stored, for an update or a delete.
    ///
    /// It is decoded only by this call, which fails if it does not fit `T`. So a handler that never
    /// calls this lets users repair or delete such an object.
    pub fn old_object(&self) -> Result<Option<T>, BoxError>
    where
        T: DeserializeOwned,
    {
        let old = self.facts.old_object.as_deref().map(decode).transpose();
        // The cause may quote a value, and this error may be logged.
        old.map_err(|misfit| {
            format!(
                "the old object does not fit the webhook's type at {:?}",
                misfit.path
            )
            .into()
        })
    }

    /// What is being done.
    pub fn operation(&self) -> Operation {
        self.facts.operation
    }

    /// The object's name. In a create by `generateName` it may be empty.
    pub fn name(&self) -> &str {
        &self.facts.name
    }

    /// The namespace of the request. Prefer it to the object's own, which may not be set yet.
    pub fn namespace(&self) -> Option<&str> {
        Some(&*self.facts.namespace).filter(|name| !name.is_empty())
    }

    /// Such as `status` or `scale`.
    pub fn subresource(&self) -> Option<&str> {
        Some(&*self.facts.sub_resource).filter(|name| !name.is_empty())
    }

    /// Who asks.
    pub fn user(&self) -> &User {
        &self.facts.user_info
    }

    /// Whether nothing will be stored. The handler must then have no side effects.
    pub fn is_dry_run(&self) -> bool {
        self.facts.dry_run
    }

    /// The value of type `S` that was given to [`with_state`](crate::Webhooks::with_state), or an
    /// error if there is none. A manager adds its `Context` in that way.
    pub fn state<S: 'static>(&self) -> Result<&S, BoxError> {
        let found = self.states.iter().find_map(|state| state.downcast_ref());
        found.ok_or_else(|| {
            format!("the webhooks have no state of type {}", type_name::<S>()).into()
        })
    }
}

/// Leaves out the objects, which may be Secrets.
impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("operation", &self.operation())
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

/// Where an object does not fit its type, and why.
pub(crate) struct Misfit {
    pub(crate) path: String,
    pub(crate) cause: String,
}

/// Decodes an object. Tracking the path of each field is slow, so that is done only in a second
/// attempt, after a failure.
pub(crate) fn decode<T: DeserializeOwned>(json: &RawValue) -> Result<T, Misfit> {
    serde_json::from_str(json.get()).or_else(|_| {
        let mut reader = serde_json::Deserializer::from_str(json.get());
        serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            let cause = error.inner().to_string();
            Misfit {
                path: error.path().to_string(),
                // Cut serde's line and column, which refer to JSON that the user never sees.
                cause: cause
                    .rsplit_once(" at line ")
                    .map_or(&*cause, |(cause, _)| cause)
                    .into(),
            }
        })
    })
}

/// Reads `null` as the default, since Go writes a nil list or map so.
fn or_default<'de, D: Deserializer<'de>, V: Default + Deserialize<'de>>(
    value: D,
) -> Result<V, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
