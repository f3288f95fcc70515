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

use serde::de::DeserializeOwned;

use crate::watch::{Cacheable, Error, Header};
use crate::{Event, FieldPath, Object};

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
    let paths: Vec<FieldPath> = paths.into_iter().collect();
    compared(move |old, new| {
        let mut verdicts = paths.iter().map(|path| path.differs(old, new));
        verdicts
            .find(|verdict| *verdict != Ok(false))
            .unwrap_or(Ok(false))
    })
}

/// Refuses an update of a packed object whose [view](Object::view) as `V` is equal before and after.
///
/// An update that cannot be read as `V` is passed, and the first such is logged as an error. Call
/// [`check_view`](crate::watch::check_view) at startup to find a misspelt field early.
///
/// ```
/// use kinformer::watch::Packed;
/// use kinformer::{Subscription, predicate};
///
/// #[derive(serde::Deserialize, PartialEq)]
/// struct Phase {
///     status: Status,
/// }
/// #[derive(serde::Deserialize, PartialEq)]
/// struct Status {
///     phase: Option<String>,
/// }
///
/// fn phases(pods: Subscription<Packed<()>>) -> Subscription<Packed<()>> {
///     pods.predicate(predicate::view_changed::<Phase, _>())
/// }
/// ```
pub fn view_changed<V, T>() -> impl Fn(&Event<T>) -> bool + Send + Sync + 'static
where
    V: DeserializeOwned + PartialEq + 'static,
    T: Cacheable,
{
    // A handle keeps what a view unpacks, so each is read through a clone.
    let view = |object: &Object<T>| object.clone().view::<V>();
    compared(move |old, new| Ok(view(old)? != view(new)?))
}

/// Passes an update if `differ` says so, or fails.
fn compared<T: 'static>(
    differ: impl Fn(&Object<T>, &Object<T>) -> Result<bool, Error> + Send + Sync + 'static,
) -> impl Fn(&Event<T>) -> bool + Send + Sync + 'static {
    let complaint = Once::new();
    move |event| {
        let Event::Updated { old, new } = event else {
            return true;
        };
        differ(old, new).unwrap_or_else(|error| {
            complaint.call_once(|| tracing::error!("cannot compare {}: {error}", new.key()));
            true
        })
    }
}

fn changed<T>(event: &Event<T>, differ: fn(&Header, &Header) -> bool) -> bool {
    match event {
        Event::Updated { old, new } => differ(old.header(), new.header()),
        _ => true,
    }
}
