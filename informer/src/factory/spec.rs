//! What a user asks a factory for: [`CacheSpec`] says which informer, and [`Need`] how much the
//! program depends on it.

use crate::Query;
use crate::watch::LabelSelector;

/// A query, and the parts of an informer's scope that its [`Factory`](crate::Factory) keeps up to
/// date. A plain [`Query`] converts into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct CacheSpec {
    pub(super) query: Query,
    pub(super) namespaces: Option<LabelSelector>,
    pub(super) is_share: bool,
}

impl CacheSpec {
    /// Caches the namespaces whose labels match, as those come and go, in place of the query's.
    pub fn namespaces_matching(mut self, selector: LabelSelector) -> Self {
        self.namespaces = Some(selector);
        self
    }

    /// Caches only [this replica's share](crate::Factory::set_share), in place of the query's
    /// shard. For children that follow their owner, give the query
    /// [`shard_by_controller`](Query::shard_by_controller).
    pub fn share(mut self) -> Self {
        self.is_share = true;
        self
    }
}

impl From<Query> for CacheSpec {
    fn from(query: Query) -> Self {
        Self {
            query,
            namespaces: None,
            is_share: false,
        }
    }
}

/// How much a program depends on an informer, which decides how long
/// [`Factory::catch_up`](crate::Factory::catch_up) waits for it. Of several users' needs, the greatest
/// counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Need {
    /// The program can do without it, and its readers check its status. It is waited for 2 s at
    /// most.
    Optional,
    /// Its readers check its status. It is waited for until each namespace that has been listed has
    /// caught up or is refused, so one that is refused, or has yet to be listed, holds up only
    /// those readers. A shard group also waits until one namespace can be read.
    Checked,
    /// Its readers take whatever it holds, though with several namespaces they must still check the
    /// status. It is waited for until each namespace has caught up or is refused, and at least one
    /// can be read.
    Required,
}
