//! The steps that a worker takes before the reconcile function, or in its place: adding finalizers,
//! running their cleanups, and dealing with objects that have left the cache.

use kinformer::Object;
use kinformer::client::{self, ErrorKind, Patch};
use kinformer::watch::{Cacheable, Header, Key};
use serde::de::IgnoredAny;
use serde_json::json;

use super::finalizers::{Loss, Note};
use super::running::{Running, TurnResult};
use crate::error::is_terminal;
use crate::scheduler::{Departure, FollowUp};
use crate::{BoxError, Context, Error, Next};

const MAX_ATTEMPTS: usize = 5;

impl<T: Cacheable> Running<T> {
    /// Calls whichever of the user's functions the object needs.
    pub(super) async fn call(
        &self,
        object: Result<Option<Object<T>>, Error>,
        context: Context,
    ) -> Result<TurnResult, BoxError> {
        let has_follow_ups =
            self.controller.on_deleted.is_some() || !self.controller.finalizers.is_empty();
        if has_follow_ups {
            Box::pin(self.run_follow_ups(&context)).await?;
        }
        // The permit may be for a deleted object's slot. Another object under the same key has
        // another uid, and may need a turn in another slot.
        let is_covered = |header: &Header| context.permit.covers(header);
        let is_ours = match &object {
            Ok(object) => object
                .as_ref()
                .is_none_or(|object| is_covered(object.header())),
            Err(_) => self
                .cache
                .any
                .header(&context.run.key)
                .as_ref()
                .is_none_or(is_covered),
        };
        if !is_ours || has_follow_ups && self.first_departure(&context.run.key).is_some() {
            return Ok(TurnResult::PutOff);
        }
        let store = self.cache.informer.store();
        if let Some(bad) = (object
            .is_err()
            .then(|| store.get_undecodable(&context.run.key)))
        .flatten()
        {
            let (header, last_good) = (bad.header(), store.get(&context.run.key));
            let mut note = bad.error().to_string();
            match last_good {
                _ if !self.finalizers.need_turn(header) => {}
                Some(last_good) => {
                    let minded = self.mind_finalizers(&last_good, header, &context);
                    if let Some(turn @ TurnResult::Ran(_)) = Box::pin(minded).await? {
                        return Ok(turn);
                    }
                }
                None => note += "; its finalizer's cleanup cannot run until that is mended",
            }
            // Report it as an Event, since the object's author may not see our log.
            context.emit::<T>(header, |events, object| {
                events.warning(object, "Undecodable", note)
            });
        }
        let Some(object) = object? else {
            return Ok(TurnResult::Ran(Ok(Next::Done)));
        };
        if !self.controller.finalizers.is_empty()
            && let Some(turn) =
                Box::pin(self.mind_finalizers(&object, object.header(), &context)).await?
        {
            return Ok(turn);
        }
        (self.controller.reconcile)(object, context)
            .await
            .map(|next| TurnResult::Ran(Ok(next)))
    }

    /// Cleans up after an object that is being deleted, or adds the finalizers that another lacks.
    /// `None` says that the reconcile function is to run. `header` is newer than `object` if the
    /// latest state does not fit `T`.
    async fn mind_finalizers(
        &self,
        object: &Object<T>,
        header: &Header,
        context: &Context,
    ) -> Result<Option<TurnResult>, BoxError> {
        if header.is_deleting() {
            self.finalize(object, header, context).await?;
            return Ok(Some(TurnResult::Ran(Ok(Next::Done))));
        }
        let ours = &self.finalizers;
        if ours.missing(header).next().is_none() {
            return Ok(None);
        }
        // With the version, another writer's change to the list is a conflict, and is not lost.
        let patch = Patch::merge(&json!({"metadata": {
            "finalizers": header.finalizers().chain(ours.missing(header)).collect::<Vec<_>>(),
            "resourceVersion": header.resource_version().as_str(),
        }}));
        ours.note(header, |old| old.or(Some(Note::Requested)));
        let Some(answer) = self.patch(header, &patch, context).await? else {
            return Ok(Some(TurnResult::Ran(Ok(Next::Done))));
        };
        match ours.missing(answer.header()).next() {
            Some(name) => Err(format!(
                "the server did not keep the finalizer {name:?}; a webhook may remove it"
            )
            .into()),
            // With read-your-writes, reconcile in a new turn, once the cache shows the finalizer.
            // Without it, that turn could see the old object and patch again, so go on now.
            None => {
                // The event that added them may be merged with one that drops them.
                ours.note(header, |unless_shown| unless_shown.and(Some(Note::Owed)));
                Ok(self
                    .component
                    .pending_writes
                    .as_ref()
                    .map(|_| TurnResult::PutOff))
            }
        }
    }

    /// Runs each cleanup whose finalizer is still there, and takes that off.
    async fn finalize(
        &self,
        object: &Object<T>,
        header: &Header,
        context: &Context,
    ) -> Result<(), BoxError> {
        let ours = &self.finalizers;
        let mut latest = header.clone();
        for (name, cleanup) in &self.controller.finalizers {
            if !ours.on(&latest).any(|other| other == name) {
                continue;
            }
            let outcome = cleanup(object.clone(), context.clone()).await;
            outcome.inspect_err(|_| ours.note(header, |_| Some(Note::Failed)))?;
            if ours.on(&latest).all(|other| other == name) {
                ours.note(header, |_| Some(Note::CleanedUp));
            }
            match self.take_off(name, latest, context).await? {
                Some(header) => latest = header,
                None => break,
            }
        }
        Ok(())
    }

    /// Removes one finalizer, and returns the object's new header unless it is gone.
    ///
    /// The patch tests the uid and each entry that it removes, since a test of the version would
    /// fail on any other change. If another controller has shifted the list meanwhile, this reads
    /// it again, so that the cleanup need not run again.
    async fn take_off(
        &self,
        name: &str,
        mut header: Header,
        context: &Context,
    ) -> Result<Option<Header>, BoxError> {
        let mut attempts = 1;
        loop {
            let mut finalizers: Vec<_> = header.finalizers().collect();
            let mut steps =
                vec![json!({"op": "test", "path": "/metadata/uid", "value": header.uid()})];
            while let Some(position) = finalizers.iter().position(|other| *other == name) {
                let path = format!("/metadata/finalizers/{position}");
                steps.push(
                    json!({"op": "test", "path": path, "value": finalizers.remove(position)}),
                );
                steps.push(json!({"op": "remove", "path": path}));
            }
            let error = match self.patch(&header, &Patch::json(&steps), context).await {
                Ok(answer) => return Ok(answer.map(|object| object.header().clone())),
                Err(error) => error,
            };
            let kind = error.downcast_ref().map(client::Error::kind);
            if kind != Some(ErrorKind::Invalid) || attempts == MAX_ATTEMPTS {
                return Err(error);
            }
            match live::<T>(&header, context).await? {
                Some(live) if live.finalizers().eq(header.finalizers()) => return Err(error),
                Some(live) => header = live,
                None => return Ok(None),
            }
            attempts += 1;
        }
    }

    /// Runs the follow-ups for the objects of the context's key that have left the cache.
    async fn run_follow_ups(&self, context: &Context) -> Result<(), BoxError> {
        let key = &context.run.key;
        while let Some(Departure {
            header, follow_up, ..
        }) = self.first_departure(key)
            && context.permit.covers(&header)
        {
            // A watch reports an object that stops matching its selectors as deleted.
            let live = match self.cache.has_selectors() {
                true => live::<T>(&header, context).await?,
                false => None,
            };
            match (&follow_up, live, &self.controller.on_deleted) {
                (FollowUp::CallOnDeleted(last), None, Some(gone))
                    if let Some(object) = last.downcast_ref::<Object<T>>() =>
                {
                    match gone(object.clone(), context.clone()).await {
                        // A terminal error must not block a new object of the same name.
                        Err(error) if is_terminal(&error) => {
                            tracing::error!(%error, "on_deleted failed, and is not retried");
                        }
                        outcome => outcome?,
                    }
                }
                (FollowUp::CheckFinalizers { is_untimely: true }, None, _) => {
                    self.finalizers.warn(&header, Loss::Skipped);
                }
                (FollowUp::CheckFinalizers { .. }, Some(live), _) if !self.is_back(&live) => {
                    self.finalizers.warn(&live, Loss::Stranded("selector"));
                }
                _ => {}
            }
            self.scheduler.with(|table| table.pop_departure(key));
        }
        Ok(())
    }

    pub(super) fn first_departure(&self, key: &Key) -> Option<Departure> {
        self.scheduler.with(|table| table.first_departure(key))
    }

    /// Whether an object that has left the cache is in it again, or is about to be.
    fn is_back(&self, live: &Header) -> bool {
        let query = self.cache.informer.query();
        self.cache.any.header(live.key()).is_some()
            || query.selected_fields().is_empty() && query.selected_labels().matches(live.labels())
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
                match live::<T>(header, context).await? {
                    Some(_) => Err(error.into()),
                    None => Ok(None),
                }
            }
            outcome => Ok(Some(outcome?)),
        }
    }
}

/// The object's header as the server has it now, unless the object is gone.
async fn live<T: 'static>(header: &Header, context: &Context) -> Result<Option<Header>, BoxError> {
    let live = context.live::<T, IgnoredAny>(header.key()).await?;
    let live = live.map(|object| object.header().clone());
    Ok(live.filter(|live| live.uid() == header.uid()))
}
