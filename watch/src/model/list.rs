//! The metadata that a server sends about a whole response: a watch's bookmarks and a list's
//! `metadata`.

use crate::ResourceVersion;

/// A `BOOKMARK` event, by which the server says that a watch has delivered every change up to a
/// version.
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
