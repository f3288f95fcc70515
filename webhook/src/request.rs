//! The [`Request`] that an admission handler is given.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::BoxError;
use crate::decode::decode;
use crate::envelope::Placeholder;

/// The values given to [`Webhooks::with_state`](crate::Webhooks::with_state).
pub(crate) type States = Arc<Vec<Arc<dyn Any + Send + Sync>>>;

/// One write that the API server asks about.
pub struct Request<T> {
    pub(crate) object: Option<T>,
    pub(crate) admission: AdmissionRequest,
    pub(crate) states: States,
}

/// The `request` of an `AdmissionReview`, without its object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AdmissionRequest {
    pub(crate) uid: String,
    /// Anything but an object or `null` in its place is an error.
    #[serde(rename = "object")]
    pub(crate) placeholder: Option<Placeholder>,
    pub(crate) operation: Operation,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) kind: GroupVersionKind,
    #[serde(default, deserialize_with = "or_default")]
    resource: GroupVersionResource,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) name: String,
    #[serde(default, deserialize_with = "or_default")]
    namespace: String,
    #[serde(default, deserialize_with = "or_default")]
    sub_resource: String,
    #[serde(default, deserialize_with = "or_default")]
    user_info: User,
    #[serde(default, deserialize_with = "or_default")]
    dry_run: bool,
    /// These two are cut out before the rest is read.
    #[serde(skip)]
    pub(crate) old_object: Option<String>,
    #[serde(skip)]
    pub(crate) options: Option<String>,
}

/// The type of a request's object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupVersionKind {
    /// Such as `apps`. It is empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Such as `Deployment`.
    pub kind: String,
}

/// The collection that a request is made to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupVersionResource {
    /// Such as `apps`. It is empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Such as `deployments`.
    pub resource: String,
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
    /// Makes a request for a unit test that calls a handler directly, and looks at the verdict's
    /// [`denial`](crate::Verdict::denial) and [`warnings`](crate::Verdict::warnings).
    ///
    /// It has no name, namespace, user or state. To test a handler that uses those, or to test
    /// decoding and patching too, give [`Webhooks::review`](crate::Webhooks::review) a whole
    /// review.
    pub fn new(operation: Operation, object: Option<T>) -> Self {
        let admission = AdmissionRequest {
            uid: String::new(),
            placeholder: None,
            operation,
            kind: GroupVersionKind::default(),
            resource: GroupVersionResource::default(),
            name: String::new(),
            namespace: String::new(),
            sub_resource: String::new(),
            user_info: User::default(),
            dry_run: false,
            old_object: None,
            options: None,
        };
        Self {
            object,
            admission,
            states: States::default(),
        }
    }

    /// Gives a test's request an old object.
    ///
    /// # Panics
    /// If that does not serialize.
    #[must_use]
    pub fn with_old_object(mut self, old: &impl Serialize) -> Self {
        self.admission.old_object =
            Some(serde_json::to_string(old).expect("the old object serializes"));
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
        decode_part(self.admission.old_object.as_deref(), "the old object does")
    }

    /// What is being done.
    pub fn operation(&self) -> Operation {
        self.admission.operation
    }

    /// The type of the object. For a subresource it may differ from the resource's own, as `Scale`
    /// does for `deployments/scale`.
    pub fn kind(&self) -> &GroupVersionKind {
        &self.admission.kind
    }

    /// The resource, without any [subresource](Self::subresource).
    pub fn resource(&self) -> &GroupVersionResource {
        &self.admission.resource
    }

    /// The operation's `CreateOptions`, `UpdateOptions` or `DeleteOptions`, as any type that they
    /// fit. A patch comes with those of the create or the update that it amounts to.
    pub fn options<O: DeserializeOwned>(&self) -> Result<Option<O>, BoxError> {
        decode_part(self.admission.options.as_deref(), "the options do")
    }

    /// The object's name, also in a `deletecollection`. In a create by `generateName` it may be
    /// empty.
    pub fn name(&self) -> &str {
        &self.admission.name
    }

    /// The namespace of the request. Prefer it to the object's own, which may not be set yet.
    pub fn namespace(&self) -> Option<&str> {
        Some(&*self.admission.namespace).filter(|name| !name.is_empty())
    }

    /// Such as `status` or `scale`.
    pub fn subresource(&self) -> Option<&str> {
        Some(&*self.admission.sub_resource).filter(|name| !name.is_empty())
    }

    /// Who asks.
    pub fn user(&self) -> &User {
        &self.admission.user_info
    }

    /// Whether nothing will be stored. The handler must then have no side effects.
    pub fn is_dry_run(&self) -> bool {
        self.admission.dry_run
    }

    /// The value of type `S` that was given to [`with_state`](crate::Webhooks::with_state), or an
    /// error if there is none. A manager adds its `Context` in that way.
    ///
    /// That `Context` reads, and asks for access and token reviews, on any replica. It writes only
    /// on the leader, so give a handler that writes a `Client` of its own.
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

fn decode_part<T: DeserializeOwned>(json: Option<&str>, what: &str) -> Result<Option<T>, BoxError> {
    let decoded = json.map(decode).transpose();

    decoded.map_err(|misfit| {
        format!(
            "{what} not fit the webhook's type at {:?}",
            misfit.parts().0
        )
        .into()
    })
}

/// Reads `null` as the default, since Go writes a nil list or map so.
fn or_default<'de, D: Deserializer<'de>, V: Default + Deserialize<'de>>(
    value: D,
) -> Result<V, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
