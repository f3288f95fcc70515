//! Which of a kind's objects a cache holds: all, a fixed shard, or this replica's share of a group.
//!
//! A controller asks for a `Portion`. A cache of a share keeps a `Share`, which tells it whether a
//! read that finds nothing can be trusted.

use std::sync::Arc;

use kinformer::Query;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{Header, KeyRef};
use kinformer_group::Member;
use kinformer_group::internal::Fence;

/// What a controller asks for.
#[derive(Clone)]
pub(crate) enum Portion {
    Whole,
    Shard(ShardSelector),
    /// The objects that this replica owns in its group.
    Share,
    /// The objects whose controller this replica owns.
    Children,
}

/// Tells what a cache that follows this replica's share can answer for.
pub(super) struct Share {
    fence: Arc<Fence>,
    by_controller: bool,
}

impl Portion {
    /// The query to build the informer with. A share is not part of it, since the group sets that
    /// while the informer runs.
    pub(super) fn apply(self, query: Query, member: Option<&Member>) -> (Query, Option<Share>) {
        let (fence, is_children) = match (self, member) {
            (Self::Shard(shard), _) => return (query.shard(shard), None),
            (Self::Whole, _) | (_, None) => return (query, None),
            (Self::Share, Some(member)) => (Arc::clone(member.fence()), false),
            (Self::Children, Some(member)) => (Arc::clone(member.fence()), true),
        };
        // By namespace, children are already with their owner, and the server can do the filtering.
        let by_controller = is_children && fence.field() != ShardField::Namespace;
        let query = if by_controller {
            query.shard_by_controller()
        } else {
            query
        };
        (
            query,
            Some(Share {
                fence,
                by_controller,
            }),
        )
    }
}

impl Share {
    /// Whether an object with this key would be cached if it existed. In a group by uid that is
    /// never known, since a key has no uid.
    pub(super) fn covers(&self, key: KeyRef<'_>) -> bool {
        self.fence.field() == ShardField::Namespace
            && self.fence.holds(key.namespace().unwrap_or_default())
    }

    /// Whether every child of `owner` is cached.
    pub(super) fn covers_children_of(&self, owner: &Header) -> bool {
        match self.by_controller {
            true => self.fence.holds(owner.uid()),
            false => owner.key().namespace().is_some() && self.covers(owner.key().into()),
        }
    }
}
