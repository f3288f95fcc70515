//! `Context::apply`: server-side apply of a child. The request is skipped if `user::applied` shows
//! that it would change nothing.

use std::hash::BuildHasher;

use kinformer::Object;
use kinformer::client::{ListOptions, Patch};
use kinformer::watch::{Cacheable, FieldSelector, Header, Key};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::user::Last;
use crate::{Context, Error, ErrorKind};

const COLLECTED: &str = "the owner is being deleted";

impl Context {
    /// Makes a child of `owner` be as `body` says, by server-side apply, and returns the child.
    ///
    /// `body` is a `U`, or JSON, with every field that you care about. This fills in the kind, the
    /// owner reference and, unless `body` has them, the owner's name and namespace. The field
    /// manager is the manager's name, and takes fields over from others. An object that has the
    /// name and no controller is adopted. One that has another controller is an error. So is an
    /// owner that is being deleted with `orphan` or `foreground` propagation, since the garbage
    /// collector is then releasing or deleting its children.
    ///
    /// Nothing is sent if `body` is the same as in the last apply, and the cached child has not
    /// changed since. This reads the cache of `U`, so it needs `list` and `watch` besides `create`
    /// and `patch`.
    ///
    /// Cancel safety: the write may still be applied. Where read-your-writes is on, later reads
    /// wait until its outcome is known.
    #[doc(alias("CreateOrUpdate", "CreateOrPatch"))]
    pub async fn apply<U: Cacheable>(
        &self,
        owner: &Object<impl Sized + 'static>,
        body: &impl Serialize,
    ) -> Result<Object<U>, Error> {
        let kind = self.kind::<U>()?;
        let found = self.user.resource::<U>(&kind).await?;
        let mistake = |cause: String| {
            let message = format!("apply a {} for {}: {cause}", kind.name, owner.key());
            Error::new(ErrorKind::Config, message)
        };
        let mut body = serde_json::to_value(body).map_err(|error| mistake(error.to_string()))?;
        let reference = self.controller_reference(owner)?;
        let owner_kind = reference["kind"].clone();
        let is_owners_kind = owner_kind == kind.name && reference["apiVersion"] == kind.api_version;
        let key =
            adopt(&mut body, owner.key(), reference, found.is_namespaced()).map_err(mistake)?;
        if is_owners_kind && key == *owner.key() {
            return Err(mistake("the child would be the owner itself".into()));
        } else if is_being_collected(owner.header()) {
            return Err(mistake(COLLECTED.into()));
        }
        for (field, value) in [("apiVersion", &kind.api_version), ("kind", &kind.name)] {
            if body[field].is_null() {
                body[field] = value.as_str().into();
            } else if body[field] != *value {
                return Err(mistake(format!("the body's {field} is {}", body[field])));
            }
        }

        let (applied, shared) = (&self.user.applied, &self.user.shared);
        let (child, digest) = (
            (found.resource().clone(), key),
            applied.hasher.hash_one(&body),
        );
        // The entry is taken out, so that none is left if the apply below gets no answer.
        if let Some(last) = applied.take(&self.owner, &child)
            && last.body == digest
        {
            let is_unchanged = |cached: &Object<U>| {
                (cached.header().uid(), cached.header().resource_version())
                    == (&last.uid, &last.version)
            };
            let skipped = match self.get::<U>(&child.1).await {
                Ok(cached) => cached.filter(is_unchanged).map(Ok),
                // A server whose watch lags that far is not to get a needless write.
                Err(error) if error.kind() == ErrorKind::Stale => Some(Err(error)),
                Err(_) => None,
            };
            if let Some(outcome) = skipped {
                applied.put(&self.owner, child, last, &shared.caches);
                return outcome;
            }
        }

        // Check that the child has no other controller. All owners share one field manager, so the
        // server would report no conflict.
        let cache = self.user.cache::<U>(&kind).await?;
        cache
            .synced(child.1.namespace(), shared.sync_timeout)
            .await?;
        let existing = match cache.header(&child.1) {
            None if cache.may_lack(&child.1) => self.live_header::<U>(&child.1).await?,
            cached => cached,
        };
        if let Some(other) = existing.as_ref().and_then(Header::controller)
            && (owner_kind != other.kind() || other.name() != owner.key().name())
        {
            return Err(mistake(format!(
                "{} belongs to the {} {:?}",
                child.1,
                other.kind(),
                other.name()
            )));
        }

        // The garbage collector may have just released it, before our cache shows why.
        if existing.is_some_and(|child| child.controller().is_none())
            && !self.may_adopt(owner).await?
        {
            return Err(mistake(COLLECTED.into()));
        }

        let api = self.api_in::<U>(child.1.namespace()).await?;
        let patch = Patch::force_apply(&shared.name, &body);
        let answer = (api.patch(child.1.name(), &patch).await).map_err(Error::request)?;
        let last = Last {
            body: digest,
            uid: answer.header().uid().into(),
            version: answer.header().resource_version().clone(),
        };
        // If the server gives no version, we could not tell later that the child has changed.
        if !last.version.as_str().is_empty() {
            applied.put(&self.owner, child, last, &shared.caches);
        }
        Ok(answer)
    }

    /// Whether the server still has this owner, and is not collecting its children.
    async fn may_adopt<T: 'static>(&self, owner: &Object<T>) -> Result<bool, Error> {
        let (header, context) = (owner.header(), self.about::<T>(owner.header()));
        let live = context.live_header::<T>(header.key()).await?;
        Ok(live.is_some_and(|live| live.uid() == header.uid() && !is_being_collected(&live)))
    }

    /// Reads an object's header from the server. It uses a list, which any controller with a cache
    /// is allowed, and not a get.
    pub(crate) async fn live_header<U: 'static>(&self, key: &Key) -> Result<Option<Header>, Error> {
        let named = FieldSelector::default().and_equals("metadata.name", key.name());
        let api = self
            .api_in::<U>(key.namespace())
            .await?
            .answering::<IgnoredAny>();
        let found = api.list(&ListOptions::default().fields(named)).await;
        Ok(
            (found.map_err(Error::request)?.objects().first())
                .map(|object| object.header().clone()),
        )
    }
}

/// Whether the garbage collector is releasing or deleting this owner's children.
fn is_being_collected(owner: &Header) -> bool {
    let is_the_collectors = |name| matches!(name, "orphan" | "foregroundDeletion");
    owner.is_deleting() && owner.finalizers().any(is_the_collectors)
}

/// Completes the metadata of a child, and returns its key.
fn adopt(
    body: &mut Value,
    owner: &Key,
    reference: Value,
    is_namespaced: bool,
) -> Result<Key, String> {
    if !body.is_object() || !matches!(body["metadata"], Value::Null | Value::Object(_)) {
        return Err("the body, and its metadata, must be objects".into());
    }
    let metadata = &mut body["metadata"];
    let text = |field| {
        metadata
            .get(field)?
            .as_str()
            .filter(|text| !text.is_empty())
    };
    if text("name").is_none() && text("generateName").is_some() {
        return Err("an apply needs a name, not a generateName".into());
    }
    // The garbage collector takes a reference across namespaces for one to a deleted owner.
    let namespace = match (is_namespaced, text("namespace"), owner.namespace()) {
        (false, _, None) => "",
        (false, _, Some(_)) => {
            return Err("a namespaced object cannot own a cluster-scoped one".into());
        }
        (true, None, None) => {
            return Err("the body needs a namespace, since the owner has none".into());
        }
        (true, Some(given), Some(own)) if given != own => {
            return Err(format!(
                "an object cannot own one in another namespace, {given:?}"
            ));
        }
        (true, Some(namespace), _) | (true, _, Some(namespace)) => namespace,
    };
    let key = Key::new(namespace, text("name").unwrap_or(owner.name()));
    metadata["name"] = key.name().into();
    if let Some(namespace) = key.namespace() {
        metadata["namespace"] = namespace.into();
    }
    let mut references = metadata["ownerReferences"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    references.retain(|other| other["uid"] != reference["uid"]);
    references.push(reference);
    metadata["ownerReferences"] = references.into();
    Ok(key)
}
