//! The units that a list or watch response is split into.

use crate::{Bookmark, Error, ListMeta, RawObject, Status};

/// One watch event, or one piece of a list.
#[derive(Debug)]
#[non_exhaustive]
pub enum Frame<'a> {
    /// An `ADDED` event, or an item of a list.
    Added(RawObject<'a>),
    /// A `MODIFIED` event.
    Modified(RawObject<'a>),
    /// A `DELETED` event, with the object's final state.
    Deleted(RawObject<'a>),
    /// An item or an event whose object has no `metadata.name`, as a faulty aggregated server may
    /// send. No cache can hold it, but the rest of the response is sound. The error has whatever
    /// else identifies the object.
    Nameless(Error),
    /// A `BOOKMARK` event.
    Bookmark(Bookmark),
    /// An `ERROR` event, after which the server ends the watch.
    Error(Status),
    /// The end of a list. Until this has arrived, the items so far may be only part of the list.
    ListEnd(ListMeta),
}
