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

use crate::Event;
use crate::watch::Header;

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

fn changed<T>(event: &Event<T>, differ: fn(&Header, &Header) -> bool) -> bool {
    match event {
        Event::Updated { old, new } => differ(old.header(), new.header()),
        _ => true,
    }
}
