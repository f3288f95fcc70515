//! Ready-made filters for [`Subscription::predicate`](crate::Subscription::predicate).
//!
//! Each judges updates alone, and lets every other event through. Combine them in a closure:
//!
//! ```
//! use kinformer::Subscription;
//! use kinformer::predicate::{generation_changed, labels_changed};
//!
//! fn spec_or_labels<T: 'static>(events: Subscription<T>) -> Subscription<T> {
//!     events.predicate(|event| generation_changed(event) || labels_changed(event))
//! }
//! ```

use std::sync::Once;

use crate::watch::{Cacheable, Header};
use crate::{Event, FieldPath};

/// Refuses an update that leaves `metadata.generation` as it was, such as a write of status.
///
/// A kind that keeps no generation, such as ConfigMap, has all its updates passed.
#[doc(alias = "GenerationChangedPredicate")]
pub fn generation_changed<T>(event: &Event<T>) -> bool {
    changed(event, |old, new| {
        old.generation() != new.generation() || new.generation() == 0
    })
}

/// Refuses an update that leaves the labels as they were.
#[doc(alias = "LabelChangedPredicate")]
pub fn labels_changed<T>(event: &Event<T>) -> bool {
    changed(event, |old, new| old.labels() != new.labels())
}

/// Refuses an update of a packed object that leaves the values at all of `paths` as they were.
///
/// A path that cannot be read, such as a misspelt one, passes every update, and is logged once as
/// an error. Call [`FieldPath::check`] at startup to find such a path early.
pub fn fields_changed<T: Cacheable>(
    paths: impl IntoIterator<Item = FieldPath>,
) -> impl Fn(&Event<T>) -> bool + Send + Sync + 'static {
    let (paths, complaint) = (paths.into_iter().collect::<Vec<_>>(), Once::new());
    move |event| {
        let Event::Updated { old, new } = event else {
            return true;
        };
        paths.iter().any(|path| {
            path.differs(old, new).unwrap_or_else(|error| {
                complaint.call_once(|| tracing::error!("cannot compare {}: {error}", new.key()));
                true
            })
        })
    }
}

fn changed<T>(event: &Event<T>, differ: fn(&Header, &Header) -> bool) -> bool {
    match event {
        Event::Updated { old, new } => differ(old.header(), new.header()),
        _ => true,
    }
}
