use kinformer_sharding::ShardField::{Namespace, Uid};
use kinformer_sharding::{ErrorKind, ShardField, ShardSelector};

use crate::{END, selector};

fn equal(field: ShardField, count: u32) -> Vec<ShardSelector> {
    (0..count)
        .map(|index| ShardSelector::nth(field, index, count).unwrap())
        .collect()
}

fn loads(shards: &[ShardSelector], keys: &[(String, u64)]) -> Vec<u128> {
    let load = |shard: &ShardSelector| {
        keys.iter()
            .filter(|(key, _)| shard.matches(key, ""))
            .map(|(_, w)| u128::from(*w))
            .sum()
    };
    shards.iter().map(load).collect()
}

#[test]
fn equal_shards_cover_the_space_once() {
    for count in 1..200 {
        assert_eq!(ShardSelector::check_coverage(&equal(Uid, count)), Ok(()));
    }
    assert_eq!(
        equal(Uid, 3)[1],
        selector(&[(0x5555555555555555, 0xaaaaaaaaaaaaaaaa)])
    );
    assert!(
        ShardSelector::nth(Uid, u32::MAX - 1, u32::MAX)
            .unwrap()
            .contains(u64::MAX)
    );
}

#[test]
fn impossible_shards_are_refused() {
    for (index, count) in [(0, 0), (3, 3), (u32::MAX, u32::MAX)] {
        let error = ShardSelector::nth(Uid, index, count).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidShard);
    }
    for count in [0, u32::MAX] {
        let error = ShardSelector::balanced(Uid, [("a", 1)], count).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidShard);
    }
}

#[test]
fn a_pod_takes_the_shard_of_its_ordinal() {
    assert_eq!(
        ShardSelector::for_pod(Uid, "my-app-12", 16),
        ShardSelector::nth(Uid, 12, 16)
    );
    let kind = |name| ShardSelector::for_pod(Uid, name, 3).unwrap_err().kind();
    assert_eq!(kind("app-3"), ErrorKind::InvalidShard);
    for name in [
        "",
        "app",
        "app-",
        "-1",
        "app-01",
        "app-+1",
        "app-7d4b9-x2x9z",
        "app-99999999999",
    ] {
        assert_eq!(kind(name), ErrorKind::InvalidPodName, "{name}");
    }
}

#[test]
fn balancing_evens_out_names_that_clump() {
    let keys: Vec<_> = (0..100).map(|n| (format!("team-{n}"), 1)).collect();
    assert_eq!(loads(&equal(Namespace, 4), &keys), [0, 90, 0, 10]);
    let shards = ShardSelector::balanced(Namespace, keys.clone(), 4).unwrap();
    assert_eq!(loads(&shards, &keys), [25; 4]);
}

#[test]
fn balancing_nothing_gives_equal_shards() {
    assert_eq!(
        ShardSelector::balanced(Uid, [("idle", 0)], 7),
        Ok(equal(Uid, 7))
    );
}

#[test]
fn a_repeated_key_adds_up() {
    let balanced = |keys: &[(&str, u64)]| ShardSelector::balanced(Uid, keys.iter().copied(), 3);
    let repeated = balanced(&[("a", 1), ("b", 1), ("c", 1), ("a", 9)]);
    assert_eq!(repeated, balanced(&[("a", 10), ("b", 1), ("c", 1)]));
    assert_ne!(repeated, balanced(&[("a", 1), ("b", 1), ("c", 1)]));
}

#[test]
fn balanced_shards_are_valid_and_within_one_key_of_even() {
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.u32(1..20);
        let shift = rng.u32(..64);
        let mut keys: Vec<_> = (0..rng.usize(1..60))
            .map(|n| (format!("ns-{seed}-{n}"), rng.u64(..) >> rng.u32(shift..64)))
            .collect();
        let shards = ShardSelector::balanced(Namespace, keys.clone(), count).unwrap();

        assert_eq!(shards.len(), count as usize);
        assert_eq!(ShardSelector::check_coverage(&shards), Ok(()));
        for shard in &shards {
            assert_eq!(shard.to_string().parse().as_ref(), Ok(shard));
        }
        let loads = loads(&shards, &keys);
        let total: u128 = loads.iter().sum();
        let heaviest = u128::from(keys.iter().map(|(_, weight)| *weight).max().unwrap());
        let n = u128::from(count);
        assert!(
            loads
                .iter()
                .all(|load| (load * n).abs_diff(total) <= heaviest * n),
            "seed {seed}"
        );

        rng.shuffle(&mut keys);
        assert_eq!(ShardSelector::balanced(Namespace, keys, count), Ok(shards));
    }
}

#[test]
fn coverage_errors_say_where() {
    let message = |shards: &[_]| {
        ShardSelector::check_coverage(shards)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        message(&[]),
        "no shard holds the hashes from 0x0000000000000000 up to 0x10000000000000000"
    );
    assert_eq!(
        message(&[selector(&[(0, 9)]), selector(&[(5, END)])]),
        "shards 0 and 1 both hold the hashes from 0x0000000000000005 up to 0x0000000000000009",
    );
    let mixed = [equal(Uid, 2).remove(0), equal(Namespace, 2).remove(1)];
    assert_eq!(
        ShardSelector::check_coverage(&mixed).unwrap_err().kind(),
        ErrorKind::MixedFields
    );
}

#[test]
fn coverage_agrees_with_counting_the_owners_of_each_hash() {
    let mut rng = fastrand::Rng::with_seed(2);
    let step = END / 4;
    for _ in 0..5000 {
        let mut shards = Vec::new();
        for _ in 0..rng.usize(1..4) {
            let ranges: Vec<_> = (0..rng.usize(1..4))
                .map(|_| {
                    let low = rng.u128(..4);
                    (low * step, rng.u128(low + 1..=4) * step)
                })
                .collect();
            shards.push(selector(&ranges));
        }
        let expected = (0..4).find_map(|n| {
            match shards
                .iter()
                .filter(|shard| shard.contains((n * step) as u64))
                .count()
            {
                0 => Some(ErrorKind::Gap),
                1 => None,
                _ => Some(ErrorKind::Overlap),
            }
        });
        let found = ShardSelector::check_coverage(&shards)
            .err()
            .map(|error| error.kind());
        assert_eq!(found, expected, "{shards:?}");
    }
}
