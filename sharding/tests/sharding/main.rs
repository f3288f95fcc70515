//! The crate's promises, through its public API.

mod parse;
mod split;

use kinformer_sharding::{Error, ShardSelector, hash};

const END: u128 = 1 << 64;

fn selector(ranges: &[(u128, u128)]) -> ShardSelector {
    let term = |(low, high): &(u128, u128)| {
        format!("shardRange(object.metadata.uid, '0x{low:016x}', '0x{high:016x}')")
    };
    ranges
        .iter()
        .map(term)
        .collect::<Vec<_>>()
        .join(" || ")
        .parse()
        .unwrap()
}

#[test]
fn the_hash_is_64_bit_fnv_1a() {
    assert_eq!(hash(""), 0xcbf29ce484222325);
    assert_eq!(hash("a"), 0xaf63dc4c8601ec8c);
    assert_eq!(hash("foobar"), 0x85944171f73967e8);
}

#[test]
fn the_lower_bound_is_inclusive_and_the_upper_exclusive() {
    let at = u128::from(hash("a"));
    assert!(selector(&[(at, at + 1)]).matches("", "a"));
    assert!(!selector(&[(0, at), (at + 1, END)]).matches("", "a"));
    assert!(selector(&[(0, 1), (END - 1, END)]).contains(u64::MAX));
}

#[test]
fn only_the_named_field_is_hashed() {
    let at = u128::from(hash("a"));
    let by_uid = selector(&[(at, at + 1)]);
    let by_namespace: ShardSelector = by_uid
        .to_string()
        .replace("uid", "namespace")
        .parse()
        .unwrap();
    assert!(by_uid.matches("b", "a") && !by_uid.matches("a", "b"));
    assert!(by_namespace.matches("a", "b") && !by_namespace.matches("b", "a"));
}

#[test]
fn public_types_cross_threads() {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<ShardSelector>();
    send_and_sync::<Error>();
}
