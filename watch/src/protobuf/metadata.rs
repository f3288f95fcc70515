//! Reads `ObjectMeta` and `ListMeta` by their field numbers, without decoding the rest.

use std::borrow::Cow;
use std::ops::Range;

use super::envelope::broken;
use super::leaf::text;
use super::unsupported::Unsupported;
use super::wire::{Records, bytes_tag, integer, pick, varint_tag};
use crate::model::header::{Details, Identity, OwnerFields, push_entry};
use crate::{Bookmark, Error, ListMeta, varint};

/// The tag of `metadata`, which is field 1 of every kind.
pub(crate) const METADATA: u32 = bytes_tag(1);

pub(crate) const NAME: u32 = bytes_tag(1);
pub(crate) const NAMESPACE: u32 = bytes_tag(3);
const UID: u32 = bytes_tag(5);
const RESOURCE_VERSION: u32 = bytes_tag(6);
const GENERATION: u32 = varint_tag(7);
const DELETION_TIMESTAMP: u32 = bytes_tag(9);
const LABELS: u32 = bytes_tag(11);
const ANNOTATIONS: u32 = bytes_tag(12);
const OWNER_REFERENCES: u32 = bytes_tag(13);
const FINALIZERS: u32 = bytes_tag(14);
const MANAGED_FIELDS: u32 = bytes_tag(17);

/// Splits an object into its metadata and what follows.
fn split(object: &[u8]) -> Result<(&[u8], &[u8]), Unsupported> {
    let mut records = Records(object);
    let metadata = records.take(METADATA)?.ok_or(Unsupported::Malformed)?;
    Ok((metadata, records.0))
}

pub(crate) fn peek(object: &[u8]) -> Result<Identity<'_>, Error> {
    let [name, namespace, uid, version] = split(object)
        .and_then(|(metadata, _)| pick(metadata, [NAME, NAMESPACE, UID, RESOURCE_VERSION]))
        .map_err(broken("an object's metadata"))?;
    Ok(Identity {
        namespace: text(namespace),
        name: text(name),
        uid: text(uid),
        version: text(version),
    })
}

/// Reads the rest of the header, and returns the bytes to decode: without `managedFields` unless
/// they are to be kept.
pub(crate) fn open(
    object: &[u8],
    keep_managed_fields: bool,
) -> Result<(Details<'_>, Cow<'_, [u8]>), Error> {
    let (metadata, rest) = split(object).map_err(broken("an object's metadata"))?;
    let (details, cut) = read_details(metadata)?;
    if keep_managed_fields || cut.is_empty() {
        return Ok((details, object.into()));
    }
    let mut edited = Vec::with_capacity(object.len() - cut.len());
    varint::push(&mut edited, METADATA.into());
    varint::push(&mut edited, (metadata.len() - cut.len()) as u64);
    for part in [&metadata[..cut.start], &metadata[cut.end..], rest] {
        edited.extend_from_slice(part);
    }
    Ok((details, edited.into()))
}

/// Reads the header's fields from `ObjectMeta`. Also returns the span of `managedFields`.
fn read_details(metadata: &[u8]) -> Result<(Details<'_>, Range<usize>), Error> {
    let broken = &broken("an object's metadata");
    let mut details = Details::default();
    details.labels.reserve(16);
    let mut managed_fields = 0..0;
    let mut records = Records(metadata);
    loop {
        let start = metadata.len() - records.0.len();
        let Some(record) = records.next().map_err(broken)? else {
            return Ok((details, managed_fields));
        };
        match record.tag {
            GENERATION => details.generation = integer(record.bytes),
            DELETION_TIMESTAMP => details.deleting = !record.bytes.is_empty(),
            LABELS => {
                let [key, value] = read_entry(record.bytes).map_err(broken)?;
                push_entry(
                    &mut details.labels,
                    (text(key), text(value)),
                    "metadata.labels",
                )?;
            }
            OWNER_REFERENCES => {
                if let Some(owner) = read_owner(record.bytes).map_err(broken)? {
                    push_entry(&mut details.owners, owner, "metadata.ownerReferences")?;
                }
            }
            FINALIZERS => {
                let name = text(record.bytes);
                push_entry(&mut details.finalizers, name, "metadata.finalizers")?;
            }
            MANAGED_FIELDS => {
                while records.take(MANAGED_FIELDS).map_err(broken)?.is_some() {}
                managed_fields = start..metadata.len() - records.0.len();
            }
            _ => {}
        }
    }
}

fn read_entry(entry: &[u8]) -> Result<[&[u8]; 2], Unsupported> {
    pick(entry, [bytes_tag(1), bytes_tag(2)])
}

/// Returns `None` for an owner reference without a uid, which refers to nothing.
fn read_owner(reference: &[u8]) -> Result<Option<OwnerFields<'_>>, Unsupported> {
    let tags = [
        bytes_tag(1),
        bytes_tag(3),
        bytes_tag(4),
        bytes_tag(5),
        varint_tag(6),
    ];
    let [kind, name, uid, api_version, controller] = pick(reference, tags)?;
    Ok((!uid.is_empty()).then(|| OwnerFields {
        api_version: text(api_version),
        kind: text(kind),
        name: text(name),
        uid: text(uid),
        controller: integer(controller) != 0,
    }))
}

pub(crate) fn bookmark(object: &[u8]) -> Result<Bookmark, Unsupported> {
    let (metadata, _) = split(object)?;
    let [version] = pick(metadata, [RESOURCE_VERSION])?;
    let mut ends_initial_events = false;
    let mut records = Records(metadata);
    while let Some(record) = records.next()? {
        ends_initial_events |= record.tag == ANNOTATIONS
            && read_entry(record.bytes)? == [Bookmark::INITIAL_EVENTS_END.as_bytes(), b"true"];
    }
    Ok(Bookmark {
        version: (&*text(version)).into(),
        ends_initial_events,
    })
}

pub(crate) fn list_meta(metadata: &[u8]) -> Result<ListMeta, Unsupported> {
    let [version, continue_token, shard_info] =
        pick(metadata, [bytes_tag(2), bytes_tag(3), bytes_tag(5)])?;
    let [selector] = pick(shard_info, [bytes_tag(1)])?;
    Ok(ListMeta {
        version: text(version).into(),
        continue_token: text(continue_token).into(),
        shard_selector: (!shard_info.is_empty()).then(|| text(selector).into()),
    })
}
