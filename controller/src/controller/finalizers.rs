//! Follows a controller's finalizers through the events of its objects.
//!
//! A cleanup runs only for an object that has the finalizer, and that the cache shows as being
//! deleted. Another writer can take the finalizer off, and an object can leave the cache with it.
//! This notices both, whatever the predicates say.

use std::collections::HashMap;
use std::sync::Arc;

use kinformer::watch::{Cacheable, Header, Key};
use parking_lot::Mutex;

use super::Controller;
use crate::caches::Cache;
use crate::scheme::Kind;
use crate::shared::Shared;

/// The uid that the controller's cache has under a key.
type UidOf = Box<dyn Fn(&Key) -> Option<String> + Send + Sync>;

pub(super) struct Finalizers {
    controller: String,
    names: Vec<String>,
    kind: Arc<Kind>,
    shared: Arc<Shared>,
    cached_uid: UidOf,
    /// By uid, and only for the few objects of which we know more than their cached state shows. The
    /// event of an object's leaving the cache removes its note.
    notes: Mutex<HashMap<String, Note>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Note {
    /// We have asked the server to add them, and no event has shown them yet.
    Requested,
    /// The object has had them, and its latest event lacks one.
    Owed,
    /// A cleanup has failed.
    Failed,
    /// Every cleanup has succeeded.
    CleanedUp,
}

/// Why a cleanup does not run.
pub(super) enum Loss {
    /// The object was deleted, and the finalizer was removed first.
    Skipped,
    /// It still has the finalizer, and has left this part of the controller's scope.
    Stranded(&'static str),
}

/// How an object left the cache, while it had one of our finalizers or should have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    /// It was not being deleted, or its cleanup had failed. If it is gone, a cleanup is lost.
    Untimely,
    /// It was being deleted. If it is gone, our predecessor may well have cleaned up.
    WhileDeleting,
    CleanedUp,
}

impl Finalizers {
    pub(super) fn new<T: Cacheable>(
        controller: &Controller<T>,
        kind: &Arc<Kind>,
        cache: &Arc<Cache<T>>,
        shared: &Arc<Shared>,
    ) -> Self {
        let cache = Arc::clone(cache);
        Self {
            controller: controller.name.clone(),
            names: controller.finalizers.iter().map(|f| f.0.clone()).collect(),
            kind: Arc::clone(kind),
            shared: Arc::clone(shared),
            cached_uid: Box::new(move |key| Some(cache.any.header(key)?.uid().into())),
            notes: Mutex::default(),
        }
    }

    /// Those of ours that the object has.
    pub(super) fn on<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a str> {
        (header.finalizers()).filter(|name| self.names.iter().any(|ours| ours == name))
    }

    /// Those of ours that the object lacks.
    pub(super) fn missing<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a str> {
        let names = self.names.iter().map(String::as_str);
        names.filter(|ours| !header.finalizers().any(|name| name == *ours))
    }

    /// Whether a worker must put a finalizer back, or run a cleanup.
    pub(super) fn need_turn(&self, object: &Header) -> bool {
        match object.is_deleting() {
            true => self.on(object).next().is_some(),
            false => self.notes.lock().contains_key(object.uid()),
        }
    }

    /// Changes an object's note, unless it has left the cache: no event would remove that note.
    pub(super) fn note(&self, object: &Header, next: impl FnOnce(Option<Note>) -> Option<Note>) {
        let (mut notes, uid) = (self.notes.lock(), object.uid());
        if (self.cached_uid)(object.key()).is_some_and(|cached| cached == uid) {
            let note = next(notes.remove(uid));
            notes.extend(note.map(|note| (uid.to_owned(), note)));
        }
    }

    /// Takes in an object's new state, and the one before it if there was any. Returns whether its
    /// finalizers [need a turn](Self::need_turn).
    pub(super) fn changed(&self, old: Option<&Header>, new: &Header) -> bool {
        if self.names.is_empty() {
            return false;
        }
        let mut notes = self.notes.lock();
        let note = notes.remove(new.uid());
        let is_whole = self.missing(new).next().is_none();
        // Once an object is being deleted, we or our predecessor take its finalizers off too.
        let had = |name| old.is_some_and(|o| !o.is_deleting() && self.on(o).any(|f| f == name));
        let is_dropped = !is_whole && note == Some(Note::Owed) || self.missing(new).any(had);
        let (kept, is_lost) = match (note, new.is_deleting()) {
            (Some(Note::Failed), true) if self.on(new).next().is_none() => (None, true),
            // An event from before the delete may still be on its way to us.
            (Some(Note::Failed | Note::CleanedUp), _) => (note, false),
            // The server lets nobody add a finalizer now.
            (_, true) => (None, is_dropped),
            (_, false) if is_dropped => (Some(Note::Owed), false),
            (_, false) => (note.filter(|_| !is_whole), false),
        };
        notes.extend(kept.map(|note| (new.uid().to_owned(), note)));
        drop(notes);
        if is_lost {
            self.warn(new, Loss::Skipped);
        }
        self.need_turn(new)
    }

    /// Says why a cleanup does not run, to the object's author and in the log.
    pub(super) fn warn(&self, object: &Header, loss: Loss) {
        let (controller, key) = (&self.controller, object.key());
        let (reason, note) = match loss {
            Loss::Skipped => (
                "CleanupSkipped",
                format!(
                    "the controller {controller:?} could not clean up before it was deleted: \
                     another writer has removed a finalizer of {:?}, or etcd was restored",
                    self.names
                ),
            ),
            Loss::Stranded(_) if self.on(object).next().is_none() => return,
            Loss::Stranded(scope) => (
                "FinalizerStranded",
                format!(
                    "it has left the {scope} of the controller {controller:?} with the finalizers \
                     {:?}, so a delete will wait until it is back, or they are removed by hand",
                    self.on(object).collect::<Vec<_>>()
                ),
            ),
        };
        tracing::warn!(controller, %key, "{note}");
        // The program's own Events must not use up the allowance for these.
        (self.shared.recorder.apart()).warning(&self.kind.reference(object), reason, note);
    }

    /// Takes in the last state of an object that has left the cache.
    pub(super) fn left(&self, last: &Header) -> Option<Exit> {
        if self.names.is_empty() {
            return None;
        }
        match self.notes.lock().remove(last.uid()) {
            Some(Note::Owed | Note::Failed) => Some(Exit::Untimely),
            Some(Note::CleanedUp) => Some(Exit::CleanedUp),
            _ if self.on(last).next().is_none() => None,
            _ if last.is_deleting() => Some(Exit::WhileDeleting),
            _ => Some(Exit::Untimely),
        }
    }
}
