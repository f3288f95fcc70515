//! The steps that a worker takes before the reconcile function, or in its place: adding finalizers,
//! running their cleanups, and calling `on_deleted`.

use kinformer::Object;
use kinformer::client::{ErrorKind, Patch};
use kinformer::watch::{Cacheable, Header};
use serde::de::IgnoredAny;
use serde_json::json;

use super::feed::has_finalizer;
use super::running::{Running, Turn};
use crate::error::is_terminal;
use crate::{BoxError, Context, Next};

impl<T: Cacheable> Running<T> {
    /// Cleans up after an object that is being deleted, or adds the finalizers that another lacks.
    /// `None` says that the reconcile function is to run.
    pub(super) async fn mind_finalizers(
        &self,
        object: &Object<T>,
        context: &Context,
    ) -> Result<Option<Turn>, BoxError> {
        let header = object.header();
        if header.is_deleting() {
            self.finalize(object, header, context).await?;
            return Ok(Some(Turn::Ended(Next::Done)));
        }
        let mut finalizers: Vec<_> = header.finalizers().collect();
        let present = finalizers.len();
        for (name, _) in &self.controller.finalizers {
            if !finalizers.contains(&name.as_str()) {
                finalizers.push(name);
            }
        }
        if finalizers.len() == present {
            return Ok(None);
        }
        // With the version, another writer's change to the list is a conflict, and is not lost.
        let patch = Patch::merge(&json!({"metadata": {
            "finalizers": finalizers,
            "resourceVersion": header.resource_version().as_str(),
        }}));
        let Some(answer) = self.patch(header, &patch, context).await? else {
            return Ok(Some(Turn::Ended(Next::Done)));
        };
        let mut ours = self.controller.finalizers.iter();
        match ours.find(|(name, _)| !has_finalizer(answer.header(), name)) {
            Some((name, _)) => Err(format!(
                "the server did not keep the finalizer {name:?}; a webhook may remove it"
            )
            .into()),
            // With read-your-writes, reconcile in a new turn, once the cache shows the finalizer.
            // Without it, that turn could see the old object and patch again, so go on now.
            None => Ok(self.user.journal.as_ref().map(|_| Turn::Prepared)),
        }
    }

    /// Runs each cleanup whose finalizer is still there, and takes that off. `header` is newer
    /// than `object` if the latest state does not fit `T`.
    pub(super) async fn finalize(
        &self,
        object: &Object<T>,
        header: &Header,
        context: &Context,
    ) -> Result<(), BoxError> {
        let mut finalizers: Vec<_> = header.finalizers().collect();
        for (name, cleanup) in &self.controller.finalizers {
            if !finalizers.contains(&name.as_str()) {
                continue;
            }
            cleanup(object.clone(), context.clone()).await?;
            // The patch tests the uid and each entry that it removes. A test of the version would
            // fail on any other change to the object.
            let mut steps =
                vec![json!({"op": "test", "path": "/metadata/uid", "value": header.uid()})];
            while let Some(position) = finalizers.iter().position(|other| other == name) {
                let path = format!("/metadata/finalizers/{position}");
                steps.push(
                    json!({"op": "test", "path": path, "value": finalizers.remove(position)}),
                );
                steps.push(json!({"op": "remove", "path": path}));
            }
            self.patch(header, &Patch::json(&steps), context).await?;
        }
        Ok(())
    }

    /// Hands `on_deleted` the objects of the context's key that have been deleted.
    pub(super) async fn report_deleted(&self, context: &Context) -> Result<(), BoxError> {
        let Some(gone) = &self.controller.on_deleted else {
            return Ok(());
        };
        while let Some(object) = self.inbox.first_deleted(&context.owner)
            && context
                .permit()
                .is_none_or(|permit| permit.covers(object.header()))
        {
            if !self.still_exists(object.header(), context).await?
                && let Err(error) = gone(object, context.clone()).await
            {
                if !is_terminal(&error) {
                    return Err(error);
                }
                // A terminal error must not block a new object of the same name.
                tracing::error!(%error, "on_deleted failed, and is not retried");
            }
            self.inbox.pop_deleted(&context.owner);
        }
        Ok(())
    }

    /// Asks the server, if the cache has selectors: a watch reports an object that stops matching
    /// them as deleted.
    async fn still_exists(&self, header: &Header, context: &Context) -> Result<bool, BoxError> {
        Ok(self.cache.has_selectors() && is_live::<T>(header, context).await?)
    }

    /// `None` if the object is gone.
    async fn patch(
        &self,
        header: &Header,
        patch: &Patch,
        context: &Context,
    ) -> Result<Option<Object<IgnoredAny>>, BoxError> {
        let api = context.api::<T>().await?.answering();
        match api.patch(header.key().name(), patch).await {
            // An admission webhook may answer 404 too.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                match is_live::<T>(header, context).await? {
                    true => Err(error.into()),
                    false => Ok(None),
                }
            }
            outcome => Ok(Some(outcome?)),
        }
    }
}

/// Asks the server whether it still has this object.
async fn is_live<T: 'static>(header: &Header, context: &Context) -> Result<bool, BoxError> {
    let live = context.live_header::<T>(header.key()).await?;
    Ok(live.is_some_and(|live| live.uid() == header.uid()))
}
