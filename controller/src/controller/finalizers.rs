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
use crate::events::Occurrence;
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
    /// Only for the few objects whose cached state does not tell the whole story. The event of an
    /// object's leaving the cache removes its note.
    notes: Mutex<HashMap<Key, Note>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Note {
    /// We have asked the server to add them, and no event has shown them yet.
    Requested,
    /// Another writer has taken one off.
    Dropped,
    /// A cleanup has succeeded, and we are taking its finalizer off.
    CleanedUp,
}

/// Why a cleanup does not run.
pub(super) enum Loss {
    /// The object was deleted while it lacked the finalizer.
    Skipped,
    /// It still has the finalizer, and has left this part of the controller's scope.
    Stranded(&'static str),
}

/// How an object left the cache, if a cleanup may be lost by that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    /// It was not being deleted. So it has left the selectors, or lost its finalizer and is gone.
    Untimely,
    /// It was being deleted, and is gone unless it has left the selectors.
    WhileDeleting,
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
            cached_uid: Box::new(move |key| Some(cache.header(key)?.uid().into())),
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

    /// Whether we have put them on this key's object, and its events do not show them.
    pub(super) fn are_wanted_on(&self, key: &Key) -> bool {
        (self.notes.lock().get(key)).is_some_and(|note| *note != Note::CleanedUp)
    }

    /// Whether a worker must put a finalizer back, or run a cleanup.
    pub(super) fn need_turn(&self, object: &Header) -> bool {
        match object.is_deleting() {
            true => self.on(object).next().is_some(),
            false => self.are_wanted_on(object.key()),
        }
    }

    pub(super) fn requested(&self, object: &Header) {
        self.note(object, |old| old.unwrap_or(Note::Requested));
    }

    pub(super) fn cleaned_up(&self, object: &Header) {
        self.note(object, |_| Note::CleanedUp);
    }

    /// Notes nothing of an object that has left the cache, since no event would remove the note.
    fn note(&self, object: &Header, next: impl FnOnce(Option<Note>) -> Note) {
        let (mut notes, key) = (self.notes.lock(), object.key());
        if (self.cached_uid)(key).is_some_and(|uid| uid == object.uid()) {
            let note = next(notes.get(key).copied());
            notes.insert(key.clone(), note);
        }
    }

    /// Takes in an object's new state, and the one before it if there was any. Returns whether its
    /// finalizers [need a turn](Self::need_turn).
    pub(super) fn changed(&self, old: Option<&Header>, new: &Header) -> bool {
        if self.names.is_empty() {
            return false;
        }
        let (mut notes, key) = (self.notes.lock(), new.key());
        let note = notes.remove(key);
        // Once an object is being deleted, its finalizers are taken off by us, by our predecessor,
        // or by an administrator who means it.
        let had = |name| old.is_some_and(|o| !o.is_deleting() && self.on(o).any(|f| f == name));
        let is_dropped = (self.missing(new)).any(|name| note == Some(Note::Dropped) || had(name));
        let kept = match note {
            Some(Note::CleanedUp) if new.is_deleting() => note,
            _ if new.is_deleting() => None,
            _ if is_dropped => Some(Note::Dropped),
            // The event that added them may have been merged with one that dropped them.
            Some(Note::Requested) if self.missing(new).next().is_some() => note,
            _ => None,
        };
        notes.extend(kept.map(|note| (key.clone(), note)));
        drop(notes);
        // The server lets nobody add a finalizer to an object that is being deleted.
        if is_dropped && kept.is_none() {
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
                    "it was deleted after another writer had removed a finalizer of {:?}, so the \
                     controller {controller:?} could not run that cleanup",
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
        let occurrence = Occurrence::new(&self.kind, object, "Warning", reason, &note);
        self.shared.recorder.record(occurrence);
    }

    /// Takes in the last state of an object that has left the cache.
    pub(super) fn left(&self, last: &Header) -> Option<Exit> {
        if self.names.is_empty() {
            return None;
        }
        let note = self.notes.lock().remove(last.key());
        if note != Some(Note::Dropped) && self.on(last).next().is_none() {
            None
        } else if last.is_deleting() || note == Some(Note::CleanedUp) {
            Some(Exit::WhileDeleting)
        } else {
            Some(Exit::Untimely)
        }
    }
}
