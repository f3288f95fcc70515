//! The units that a list or watch response is split into.

use crate::{RawObject, ResourceVersion, Status};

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
    /// A `BOOKMARK` event.
    Bookmark(Bookmark),
    /// An `ERROR` event, after which the server ends the watch.
    Error(Status),
    /// The end of a list. Its items count only once this has arrived.
    ListEnd(ListMeta),
}

/// The server's word that a watch has delivered everything up to a version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub(crate) version: ResourceVersion,
    pub(crate) ends_initial_events: bool,
}

impl Bookmark {
    /// The annotation that is `"true"` on the bookmark that ends a watch-list.
    pub(crate) const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

    /// The version to resume from.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.version
    }

    /// Whether the events so far make up a complete watch-list.
    pub fn ends_initial_events(&self) -> bool {
        self.ends_initial_events
    }
}

/// The metadata of a list, or of one page of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListMeta {
    pub(crate) version: String,
    pub(crate) continue_token: String,
    pub(crate) shard_selector: Option<String>,
}

impl ListMeta {
    /// The version of the list. Resources that cannot be watched may have none.
    pub fn resource_version(&self) -> Option<ResourceVersion> {
        (!self.version.is_empty()).then(|| self.version.as_str().into())
    }

    /// The token that asks for the next page, unless this is the last.
    pub fn continue_token(&self) -> Option<&str> {
        Some(self.continue_token.as_str()).filter(|token| !token.is_empty())
    }

    /// The shard selector that the server says it applied.
    #[doc(alias = "shardInfo")]
    pub fn shard_selector(&self) -> Option<&str> {
        self.shard_selector.as_deref()
    }
}
