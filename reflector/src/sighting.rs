//! Fingerprints, which tell whether two responses hold the same state of an object, without
//! decoding or keeping it. Relists, probes and checks compare by them.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use kinformer_watch::{Encoding, Header, Key, RawObject, ResourceVersion};

/// One state of one object, as an event or a list showed it.
#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub(crate) key: Key,
    pub(crate) version: ResourceVersion,
    pub(crate) fingerprint: Fingerprint,
}

/// Hashes of an object's uid and version, and of its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fingerprint {
    identity: u64,
    digest: Digest,
}

/// A hash of an object's bytes. The lowest bit tells their encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digest(u64);

/// How two states under one key relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    Same,
    /// They have the same uid and version, and other encodings.
    Incomparable,
    /// They have the same uid and version, and other content. No event tells of that.
    Amended,
    Different,
}

impl Sighting {
    pub(crate) fn of(raw: &RawObject<'_>, encoding: Encoding) -> Self {
        Self {
            key: raw.key().into(),
            version: raw.resource_version(),
            fingerprint: Fingerprint::of(raw, encoding),
        }
    }

    pub(crate) fn from_header(header: &Header, digest: Digest) -> Self {
        Self {
            key: header.key().clone(),
            version: header.resource_version().clone(),
            fingerprint: Fingerprint::new(header.uid(), header.resource_version(), digest),
        }
    }
}

impl Fingerprint {
    pub(crate) fn new(uid: &str, version: &ResourceVersion, digest: Digest) -> Self {
        // Without a version, only the content tells one state from another.
        let content = version.as_str().is_empty().then_some(digest.0);
        let identity = FixedState::default().hash_one((uid, version, content));
        Self { identity, digest }
    }

    pub(crate) fn of(raw: &RawObject<'_>, encoding: Encoding) -> Self {
        let digest = Digest::of(raw, encoding);
        Self::new(raw.uid(), &raw.resource_version(), digest)
    }
}

impl Likeness {
    /// Compares two states, where `None` is an object that does not exist.
    pub(crate) fn of(a: Option<Fingerprint>, b: Option<Fingerprint>) -> Self {
        match (a, b) {
            (None, None) => Self::Same,
            (Some(a), Some(b)) if a.identity == b.identity => match a.digest == b.digest {
                true => Self::Same,
                false if a.digest.is_comparable(b.digest) => Self::Amended,
                false => Self::Incomparable,
            },
            _ => Self::Different,
        }
    }
}

impl Digest {
    pub(crate) fn is_comparable(self, other: Self) -> bool {
        (self.0 ^ other.0) & 1 == 0
    }

    pub(crate) fn of(raw: &RawObject<'_>, encoding: Encoding) -> Self {
        Self(raw.digest() << 1 | u64::from(encoding == Encoding::Json))
    }
}

/// The version, if a watch can resume from it. From `""` or `"0"`, a watch starts wherever the
/// server likes.
pub(crate) fn resumable(version: ResourceVersion) -> Option<ResourceVersion> {
    (!matches!(version.as_str(), "" | "0")).then_some(version)
}

/// The version just below this one, if that is a number from which a watch can resume.
pub(crate) fn version_before(version: &ResourceVersion) -> Option<ResourceVersion> {
    let before = version.number()?.checked_sub(1)?;
    resumable(before.to_string().as_str().into())
}
