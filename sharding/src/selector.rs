//! The selector itself: its ranges, its hash and its printed form.

use std::fmt;
use std::hash::Hasher;
use std::ops::Range;

use fnv::FnvHasher;

/// One past the largest hash. It is a valid upper bound, which is why bounds are `u128`.
pub(crate) const SPACE: u128 = 1 << 64;

/// The objects whose uid or namespace [`hash`]es into one of some ranges.
///
/// Its text is `shardRange(FIELD, 'LOW', 'HIGH')`, or up to 1,000 of those joined by `||`:
///
/// - `FIELD` is `object.metadata.uid` or `object.metadata.namespace`, the same in every range.
/// - `LOW` is inclusive and less than `HIGH`, which is exclusive.
/// - A bound is `0x` and exactly 16 lowercase hex digits, or `0x10000000000000000` for the end, in
///   single or double quotes.
///
/// The server reads a selector with a CEL parser, which takes more spellings than `parse` does, and
/// more ranges. `parse` reports a mistake with its position, where the server would answer 500.
///
/// Ranges keep the order in which they were written, so a selector prints exactly as the server
/// echoes it in `shardInfo`, and two are equal if they print alike.
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "shardSelector", alias = "shardRange")]
pub struct ShardSelector {
    pub(crate) field: ShardField,
    /// Never empty; in each, `start < end <= SPACE`.
    pub(crate) ranges: Vec<Range<u128>>,
}

impl ShardSelector {
    /// Selects ranges of [`hash`]es, for a program that divides the space in a way of its own.
    /// `None` if there is no range, or one is empty or ends beyond 2^64.
    pub fn from_ranges(field: ShardField, ranges: Vec<Range<u128>>) -> Option<Self> {
        let is_valid = |range: &Range<u128>| range.start < range.end && range.end <= SPACE;
        (!ranges.is_empty() && ranges.iter().all(is_valid)).then_some(Self { field, ranges })
    }

    /// The field that is hashed.
    pub fn field(&self) -> ShardField {
        self.field
    }

    /// Whether an object is in this shard. A cluster-scoped object has the namespace `""`.
    pub fn matches(&self, namespace: &str, uid: &str) -> bool {
        self.contains(hash(match self.field {
            ShardField::Uid => uid,
            ShardField::Namespace => namespace,
        }))
    }

    /// Whether a [`hash`] falls in one of the ranges.
    pub fn contains(&self, hash: u64) -> bool {
        self.ranges
            .iter()
            .any(|range| range.contains(&u128::from(hash)))
    }
}

impl fmt::Display for ShardSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field.path();
        let mut separator = "";
        for Range { start, end } in &self.ranges {
            write!(
                f,
                "{separator}shardRange({field}, '{start:#018x}', '{end:#018x}')"
            )?;
            separator = " || ";
        }
        Ok(())
    }
}

impl fmt::Debug for ShardSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardSelector({self})")
    }
}

/// The field of an object that decides its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShardField {
    /// Spreads objects evenly, but an owner and its children may land in different shards.
    Uid,
    /// Keeps a namespace together, across resources. Cluster-scoped objects all fall in one shard.
    Namespace,
}

impl ShardField {
    pub(crate) const ALL: [Self; 2] = [Self::Uid, Self::Namespace];

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Uid => "object.metadata.uid",
            Self::Namespace => "object.metadata.namespace",
        }
    }
}

/// Where a uid or namespace falls in the hash space: its 64-bit FNV-1a.
pub fn hash(value: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(value.as_bytes());
    hasher.finish()
}
