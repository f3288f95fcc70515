//! The protobuf framer. It cuts the objects out of a list or a watch as the bytes arrive.
//!
//! A watch is a series of frames: a 4-byte length, then `{1: type, 2: {1: envelope}}`. A list is
//! one envelope around `{1: metadata, 2: items}`, and its items have no envelope of their own.

use super::limits::{KEPT_CAPACITY, Response, small};
use super::oversized::{Oversized, key_of};
use super::status;
use crate::model::content::Content;
use crate::protobuf::envelope::{
    self, Envelope, MAGIC, broken, find_kind, not_protobuf, read_type,
};
use crate::protobuf::metadata;
use crate::protobuf::wire::{bytes_tag, pick};
use crate::schema::Message;
use crate::{Error, Frame, ListMeta, RawObject, Status, varint};

/// The most that a watch frame may add to the size of its object.
const FRAME_OVERHEAD: usize = 1024;

const LIST_METADATA: u32 = bytes_tag(1);
const LIST_ITEM: u32 = bytes_tag(2);

pub(crate) struct Framer {
    buffer: Buffer,
    body: Body,
    /// Set when an object is over the size limit. The response has then failed, and is read further
    /// only to get that object's name for the error.
    oversized: Option<Oversized>,
}

enum Body {
    /// With the length of the current frame, if only part of that frame has arrived.
    Watch(Option<usize>),
    List(List),
}

impl Framer {
    pub(crate) fn new(response: Response) -> Self {
        Self {
            buffer: Buffer::default(),
            oversized: None,
            body: match response {
                Response::Watch => Body::Watch(None),
                Response::List => Body::List(List::default()),
            },
        }
    }

    pub(crate) fn decode<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        let (buffer, oversized) = (&mut self.buffer, &mut self.oversized);
        let frame = match &mut self.body {
            _ if oversized.is_some() => None,
            Body::Watch(length) => next_event(length, buffer, oversized, input, limit)?,
            Body::List(list) => list.next(buffer, oversized, input, limit)?,
        };
        if let Some(oversized) = oversized {
            oversized.read(input)?;
        }
        Ok(frame)
    }

    pub(crate) fn finish(&self) -> Result<(), Error> {
        if let Some(oversized) = &self.oversized {
            return Err(oversized.error());
        }
        match &self.body {
            Body::Watch(None) if self.buffer.is_empty() => Ok(()),
            Body::Watch(_) => Err(Error::truncated("an event")),
            Body::List(list) if list.is_complete() => Ok(()),
            Body::List(_) => Err(Error::truncated("a list")),
        }
    }
}

fn next_event<'a, 'i: 'a>(
    under_way: &mut Option<usize>,
    buffer: &'a mut Buffer,
    oversized: &mut Option<Oversized>,
    input: &mut &'i [u8],
    limit: usize,
) -> Result<Option<Frame<'a>>, Error> {
    let length = match *under_way {
        Some(length) => length,
        None => match buffer.take(input, 4) {
            Some(&[a, b, c, d]) => u32::from_be_bytes([a, b, c, d]) as usize,
            _ => return Ok(None),
        },
    };
    if length > limit.saturating_add(FRAME_OVERHEAD) {
        *oversized = Some(Oversized::new(Response::Watch, length, limit));
        return Ok(None);
    }
    let Some(frame) = buffer.take(input, length) else {
        *under_way = Some(length);
        return Ok(None);
    };
    *under_way = None;

    let [event_type, object] =
        pick(frame, [bytes_tag(1), bytes_tag(2)]).map_err(broken("an event"))?;
    if event_type.is_empty() || object.is_empty() {
        return Err(Error::malformed("an event lacks its type or its object"));
    }
    let [object] = pick(object, [bytes_tag(1)]).map_err(broken("an event"))?;
    let envelope = Envelope::read(object)?;
    let payload = envelope.payload;
    if payload.len() > limit {
        return Err(Error::too_large(limit, key_of(payload)));
    }
    let raw = || RawObject::new(envelope.content()?);
    Ok(Some(match event_type {
        b"ADDED" => raw()?.into_frame(Frame::Added)?,
        b"MODIFIED" => raw()?.into_frame(Frame::Modified)?,
        b"DELETED" => raw()?.into_frame(Frame::Deleted)?,
        b"BOOKMARK" => {
            let bookmark = metadata::bookmark(small(payload, "a bookmark")?);
            Frame::Bookmark(bookmark.map_err(broken("a bookmark"))?)
        }
        b"ERROR" => Frame::Error(read_status(&envelope.content()?)?.into()),
        other => {
            let other = String::from_utf8_lossy(&other[..other.len().min(32)]);
            return Err(Error::malformed(format_args!(
                "unknown event type {other:?}"
            )));
        }
    }))
}

fn read_status(content: &Content<'_>) -> Result<status::Wire, Error> {
    small(content.bytes, "a Status")?;
    content
        .decode()
        .map_err(|error| Error::malformed(format_args!("cannot read a Status: {error}")))
}

#[derive(Default)]
struct List {
    place: Place,
    /// The tag and the length of the next record, as far as they have arrived.
    head: Vec<u8>,
    /// The tag and the length of the current record, once `head` is complete.
    record: Option<(u32, usize)>,
    item_kind: Option<&'static Message>,
    meta: ListMeta,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Magic,
    BeforePayload,
    /// The envelope holds a `Status` in place of a list.
    BeforeStatus,
    /// Inside the list: the kind of its items, and how many bytes follow the current record.
    Payload(&'static Message, u64),
    AfterPayload,
}

impl List {
    fn is_complete(&self) -> bool {
        matches!(self.place, Place::AfterPayload) && self.head.is_empty() && self.record.is_none()
    }

    fn next<'a, 'i: 'a>(
        &mut self,
        buffer: &'a mut Buffer,
        oversized: &mut Option<Oversized>,
        input: &mut &'i [u8],
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        loop {
            let Some((tag, length)) = self.record else {
                match self.place {
                    Place::Magic => match buffer.take(input, MAGIC.len()) {
                        Some(magic) if magic == MAGIC => self.place = Place::BeforePayload,
                        Some(_) => return Err(not_protobuf()),
                        None => return Ok(None),
                    },
                    Place::Payload(_, 0) => {
                        self.place = Place::AfterPayload;
                        return Ok(Some(Frame::ListEnd(std::mem::take(&mut self.meta))));
                    }
                    _ => match input.split_off_first() {
                        Some(&byte) => self.push_head(byte)?,
                        None => return Ok(None),
                    },
                }
                continue;
            };
            if length > limit {
                *oversized = Some(Oversized::new(Response::List, length, limit));
                return Ok(None);
            }
            if let (Place::Payload(kind, _), LIST_ITEM) = (self.place, tag) {
                let Some(item) = buffer.take(input, length) else {
                    return Ok(None);
                };
                self.record = None;
                let raw = RawObject::new(envelope::content(kind, item))?;
                return raw.into_frame(Frame::Added).map(Some);
            }
            let Some(bytes) = buffer.take(input, length) else {
                return Ok(None);
            };
            self.record = None;
            match (self.place, tag) {
                (Place::BeforePayload, envelope::TYPE) => {
                    let [api_version, kind] = read_type(bytes)?;
                    if kind == "Status" {
                        self.place = Place::BeforeStatus;
                        continue;
                    }
                    // If a response that is no list were taken for an empty list, it would empty
                    // the cache.
                    let item_kind = kind.strip_suffix("List").ok_or_else(not_a_list)?;
                    self.item_kind = Some(find_kind(&api_version, item_kind)?);
                }
                (Place::BeforeStatus, envelope::PAYLOAD) => {
                    let content = envelope::content(find_kind("v1", "Status")?, bytes);
                    let status = Status::from(read_status(&content)?);
                    return Err(Error::disguised_failure(status.message()));
                }
                (Place::Payload(..), LIST_METADATA) => {
                    let bytes = small(bytes, "list metadata")?;
                    self.meta = metadata::list_meta(bytes).map_err(broken("list metadata"))?;
                }
                _ => {}
            }
        }
    }

    /// Adds a byte to the head of a record, and starts the record if that completes it.
    fn push_head(&mut self, byte: u8) -> Result<(), Error> {
        let unreadable = || Error::malformed("cannot read a list");
        self.head.push(byte);
        let head =
            varint::split(&self.head).and_then(|(tag, rest)| Some((tag, varint::split(rest)?.0)));
        let Some((tag, value)) = head else {
            return match self.head.len() < 2 * varint::MAX_LEN {
                true => Ok(()),
                false => Err(unreadable()),
            };
        };
        let (tag, length) = match u32::try_from(tag) {
            Ok(tag) if tag >> 3 > 0 && tag & 7 == 0 => (tag, 0),
            Ok(tag) if tag >> 3 > 0 && tag & 7 == 2 => (tag, value),
            _ => return Err(unreadable()),
        };
        let size = length.saturating_add(self.head.len() as u64);
        self.head.clear();
        match (&mut self.place, tag) {
            (Place::Payload(_, left), _) => {
                *left = left.checked_sub(size).ok_or_else(unreadable)?
            }
            (Place::BeforePayload, envelope::PAYLOAD) => {
                self.place = Place::Payload(self.item_kind.ok_or_else(not_a_list)?, length);
                return Ok(());
            }
            (Place::BeforeStatus, _) => {}
            (_, envelope::PAYLOAD) => return Err(Error::malformed("a list has items twice")),
            _ => {}
        }
        self.record = Some((tag, usize::try_from(length).unwrap_or(usize::MAX)));
        Ok(())
    }
}

fn not_a_list() -> Error {
    Error::malformed("the response is not a list")
}

/// Joins a piece of known length that arrives in several chunks.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// Whether the bytes have been returned, so that the next call must clear them.
    spent: bool,
}

impl Buffer {
    fn is_empty(&self) -> bool {
        self.spent || self.bytes.is_empty()
    }

    /// Returns the piece once all of it has arrived: in place, if it lies within `input`.
    fn take<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8], length: usize) -> Option<&'a [u8]> {
        if std::mem::take(&mut self.spent) {
            self.bytes.clear();
        }
        if input.is_empty() && self.bytes.is_empty() && self.bytes.capacity() > KEPT_CAPACITY {
            self.bytes = Vec::new();
        }
        let part;
        (part, *input) = input.split_at(input.len().min(length - self.bytes.len()));
        if part.len() == length {
            return Some(part);
        }
        self.bytes.extend_from_slice(part);
        self.spent = self.bytes.len() == length;
        self.spent.then_some(&self.bytes)
    }
}
