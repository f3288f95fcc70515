//! Cuts the objects out of a review, as text, and parses the rest.
//!
//! serde_json's `RawValue` would not do. It needs the whole body in one buffer, and it refuses an
//! object in which any map has one of its private keys. Whoever writes an object could so make the
//! review fail, and under `failurePolicy: Ignore` pass unchecked.

use kinformer_client::edit::JsonText;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::body::Chunks;
use crate::failure::Failure;

/// What is left in the review where an object was.
#[derive(Deserialize)]
pub(crate) struct Placeholder {}

/// Which members of a review's `request` hold objects.
#[derive(Clone, Copy)]
pub(crate) enum Holders {
    /// Each is an object.
    Objects(&'static [&'static str]),
    /// It is a list of objects.
    List(&'static str),
}

/// Gives `take` each object, and the name of the member that held it. Each
/// piece of the body is freed once it has been read.
pub(crate) fn open<T: DeserializeOwned>(
    mut body: Chunks,
    holders: Holders,
    mut take: impl FnMut(&str, JsonText) -> Result<(), Failure>,
) -> Result<T, Failure> {
    let (names, object_depth) = match &holders {
        Holders::Objects(names) => (*names, 2),
        Holders::List(name) => (std::slice::from_ref(name), 3),
    };
    let (mut rest, mut object) = (Vec::new(), None::<Vec<u8>>);
    let (mut scanner, mut is_in_request, mut holder) = (Scanner::default(), false, None);
    while let Some(chunk) = body.pop() {
        let mut chunk = &chunk[..];
        while let Some((offset, depth)) = scanner.next_bracket(chunk, object_depth) {
            let (bracket, head) = (chunk[offset], &chunk[..offset]);
            chunk = &chunk[offset + 1..];
            if let Some((mut object, name)) = object.take().zip(holder) {
                object.reserve_exact(head.len() + 1);
                object.extend_from_slice(head);
                object.push(bracket);
                object.shrink_to_fit();
                let text = String::from_utf8(object).map_err(Failure::malformed)?;
                take(name, JsonText::new(text).map_err(Failure::malformed)?)?;
                continue;
            }
            rest.extend_from_slice(head);
            let is_opening = matches!(bracket, b'{' | b'[');
            if is_opening && depth == 1 {
                is_in_request = ends_with_key(&rest, "request");
            } else if is_opening && depth == 2 {
                let mut names = names.iter().copied().filter(|_| is_in_request);
                holder = names.find(|name| ends_with_key(&rest, name));
            }
            if is_opening && depth == object_depth && holder.is_some() {
                rest.extend_from_slice(b"{}");
                object = Some(vec![bracket]);
            } else {
                rest.push(bracket);
            }
        }
        (object.as_mut().unwrap_or(&mut rest)).extend_from_slice(chunk);
    }
    serde_json::from_slice(&rest).map_err(Failure::malformed)
}

fn ends_with_key(text: &[u8], name: &str) -> bool {
    let key = text.trim_ascii_end().strip_suffix(b":");
    let key = key.and_then(|key| key.trim_ascii_end().strip_suffix(b"\""));
    (key.and_then(|key| key.strip_suffix(name.as_bytes()))).is_some_and(|it| it.ends_with(b"\""))
}

/// Follows the nesting of JSON from one piece of it to the next.
#[derive(Default)]
struct Scanner {
    depth: usize,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Outside,
    InString,
    AfterBackslash,
}

impl Scanner {
    /// The offset of the next bracket that is within no more than `max_depth` others, and how many.
    fn next_bracket(&mut self, bytes: &[u8], max_depth: usize) -> Option<(usize, usize)> {
        let mut at = 0;
        loop {
            if let State::InString = self.state {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])?;
            }
            match (self.state, *bytes.get(at)?) {
                (State::InString, b'"') => self.state = State::Outside,
                (State::InString, _) => self.state = State::AfterBackslash,
                (State::AfterBackslash, _) | (_, b'"') => self.state = State::InString,
                (_, b'{' | b'[') => {
                    self.depth += 1;
                    if self.depth - 1 <= max_depth {
                        return Some((at, self.depth - 1));
                    }
                }
                (_, b'}' | b']') => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.depth <= max_depth {
                        return Some((at, self.depth));
                    }
                }
                _ => {}
            }
            at += 1;
        }
    }
}
