//! Reads the name of a protobuf object that is over the size limit from its first bytes, so that
//! the error can say which object it is.

use super::limits::Response;
use crate::protobuf::envelope::{MAGIC, PAYLOAD};
use crate::protobuf::leaf::text;
use crate::protobuf::metadata::{METADATA, NAME, NAMESPACE};
use crate::protobuf::wire::{Records, bytes_tag};
use crate::{Error, Key, varint};

/// Enough bytes for an event's envelope, and the longest name, `generateName` and namespace.
const ENOUGH: usize = 1024;

/// An event or a list's item whose announced length is past the limit.
pub(super) struct Oversized {
    response: Response,
    limit: usize,
    wanted: usize,
    start: Vec<u8>,
}

impl Oversized {
    pub(super) fn new(response: Response, length: usize, limit: usize) -> Self {
        Self {
            response,
            limit,
            wanted: length.min(ENOUGH),
            start: Vec::new(),
        }
    }

    /// Collects bytes from `input`. Once it has enough to read the name, it returns the `TooLarge`
    /// error.
    pub(super) fn read(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        let part;
        (part, *input) = input.split_at(input.len().min(self.wanted - self.start.len()));
        self.start.extend_from_slice(part);
        match self.start.len() == self.wanted {
            true => Err(self.error()),
            false => Ok(()),
        }
    }

    pub(super) fn error(&self) -> Error {
        let object = match self.response {
            Response::List => Some(&self.start[..]),
            Response::Watch => object_of_event(&self.start),
        };
        Error::too_large(self.limit, object.and_then(key_of))
    }
}

/// Reads the key of an object whose bytes may be cut off.
pub(super) fn key_of(object: &[u8]) -> Option<Key> {
    let mut records = Records(enter(object, METADATA)?);
    let (mut namespace, mut name) = (&[][..], None);
    while let Ok(Some(record)) = records.next() {
        match record.tag {
            NAME => name = Some(record.bytes),
            NAMESPACE => namespace = record.bytes,
            _ => {}
        }
    }
    Some(Key::new(&text(namespace), &text(name?)))
}

fn object_of_event(event: &[u8]) -> Option<&[u8]> {
    let envelope = enter(enter(event, bytes_tag(2))?, bytes_tag(1))?;
    enter(envelope.strip_prefix(MAGIC)?, PAYLOAD)
}

/// The content of the first field with this tag, or as much of it as `message` holds.
fn enter(message: &[u8], wanted: u32) -> Option<&[u8]> {
    let mut records = Records(message);
    loop {
        let (tag, rest) = varint::split(records.0)?;
        if tag == u64::from(wanted) {
            let (length, content) = varint::split(rest)?;
            return Some(&content[..usize::try_from(length).ok()?.min(content.len())]);
        }
        records.next().ok()?;
    }
}
