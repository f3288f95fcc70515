//! The JSON framer. It parses the *envelope*, which is the outer object of a list or a watch event,
//! and cuts the Kubernetes objects out of it without decoding them.

use std::collections::HashMap;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::limits::{KEPT_CAPACITY, Response, small};
use super::status;
use crate::error::redact;
use crate::json::cursor::text;
use crate::json::metadata::key_of;
use crate::json::token::{Token, skip_whitespace, unexpected};
use crate::model::content::Content;
use crate::record::record;
use crate::{Bookmark, Encoding, Error, ErrorKind, Frame, ListMeta, RawObject};

/// A state machine over the envelope's punctuation. Values are passed over whole by a [`Token`].
pub(crate) struct Framer {
    response: Response,
    state: State,
    /// The value that was incomplete when the last chunk ended, and its bytes so far.
    token: Option<Token>,
    partial: Vec<u8>,
    /// The last object, if it did not lie within one chunk.
    object: Vec<u8>,
    envelope: Envelope,
}

/// What the framer expects next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Envelope,
    FirstKey,
    Key,
    Colon(Member),
    Value(Member),
    AfterValue,
    FirstItem,
    Item,
    AfterItem,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Member {
    Type,
    Object,
    Kind,
    ApiVersion,
    Metadata,
    Items,
    /// The `message` of a `Status` that came in place of a list or an event.
    Message,
    Other,
}

#[derive(Clone, Copy)]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// The members of the envelope that have been read.
#[derive(Default)]
struct Envelope {
    event_type: Option<EventType>,
    /// Set once the event's object has been read: its depth if that is unusually great, or else 0.
    object_depth: Option<usize>,
    item_kind: String,
    api_version: String,
    list_meta: ListMeta,
    has_items: bool,
    message: Option<String>,
}

/// A complete value. `bytes` is `None` if the value spanned chunks, and so is in one of the
/// framer's buffers.
struct Value<'i> {
    bytes: Option<&'i [u8]>,
    depth: usize,
}

enum Found<'i> {
    Object(EventType, Value<'i>),
    ListEnd,
}

impl Framer {
    pub(crate) fn new(response: Response) -> Self {
        Self {
            response,
            state: State::Envelope,
            token: None,
            partial: Vec::new(),
            object: Vec::new(),
            envelope: Envelope::default(),
        }
    }

    pub(crate) fn decode<'a, 'i: 'a>(
        &'a mut self,
        input: &mut &'i [u8],
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        let (event_type, value) = match self.find(input, limit)? {
            None => return Ok(None),
            Some(Found::Object(event_type, value)) => (event_type, value),
            Some(Found::ListEnd) => {
                let meta = std::mem::take(&mut self.envelope.list_meta);
                return Ok(Some(Frame::ListEnd(meta)));
            }
        };
        let bytes = value.bytes.unwrap_or(&self.object);
        let Envelope {
            api_version,
            item_kind,
            ..
        } = &self.envelope;
        let raw = || RawObject::new(content(bytes, api_version, item_kind, value.depth));
        Ok(Some(match event_type {
            EventType::Added => raw()?.into_frame(Frame::Added)?,
            EventType::Modified => raw()?.into_frame(Frame::Modified)?,
            EventType::Deleted => raw()?.into_frame(Frame::Deleted)?,
            EventType::Bookmark => Frame::Bookmark(bookmark(bytes)?),
            EventType::Error => Frame::Error(parse::<status::Wire>(bytes, "a Status")?.into()),
        }))
    }

    pub(crate) fn finish(&self) -> Result<(), Error> {
        let what = match (self.response, self.state) {
            (Response::Watch, State::Envelope) | (Response::List, State::Nothing) => return Ok(()),
            (Response::Watch, _) => "an event",
            (Response::List, _) => "a list",
        };
        Err(Error::truncated(what))
    }

    fn find<'i>(&mut self, input: &mut &'i [u8], limit: usize) -> Result<Option<Found<'i>>, Error> {
        // An event's object is returned only once its envelope has closed, and is held here until
        // then.
        let mut held: Option<&'i [u8]> = None;
        while !input.is_empty() {
            if self.token.is_none() {
                *input = skip_whitespace(input);
                let Some(&byte) = input.first() else { break };
                match self.punctuation(byte)? {
                    Some(State::Envelope | State::Nothing) => {
                        *input = &input[1..];
                        return self.close(held).map(Some);
                    }
                    Some(state) => {
                        *input = &input[1..];
                        self.state = state;
                        continue;
                    }
                    None => self.token = Some(Token::start(byte)?),
                }
            }
            let Some(value) = self.value(input, limit)? else {
                break;
            };
            match self.state {
                State::FirstItem | State::Item => {
                    self.state = State::AfterItem;
                    self.keep(&value);
                    return Ok(Some(Found::Object(EventType::Added, value)));
                }
                State::Value(Member::Object) => {
                    if self.envelope.object_depth.replace(value.depth).is_some() {
                        return Err(Error::malformed("an event has two objects"));
                    }
                    self.state = State::AfterValue;
                    self.keep(&value);
                    held = value.bytes;
                }
                state => {
                    let bytes = value.bytes.unwrap_or(&self.partial);
                    self.state = match state {
                        State::Value(member) => self.envelope.read(member, bytes)?,
                        _ => State::Colon(Member::named(self.response, bytes)?),
                    };
                    self.partial.clear();
                }
            }
        }
        if let Some(bytes) = held {
            self.object.clear();
            self.object.extend_from_slice(bytes);
        }
        if self.state == State::Envelope
            && self.object.capacity() + self.partial.capacity() > KEPT_CAPACITY
        {
            (self.object, self.partial) = (Vec::new(), Vec::new());
        }
        Ok(None)
    }

    /// The state after `byte`, or `None` if `byte` starts a value.
    fn punctuation(&mut self, byte: u8) -> Result<Option<State>, Error> {
        use State::*;
        Ok(Some(match (self.state, byte) {
            (Envelope, b'{') => FirstKey,
            (FirstKey | AfterValue, b'}') => Envelope,
            (Colon(member), b':') => Value(member),
            (AfterValue, b',') => Key,
            (Value(Member::Items), b'[') => {
                self.envelope.expect_items()?;
                FirstItem
            }
            (FirstItem | AfterItem, b']') => AfterValue,
            (AfterItem, b',') => Item,
            (FirstKey | Key, b'"') | (Value(_) | FirstItem | Item, _) => return Ok(None),
            (Envelope, _) => return Err(unexpected(byte, "'{'")),
            (FirstKey | Key, _) => return Err(unexpected(byte, "a key")),
            (Colon(_), _) => return Err(unexpected(byte, "':'")),
            (AfterValue | AfterItem, _) => return Err(unexpected(byte, "','")),
            (Nothing, _) => return Err(unexpected(byte, "nothing after the list")),
        }))
    }

    /// Continues to read the current value. If it does not end in `input`, this buffers all of
    /// `input`.
    fn value<'i>(
        &mut self,
        input: &mut &'i [u8],
        limit: usize,
    ) -> Result<Option<Value<'i>>, Error> {
        let Some(token) = &mut self.token else {
            return Ok(None);
        };
        let room = limit.saturating_sub(self.partial.len());
        let window = &input[..input.len().min(room.saturating_add(1))];
        let end = token.advance(window)?;
        let bytes;
        (bytes, *input) = input.split_at(end.unwrap_or(window.len()));
        if bytes.len() > room {
            self.partial.extend_from_slice(&bytes[..room]);
            return Err(Error::too_large(limit, key_of(&self.partial)));
        }
        let whole = end.is_some() && self.partial.is_empty();
        if !whole {
            self.partial.extend_from_slice(bytes);
        }
        let value = end.map(|_| Value {
            bytes: whole.then_some(bytes),
            depth: token.unusual_depth(),
        });
        if value.is_some() {
            self.token = None;
        }
        Ok(value)
    }

    /// If an object spanned chunks, moves it from `partial` to `object`, so that the next token can
    /// use `partial`.
    fn keep(&mut self, value: &Value<'_>) {
        if value.bytes.is_none() {
            std::mem::swap(&mut self.object, &mut self.partial);
            self.partial.clear();
        }
    }

    fn close<'i>(&mut self, held: Option<&'i [u8]>) -> Result<Found<'i>, Error> {
        let envelope = &mut self.envelope;
        if self.response == Response::List {
            self.state = State::Nothing;
            // If a response that is no list were taken for an empty list, it would empty the cache.
            return match envelope.has_items || !envelope.item_kind.is_empty() {
                true => Ok(Found::ListEnd),
                false => Err(envelope.failure_or("the response is not a list")),
            };
        }
        self.state = State::Envelope;
        match (envelope.event_type.take(), envelope.object_depth.take()) {
            (Some(event), Some(depth)) => Ok(Found::Object(event, Value { bytes: held, depth })),
            _ => Err(envelope.failure_or("an event lacks its type or its object")),
        }
    }
}

impl Member {
    fn named(response: Response, key: &[u8]) -> Result<Self, Error> {
        Ok(match (response, &*text(key, "").unwrap_or_default()) {
            (Response::Watch, "type") => Self::Type,
            (Response::Watch, "object") => Self::Object,
            (Response::List, "kind") => Self::Kind,
            (Response::List, "apiVersion") => Self::ApiVersion,
            (Response::List, "metadata") => Self::Metadata,
            (Response::List, "items") => Self::Items,
            (_, "message") => Self::Message,
            // Validate an unknown key. It may be a damaged `items`, and skipping that would empty
            // the cache.
            _ => parse(key, "a key").map(|IgnoredAny| Self::Other)?,
        })
    }
}

impl Envelope {
    fn read(&mut self, member: Member, bytes: &[u8]) -> Result<State, Error> {
        let name = || {
            let plain = |c: char| c.is_ascii_alphanumeric() || "./-".contains(c);
            let name = text(bytes, "").ok();
            name.filter(|name| name.len() < 512 && name.chars().all(plain))
                .unwrap_or_default()
        };
        match member {
            Member::Type => {
                self.event_type = Some(match &*name() {
                    "ADDED" => EventType::Added,
                    "MODIFIED" => EventType::Modified,
                    "DELETED" => EventType::Deleted,
                    "BOOKMARK" => EventType::Bookmark,
                    "ERROR" => EventType::Error,
                    other => return Err(Error::malformed(format!("unknown event type {other:?}"))),
                });
            }
            Member::Kind => self.item_kind = name().strip_suffix("List").unwrap_or("").into(),
            Member::ApiVersion => self.api_version = name().into(),
            Member::Metadata => self.list_meta = list_meta(bytes)?,
            Member::Items if bytes == b"null" => self.expect_items()?,
            Member::Items => return Err(Error::malformed("a list's items are not an array")),
            Member::Message => self.message = text(bytes, "").ok().map(String::from),
            Member::Object | Member::Other => {}
        }
        Ok(State::AfterValue)
    }

    /// The error for a response that is no list or event. If it was a `Status`, the error has its
    /// message.
    fn failure_or(&self, otherwise: &str) -> Error {
        (self.message.as_deref())
            .map_or_else(|| Error::malformed(otherwise), Error::disguised_failure)
    }

    fn expect_items(&mut self) -> Result<(), Error> {
        match std::mem::replace(&mut self.has_items, true) {
            true => Err(Error::malformed("a list has items twice")),
            false => Ok(()),
        }
    }
}

/// Identifies an object that stands alone, outside any list or event.
pub(crate) fn standalone(bytes: &[u8], needs_name: bool) -> Result<RawObject<'_>, Error> {
    let bytes = bytes.trim_ascii();
    let mut token = Token::start(bytes.first().copied().unwrap_or(b'{'))?;
    if token.advance(bytes)?.is_none() {
        return Err(Error::new(ErrorKind::Truncated, "the object is incomplete"));
    }
    let raw = RawObject::new(content(bytes, "", "", token.unusual_depth()))?;
    if needs_name {
        raw.check_name()?;
    }
    Ok(raw)
}

fn content<'a>(bytes: &'a [u8], api_version: &'a str, kind: &'a str, depth: usize) -> Content<'a> {
    Content {
        encoding: Encoding::Json,
        bytes,
        api_version,
        kind,
        depth,
    }
}

record! {
    /// The fields of a list's metadata and of a bookmark's.
    struct Metadata {
        resource_version: String = "resourceVersion",
        r#continue: String = "continue",
        shard_info: ShardInfo = "shardInfo",
        annotations: HashMap<String, String> = "annotations",
    }

    struct ShardInfo {
        selector: String = "selector",
    }

    struct WireBookmark {
        metadata: Metadata = "metadata",
    }
}

fn list_meta(bytes: &[u8]) -> Result<ListMeta, Error> {
    let metadata = parse::<Option<Metadata>>(bytes, "list metadata")?.unwrap_or_default();
    Ok(ListMeta {
        version: metadata.resource_version.unwrap_or_default(),
        continue_token: metadata.r#continue.unwrap_or_default(),
        shard_selector: metadata.shard_info.and_then(|info| info.selector),
    })
}

fn bookmark(bytes: &[u8]) -> Result<Bookmark, Error> {
    let WireBookmark { metadata } = parse(bytes, "a bookmark")?;
    let metadata = metadata.ok_or_else(|| Error::malformed("a bookmark has no metadata"))?;
    let annotations = metadata.annotations.unwrap_or_default();
    Ok(Bookmark {
        version: metadata.resource_version.as_deref().unwrap_or("").into(),
        ends_initial_events: annotations
            .get(Bookmark::INITIAL_EVENTS_END)
            .is_some_and(|value| value == "true"),
    })
}

fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(small(bytes, what)?).map_err(|error| {
        Error::malformed(format_args!(
            "cannot read {what}: {}",
            redact(&error.to_string())
        ))
    })
}
