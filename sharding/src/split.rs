//! Dividing the hash space among replicas: equally, or by the weight of observed keys.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::selector::SPACE;
use crate::{Error, ErrorKind, ShardField, ShardSelector, hash};

/// A balanced split builds every shard, so a mistyped count must not exhaust memory.
const MAX_BALANCED: u32 = 1 << 16;

impl ShardSelector {
    /// Shard `index` (from 0) of `count` equal, contiguous ranges that cover every hash once.
    ///
    /// Equal ranges suit uids, which are random. For namespaces, see [`balanced`](Self::balanced).
    ///
    /// Changing `count` moves most objects to another shard. If two replicas must never act on one
    /// object, stop all the old ones before a new one starts.
    #[doc(alias = "NewShardRangeSelector")]
    pub fn nth(field: ShardField, index: u32, count: u32) -> Result<Self, Error> {
        if index >= count {
            let message = match count.checked_sub(1) {
                Some(last) => {
                    format!("there is no shard {index} of {count}; they are numbered 0 to {last}")
                }
                None => "the number of shards must be at least 1".to_owned(),
            };
            return Err(Error::new(ErrorKind::InvalidShard, message));
        }
        let bound = |index: u32| SPACE * u128::from(index) / u128::from(count);
        Ok(Self::single(field, bound(index)..bound(index + 1)))
    }

    /// The shard of a StatefulSet's pod: `exporter-2` gets [`nth`](Self::nth) with index 2.
    ///
    /// `count` is the StatefulSet's `replicas`, and its ordinals must start at 0. Change the two
    /// together: this fails in a pod whose ordinal is not below `count`, and with too few pods the
    /// last shards have none.
    pub fn for_pod(field: ShardField, pod_name: &str, count: u32) -> Result<Self, Error> {
        let Some(index) = ordinal(pod_name) else {
            let message = format!(
                "the pod name {pod_name:?} does not end in an ordinal, as \"exporter-2\" does; \
                 run the replicas as a StatefulSet"
            );
            return Err(Error::new(ErrorKind::InvalidPodName, message));
        };
        Self::nth(field, index, count)
            .map_err(|error| Error::new(error.kind(), format!("pod {pod_name:?}: {error}")))
    }

    /// `count` contiguous shards (at most 65,536) that cover every hash once and share out `keys`.
    ///
    /// A key is a value of `field` with a weight, such as a namespace and its number of pods. The
    /// weights of a repeated key add up. Each shard's weight differs from an even share by at most
    /// the heaviest key's. The order of `keys` does not matter, but their content does: compute a
    /// split once and hand it to the replicas, since each would observe something different.
    ///
    /// The ranges also cover values that are not among `keys`, such as a namespace that is created
    /// later.
    pub fn balanced<K: AsRef<str>>(
        field: ShardField,
        keys: impl IntoIterator<Item = (K, u64)>,
        count: u32,
    ) -> Result<Vec<Self>, Error> {
        if !(1..=MAX_BALANCED).contains(&count) {
            let message = format!("cannot balance {count} shards; ask for 1 to {MAX_BALANCED}");
            return Err(Error::new(ErrorKind::InvalidShard, message));
        }
        let mut weights = BTreeMap::<u128, u128>::new();
        for (key, weight) in keys.into_iter().filter(|(_, weight)| *weight > 0) {
            *weights.entry(hash(key.as_ref()).into()).or_default() += u128::from(weight);
        }
        let bounds = balanced_bounds(&weights, count.into());
        Ok(bounds
            .windows(2)
            .map(|pair| Self::single(field, pair[0]..pair[1]))
            .collect())
    }

    fn single(field: ShardField, range: Range<u128>) -> Self {
        Self {
            field,
            ranges: vec![range],
        }
    }
}

fn ordinal(pod_name: &str) -> Option<u32> {
    let (set, digits) = pod_name.rsplit_once('-')?;
    let ordinal: u32 = digits.parse().ok()?;
    (!set.is_empty() && ordinal.to_string() == digits).then_some(ordinal)
}

/// `count + 1` strictly increasing bounds, from 0 to `SPACE`.
///
/// Each key goes to the shard in whose even share the middle of its weight lies. Every cut is then
/// within half a key of its ideal place, so every shard is within one key of even.
fn balanced_bounds(weights: &BTreeMap<u128, u128>, count: u128) -> Vec<u128> {
    let total: u128 = weights.values().sum();
    let mut bounds = vec![0];
    // Adds the missing lower bounds up to that of `shard`, spread evenly over a gap between keys.
    let mut cut = |gap: Range<u128>, shard: u128| {
        let first = bounds.len() as u128;
        for index in first..=shard {
            let step = (gap.end - gap.start) * (index - first + 1) / (shard - first + 2);
            // The server refuses an empty range, so each bound must exceed the last, even if that
            // moves it out of the gap and spoils the balance.
            let lowest = bounds[bounds.len() - 1] + 1;
            bounds.push((gap.start + step.max(1)).clamp(lowest, SPACE - (count - index)));
        }
    };
    let (mut previous, mut before) = (0, 0);
    for (&hash, &weight) in weights {
        cut(previous..hash, (2 * before + weight) * count / (2 * total));
        (previous, before) = (hash, before + weight);
    }
    cut(previous..SPACE, count - 1);
    bounds.push(SPACE);
    bounds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_increase_even_when_hashes_are_adjacent_or_extreme() {
        for hashes in [[0, 1, 2], [7, 8, 9], [SPACE - 3, SPACE - 2, SPACE - 1]] {
            for count in 1..20 {
                let bounds = balanced_bounds(&hashes.map(|hash| (hash, 1)).into(), count);
                assert_eq!(bounds.len() as u128, count + 1);
                assert!(bounds.is_sorted_by(|a, b| a < b), "{bounds:?}");
            }
        }
    }

    #[test]
    fn adjacent_hashes_can_be_parted() {
        assert_eq!(balanced_bounds(&[(7, 1), (8, 1)].into(), 2), [0, 8, SPACE]);
    }
}
