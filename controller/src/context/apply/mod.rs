//! `Context::apply`: server-side apply of a child.
//!
//! `body` makes what is sent, and `claim` decides whether the object under that name may be
//! written. Each apply names the state that the decision was made on, so a cache that lags can
//! cost a conflict, but never someone else's object.

mod body;
mod claim;
mod ownership;

use std::hash::BuildHasher;

use kinformer::Object;
use kinformer::client::{self, Patch};
use kinformer::watch::{Cacheable, Key};
use serde::Serialize;
use serde_json::Value;

use self::claim::{Basis, Claim, Reach};
use crate::memory::{Applied, Histories, Known};
use crate::{Context, Error, ErrorKind};

const MAX_ATTEMPTS: usize = 5;

impl Context {
    /// Makes a child of `owner` be as `body` says, by server-side apply, and returns the child.
    ///
    /// `body` is a `U`, or JSON, with every field that you care about. This fills in the kind, the
    /// owner reference and, unless `body` has them, the owner's name and namespace.
    ///
    /// It reads the cache of `U`, so it needs `list` and `watch` besides `create` and `patch`. A
    /// server with the admission plugin `OwnerReferencesPermissionEnforcement`, such as
    /// OpenShift's, also asks for `update` on the owner's `finalizers`, and for `delete` if an
    /// existing object is to get its owner.
    ///
    /// Cancel safety: the write may still be applied. Where read-your-writes is on, later reads
    /// wait until its outcome is known.
    ///
    /// # The body
    ///
    /// | In the body | Means |
    /// |---|---|
    /// | A field that is left out, or is `None` | No opinion. It is removed if only this controller had set it |
    /// | JSON's `null`, which `json!` also makes of a `None` | The same, unless the kind can store a `null`, as a custom resource can. There it is a value, so leave the member out or use a struct |
    /// | `{}` in a custom resource, where the last apply had members | kube-apiserver answers 422. Leave the whole member out |
    /// | A Secret's `stringData` | It is sent as `data`, so that a key which leaves it is removed |
    ///
    /// The field manager is `manager:controller`, and takes fields over from others. So several
    /// controllers can each keep their own fields in one child. Keep both names, since fields that
    /// were applied under another stay. Those that were applied under the manager's bare name pass
    /// to the first controller that applies the child.
    ///
    /// # An object that already has the name
    ///
    /// It is written only if its controller is `owner`, or an earlier object of `owner`'s group,
    /// kind and name, or if it has no controller and this manager has applied it before. Any other
    /// is left alone: the call fails with [`ErrorKind::NotOurs`], and `owner` gets a Warning Event.
    ///
    /// That holds however far the cache lags, because each apply names the uid and the version on
    /// which the object was judged. After a conflict, the object is read from the server and judged
    /// again, for five attempts in all.
    ///
    /// Nothing is taken for an owner that the server no longer has, or is deleting with `orphan` or
    /// `foreground` propagation, since the garbage collector is then releasing or deleting its
    /// children. Once the cache shows such a delete, every apply for that owner fails.
    ///
    /// # Requests
    ///
    /// Nothing is sent if `body` is the same as in the last apply, and the cached child has not
    /// changed since. That is remembered only in memory, so a new leader applies each child once.
    /// It first reads the child from the server, unless the cache is
    /// [packed](crate::Manager::packed) and keeps `managedFields`.
    #[doc(alias("CreateOrUpdate", "CreateOrPatch"))]
    pub async fn apply<U: Cacheable>(
        &self,
        owner: &Object<impl Sized + 'static>,
        body: &impl Serialize,
    ) -> Result<Object<U>, Error> {
        self.apply_within(Reach::Ours, owner, body).await
    }

    /// Like [`apply`](Self::apply), but also takes an object without a controller that someone else
    /// made. That object is then overwritten, and is deleted with `owner`.
    ///
    /// Cancel safety: as for `apply`.
    pub async fn adopt<U: Cacheable>(
        &self,
        owner: &Object<impl Sized + 'static>,
        body: &impl Serialize,
    ) -> Result<Object<U>, Error> {
        self.apply_within(Reach::Uncontrolled, owner, body).await
    }

    async fn apply_within<U: Cacheable, T: 'static>(
        &self,
        reach: Reach,
        owner: &Object<T>,
        body: &impl Serialize,
    ) -> Result<Object<U>, Error> {
        let kind = self.kind::<U>()?;
        let found = self.component.resource::<U>(&kind).await?;
        let reference = self.controller_reference(owner)?;
        let doing = format!("apply a {} for {}", kind.name, owner.key());
        let (key, body) = body::complete(body, &found, owner.key(), &reference)
            .map_err(|cause| Error::new(ErrorKind::Config, format!("{doing}: {cause}")))?;
        let claim = Claim {
            context: self,
            owner,
            reference,
            child: &key,
            kind: &kind,
            reach,
            doing,
        };
        claim.check_owner(Some(owner.header()))?;

        let (run, shared) = (&self.run, &self.component.shared);
        let cache = self.component.cache::<U>(&kind).await?;
        cache.trusted(key.namespace(), shared.sync_timeout).await?;
        let histories = Histories::of(shared, found.resource(), &key);
        let child = (found.resource().clone(), key.clone());
        let digest = self.component.hasher.hash_one(&body);
        // The entry is taken out, so that none is left if the apply below gets no answer.
        let last = run.remember(|memory| memory.take_applied(&child, &histories));
        if let Some(last) = last.as_ref().filter(|last| last.body == digest)
            && let Some(outcome) = self.unchanged(&key, &last.child).await.transpose()
        {
            run.remember(|memory| memory.put_applied(child, last.clone(), shared));
            return outcome;
        }

        let basis = claim.by_cache(&cache, last.as_ref().map(|last| &last.child));
        let answer = claim.write::<U>(&body, basis).await?;
        let last = Applied {
            child: Known::new(answer.header(), &histories),
            body: digest,
        };
        // If the server gives no version, we could not tell later that the child has changed.
        if !last.child.version.as_str().is_empty() {
            run.remember(|memory| memory.put_applied(child, last, shared));
        }
        Ok(answer)
    }

    /// The cached child, if it is as the last apply left it.
    async fn unchanged<U: Cacheable>(
        &self,
        key: &Key,
        last: &Known,
    ) -> Result<Option<Object<U>>, Error> {
        match self.get::<U>(key).await {
            Ok(cached) => Ok(cached.filter(|cached| last.is(cached.header()))),
            // A server whose watch lags that far is not to get a needless write.
            Err(error) if error.kind() == ErrorKind::Stale => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl<T: 'static> Claim<'_, T> {
    /// Applies `body` to the child in the state `cached`, in which the cache shows that we may.
    /// Without one, and after a conflict, the server's own state decides.
    async fn write<U: Cacheable>(
        &self,
        body: &Value,
        cached: Option<Basis>,
    ) -> Result<Object<U>, Error> {
        let api = self.context.api_in::<U>(self.child.namespace()).await?;
        // These are the caller's own preconditions. A conflict with its version is the caller's too.
        let [uid, given] = ["uid", "resourceVersion"].map(|field| {
            body["metadata"][field]
                .as_str()
                .filter(|text| !text.is_empty())
        });
        let mut known = cached.filter(|_| given.is_none());
        let mut attempts = 1;
        loop {
            let attempt = async {
                let basis = match known.take() {
                    Some(basis) => basis,
                    None => self.by_server::<U>(given).await?,
                };
                let mut body = body.clone();
                basis.require(&mut body["metadata"]);
                if let Some(uid) = uid {
                    body["metadata"]["uid"] = uid.into();
                }
                let patch = Patch::force_apply(&self.context.component.field_manager, &body);
                (api.patch(self.child.name(), &patch).await).map_err(Error::request)
            };
            match attempt.await {
                Err(error) if is_conflict(&error) && given.is_none() && attempts < MAX_ATTEMPTS => {
                    attempts += 1;
                }
                outcome => return outcome,
            }
        }
    }
}

/// The server reports a create that lost a race as `AlreadyExists`.
fn is_conflict(error: &Error) -> bool {
    use client::ErrorKind::{AlreadyExists, Conflict};
    (error.client_error()).is_some_and(|error| matches!(error.kind(), AlreadyExists | Conflict))
}
