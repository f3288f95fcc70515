//! Tells whether two values are equal, without keeping either.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// A hash of any JSON value, in which the order of an object's members plays no part.
///
/// It is taken as the value is read, so it needs no memory. It is seeded at random, so nobody can
/// choose values that collide, and it says nothing about a value outside this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    /// The fingerprint of `null`, which Kubernetes does not tell from an absent field.
    pub(crate) fn absent() -> Self {
        Self::of("null", ())
    }

    fn of(kind: &str, value: impl Hash) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one((kind, value)))
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Hasher)
    }
}

struct Hasher;

impl<'de> Visitor<'de> for Hasher {
    type Value = Fingerprint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Fingerprint, E> {
        Ok(Fingerprint::absent())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("bool", value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("integer", i128::from(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("integer", i128::from(value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("float", value.to_bits()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Fingerprint, E> {
        Ok(Fingerprint::of("string", value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Fingerprint, A::Error> {
        let mut all = Fingerprint::of("array", ());
        while let Some(element) = elements.next_element::<Fingerprint>()? {
            all = Fingerprint::of("element", (all, element));
        }
        Ok(all)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Fingerprint, A::Error> {
        let mut sum = 0_u64;
        while let Some(member) = members.next_entry::<Fingerprint, Fingerprint>()? {
            sum = sum.wrapping_add(Fingerprint::of("member", member).0);
        }
        Ok(Fingerprint::of("object", sum))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn of(json: &str) -> Fingerprint {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn fingerprints_are_equal_exactly_when_values_are() {
        assert_eq!(
            of(r#"{"a":1,"b":["x"]}"#),
            of(r#"{ "b":["\u0078"], "a":1 }"#)
        );
        let distinct = r#"null 0 "0" false [] {} [[]] [1,2] [2,1] {"a":1,"b":2} {"a":2,"b":1}"#;
        let fingerprints: HashSet<_> = distinct.split(' ').map(of).collect();
        assert_eq!(fingerprints.len(), distinct.split(' ').count());
    }
}
