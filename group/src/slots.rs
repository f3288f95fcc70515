//! The hash space, cut into 1,024 equal slots. A slot is the unit that replicas own and hand over.

use std::ops::{BitAnd, BitOr, Range};

use kinformer::sharding::{ShardField, ShardSelector, hash};
use kinformer::watch::Header;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Part of the stored format. Shares differ by at most one slot, which is within 25% of even for up
/// to 256 replicas, and a share has at most 512 ranges, which fits in a `shardSelector`.
pub(crate) const SLOTS: usize = 1024;
const SHIFT: u32 = u64::BITS - SLOTS.ilog2();

/// The slot of an object: the top ten bits of its hash.
pub(crate) fn slot_of(field: ShardField, header: &Header) -> usize {
    slot_of_value(match field {
        ShardField::Namespace => header.key().namespace().unwrap_or_default(),
        _ => header.uid(),
    })
}

/// The slot of a uid or a namespace.
pub(crate) fn slot_of_value(value: &str) -> usize {
    (hash(value) >> SHIFT) as usize
}

/// A set of slots. In JSON it is a list of `[start, end)` pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SlotSet([u64; SLOTS / 64]);

impl SlotSet {
    pub(crate) const ALL: Self = Self([u64::MAX; SLOTS / 64]);

    pub(crate) fn contains(&self, slot: usize) -> bool {
        self.0[slot / 64] & (1 << (slot % 64)) != 0
    }

    pub(crate) fn insert(&mut self, slot: usize) {
        self.0[slot / 64] |= 1 << (slot % 64);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The part of the hash space that it covers, from 0 to 1.
    pub(crate) fn fraction(&self) -> f64 {
        self.len() as f64 / SLOTS as f64
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        (self.0.iter().enumerate())
            .filter(|(_, word)| **word != 0)
            .flat_map(|(index, _)| index * 64..(index + 1) * 64)
            .filter(|&slot| self.contains(slot))
    }

    /// The stretches of adjacent slots, in order.
    pub(crate) fn runs(&self) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for slot in self.iter() {
            match runs.last_mut() {
                Some(run) if run.end == slot => run.end += 1,
                _ => runs.push(slot..slot + 1),
            }
        }
        runs
    }

    /// Selects the objects in these slots. A selector cannot be empty, so the empty set selects the
    /// single hash 0.
    pub(crate) fn selector(&self, field: ShardField) -> ShardSelector {
        let bound = |slot: usize| (slot as u128) << SHIFT;
        let mut ranges: Vec<_> = (self.runs().into_iter())
            .map(|run| bound(run.start)..bound(run.end))
            .collect();
        if ranges.is_empty() {
            ranges.push(0..1);
        }
        ShardSelector::from_ranges(field, ranges).expect("runs are not empty, and end by 2^64")
    }
}

impl BitOr for SlotSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl BitAnd for SlotSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl FromIterator<usize> for SlotSet {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

impl Serialize for SlotSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.runs().iter().map(|run| (run.start, run.end)))
    }
}

impl<'de> Deserialize<'de> for SlotSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let runs = Vec::<(usize, usize)>::deserialize(deserializer)?;
        if runs.len() > SLOTS || runs.iter().any(|&(start, end)| start >= end || end > SLOTS) {
            return Err(D::Error::custom("not a list of ranges of slots"));
        }
        Ok(runs.iter().flat_map(|&(start, end)| start..end).collect())
    }
}

#[cfg(test)]
mod tests {
    use kinformer::Object;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_set_and_its_selector_hold_the_same_objects() {
        let mut rng = fastrand::Rng::with_seed(1);
        for density in [0.0, 0.01, 0.5, 1.0] {
            let set: SlotSet = (0..SLOTS).filter(|_| rng.f64() < density).collect();
            let text = serde_json::to_string(&set).unwrap();
            assert_eq!(serde_json::from_str::<SlotSet>(&text).unwrap(), set);
            for field in [ShardField::Uid, ShardField::Namespace] {
                let selector: ShardSelector = set.selector(field).to_string().parse().unwrap();
                for _ in 0..500 {
                    let [uid, namespace] = [(); 2].map(|()| format!("{:x}", rng.u64(..)));
                    let meta =
                        json!({"metadata": {"name": "a", "uid": uid, "namespace": namespace}});
                    let object = Object::<Value>::from_json(meta.to_string().as_bytes()).unwrap();
                    let slot = slot_of(field, object.header());
                    assert_eq!(selector.matches(&namespace, &uid), set.contains(slot));
                }
            }
        }
    }
}
