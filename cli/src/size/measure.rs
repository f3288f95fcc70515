//! Weighs one resource's objects: on the wire, decoded, in a packed cache, and in a cache of metadata.
//!
//! A cache's memory is what the allocator gets back when the cache is dropped. That is counted for
//! each thread, so whatever else the process does meanwhile plays no part.

use std::cmp::Reverse;

use kinformer::store::Store;
use kinformer::watch::{Decoder, Encoding, Error, Frame, Resource};
use kinformer::{Metadata, Object};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::first_list::Whole;

/// How many of a resource's largest objects are named.
const LARGEST: usize = 3;

/// It serializes as a line of `-o json`.
#[derive(Default, Serialize)]
pub(super) struct Measurement {
    pub(super) resource: String,
    pub(super) objects: usize,
    pub(super) wire_bytes: usize,
    pub(super) managed_fields_bytes: usize,
    /// The heap of the objects as `serde_json::Value`s. The command does not know the user's types.
    pub(super) estimated_decoded_bytes: usize,
    pub(super) packed_bytes: usize,
    pub(super) metadata_bytes: usize,
    /// The keys of the largest objects, with their wire bytes.
    #[serde(skip)]
    pub(super) largest: Vec<(String, usize)>,
}

impl Measurement {
    /// `stores` has the resource's objects, perhaps by namespace. Each is the last handle to its cache.
    pub(super) fn of(resource: &Resource, stores: Vec<Store<Whole>>) -> Result<Self, String> {
        if let Some(lost) = stores.iter().flat_map(Store::undecodable).next() {
            return Err(format!("measure {resource}: {lost}"));
        }
        let store = merged(stores);
        let mut objects = store.list();
        // In the order of a list, since an object shares labels and owners with the one before it.
        objects.sort_by(|a, b| a.key().cmp(b.key()));
        let metadata = metadata_cache(&objects).map_err(|e| format!("measure {resource}: {e}"))?;

        let (mut sizes, mut managed_fields_bytes) = (Vec::new(), 0);
        let mut estimated_decoded_bytes = 0;
        for object in objects {
            let decoded = object
                .view::<Value>()
                .map_err(|e| format!("measure {resource}: {e}"))?;
            estimated_decoded_bytes += heap_of(decoded);
            let bytes = object.to_bytes();
            managed_fields_bytes += match object.encoding() {
                Encoding::Protobuf => managed_fields_in_protobuf(&bytes),
                _ => managed_fields_in_json(&bytes),
            };
            sizes.push((object.key().to_string(), bytes.len()));
        }
        sizes.sort_by_key(|&(_, size)| Reverse(size));
        Ok(Self {
            resource: resource.to_string(),
            objects: sizes.len(),
            wire_bytes: sizes.iter().map(|(_, size)| size).sum(),
            managed_fields_bytes,
            estimated_decoded_bytes,
            packed_bytes: heap_of(store),
            metadata_bytes: heap_of(metadata),
            largest: sizes.into_iter().take(LARGEST).collect(),
        })
    }
}

/// One store, as an informer of all those namespaces has.
fn merged(stores: Vec<Store<Whole>>) -> Store<Whole> {
    match <[_; 1]>::try_from(stores) {
        Ok([only]) => only,
        Err(stores) => {
            let (store, mut writer) = Store::new();
            for object in stores.iter().flat_map(Store::list) {
                writer.insert(object);
            }
            store
        }
    }
}

fn heap_of<T>(value: T) -> usize {
    let change = allocation_counter::measure(|| drop(value)).bytes_current;
    usize::try_from(-change).unwrap_or_default()
}

/// The cache of an `Informer<Metadata>`. It is filled from the objects at hand, to spare the server
/// a second list.
fn metadata_cache(objects: &[Object<Whole>]) -> Result<Store<Metadata>, Error> {
    #[derive(Deserialize)]
    struct Partial {
        metadata: Value,
    }

    let (store, mut writer) = Store::new();
    let mut decoder = Decoder::watch(Encoding::Json).max_object_size(usize::MAX);
    let mut previous: Option<Object<Metadata>> = None;
    for object in objects {
        // A handle keeps what a view unpacks, so this reads through a clone.
        let Partial { metadata } = object.clone().view()?;
        let event = json!({"type": "ADDED", "object": {"metadata": metadata}}).to_string();
        if let Some(Frame::Added(raw)) = decoder.decode(&mut event.as_bytes())? {
            let raw = raw.sharing_with(previous.as_ref().map(Object::header));
            let object: Object<Metadata> = raw.decode()?;
            writer.insert(object.clone());
            previous = Some(object);
        }
    }
    Ok(store)
}

fn managed_fields_in_json(object: &[u8]) -> usize {
    #[derive(Deserialize)]
    struct Partial<'a> {
        #[serde(borrow)]
        metadata: Managed<'a>,
    }
    #[derive(Deserialize)]
    struct Managed<'a> {
        #[serde(borrow, rename = "managedFields")]
        entries: &'a RawValue,
    }

    serde_json::from_slice::<Partial<'_>>(object).map_or(0, |partial| {
        r#","managedFields":"#.len() + partial.metadata.entries.get().len()
    })
}

fn managed_fields_in_protobuf(object: &[u8]) -> usize {
    /// The field numbers of `metadata` in every kind, and of `managedFields` in that.
    const NUMBERS: (u64, u64) = (1, 17);
    let metadata = fields(object).filter(|field| field.number == NUMBERS.0);
    let entries = metadata.flat_map(|metadata| fields(metadata.content));
    (entries
        .filter(|field| field.number == NUMBERS.1)
        .map(|field| field.size))
    .sum()
}

struct Field<'a> {
    number: u64,
    content: &'a [u8],
    /// With its tag and length.
    size: usize,
}

/// The fields of a protobuf message, up to the first that is neither a varint nor has a length.
/// Metadata has no others.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let before = message.len();
        let (tag, value) = (varint(&mut message)?, varint(&mut message)?);
        let content = match tag & 7 {
            0 => &[],
            2 => message.split_off(..usize::try_from(value).ok()?)?,
            _ => return None,
        };
        Some(Field {
            number: tag >> 3,
            content,
            size: before - message.len(),
        })
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
