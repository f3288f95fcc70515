//! The one place that decides which of a kind's objects a cache holds: in which namespaces, and whether
//! all, a fixed shard, or this replica's share of a group.
//!
//! A controller asks for a `Subset`. A cache of a share keeps a `Share`, which tells it whether a
//! read that finds nothing can be trusted.

use kinformer::client::ApiResource;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{Header, KeyRef, LabelSelector};
use kinformer::{CacheSpec, Query};
use kinformer_group::Fence;

use crate::scheme::Kind;
use crate::shared::Shared;

/// Where namespaced kinds are cached.
pub(crate) enum Namespaces {
    All,
    Named(Vec<String>),
    Matching(LabelSelector),
}

/// What a controller asks for.
#[derive(Clone)]
pub(crate) enum Subset {
    All,
    Shard(ShardSelector),
    /// The objects that this replica owns in its group.
    Share,
    /// The objects whose controller this replica owns.
    Children,
}

/// Tells what a cache that follows this replica's share can answer for.
pub(super) struct Share {
    fence: Fence,
    by_controller: bool,
}

impl Subset {
    /// What to ask the manager's factory for. Outside a group, a share is everything.
    pub(super) fn spec(
        self,
        shared: &Shared,
        kind: &Kind,
        api: &ApiResource,
    ) -> (CacheSpec, Option<Share>) {
        let mut query = Query::from(api.resource().clone());
        if let (Namespaces::Named(names), true) = (&shared.namespaces, api.is_namespaced()) {
            query = query.namespaces(names);
        }
        if shared.are_packed {
            query = query.packed();
        }
        query = (kind.narrow)(query);

        let share = match (self, &shared.member) {
            (Self::Shard(shard), _) => {
                query = query.shard(shard);
                None
            }
            (Self::All, _) | (_, None) => None,
            (subset, Some(member)) => Some(Share {
                fence: member.fence().clone(),
                // By namespace, children are already with their owner.
                by_controller: matches!(subset, Self::Children)
                    && member.fence().field() != Some(ShardField::Namespace),
            }),
        };
        if share.as_ref().is_some_and(|share| share.by_controller) {
            query = query.shard_by_controller();
        }

        let may_follow = api.is_namespaced() && query.selected_namespaces().is_none();
        let mut spec = CacheSpec::from(query);
        if let (Namespaces::Matching(selector), true) = (&shared.namespaces, may_follow) {
            spec = spec.namespaces_matching(selector.clone());
        }
        (if share.is_some() { spec.share() } else { spec }, share)
    }
}

impl Share {
    /// Whether an object with this key would be cached if it existed. In a group by uid that is
    /// never known, since a key has no uid.
    pub(super) fn covers(&self, key: KeyRef<'_>) -> bool {
        self.fence.field() == Some(ShardField::Namespace)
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
