//! An ordered map that allocates nothing for one entry, which is what most owners have.

use std::collections::BTreeMap;

pub(super) struct SmallMap<K, V> {
    /// The entry with the lowest key. `None` only if the map is empty.
    first: Option<(K, V)>,
    rest: BTreeMap<K, V>,
}

impl<K: Ord, V> SmallMap<K, V> {
    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(super) fn first(&self) -> Option<&(K, V)> {
        self.first.as_ref()
    }

    pub(super) fn first_mut(&mut self) -> Option<(&K, &mut V)> {
        self.first.as_mut().map(|(key, value)| (&*key, value))
    }

    pub(super) fn remove_first(&mut self) {
        self.first = self.rest.pop_first();
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        if self.first.as_ref()?.0 != *key {
            return self.rest.remove(key);
        }
        std::mem::replace(&mut self.first, self.rest.pop_first()).map(|(_, value)| value)
    }

    pub(super) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        if let Some((lowest, value)) = self.first.take_if(|(lowest, _)| key < *lowest) {
            self.rest.insert(lowest, value);
        }
        if self.first.as_ref().is_some_and(|(lowest, _)| *lowest < key) {
            return self.rest.entry(key).or_insert_with(make);
        }
        &mut self.first.get_or_insert_with(|| (key, make())).1
    }

    /// Removes every entry, in order of key.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = (K, V)> + use<K, V> {
        (self.first.take().into_iter()).chain(std::mem::take(&mut self.rest))
    }
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self {
            first: None,
            rest: BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Op {
        Insert(u8),
        Remove(u8),
        RemoveFirst,
        Drain,
    }

    fn op() -> impl Strategy<Value = Op> {
        prop_oneof![
            11 => (0..5_u8).prop_map(Op::Insert),
            5 => (0..5_u8).prop_map(Op::Remove),
            3 => Just(Op::RemoveFirst),
            1 => Just(Op::Drain),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 256,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_behaves_as_a_btree_map(ops in vec(op(), 0..100)) {
            let (mut map, mut model) = (SmallMap::default(), BTreeMap::new());
            for (step, op) in ops.into_iter().enumerate() {
                match op {
                    Op::Insert(key) => prop_assert_eq!(
                        map.get_or_insert_with(key, || step),
                        model.entry(key).or_insert(step)
                    ),
                    Op::Remove(key) => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                    Op::RemoveFirst => {
                        map.remove_first();
                        model.pop_first();
                    }
                    Op::Drain => prop_assert!(map.drain().eq(std::mem::take(&mut model))),
                }
                prop_assert_eq!(map.len(), model.len());
                prop_assert_eq!(map.first_mut(), model.iter_mut().next());
            }
        }
    }
}
