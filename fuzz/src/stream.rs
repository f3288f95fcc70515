//! Reads a response in several chunkings, which must all give the same frames.

use kinformer_watch::{Bookmark, Decoder, Error, ErrorKind, Frame, ListMeta, RawObject, Status};

use crate::assert_printable;

/// Every frame of a response, and how it ended.
#[derive(Debug, PartialEq)]
pub(crate) struct Transcript<T> {
    pub frames: Vec<Seen<T>>,
    pub end: Result<(), Error>,
}

/// A [`Frame`] that outlives its chunk.
#[derive(Debug, PartialEq)]
pub(crate) enum Seen<T> {
    Object(&'static str, T),
    Nameless(Error),
    Bookmark(Bookmark),
    Error(Status),
    ListEnd(ListMeta),
}

/// Checks that neither the chunking nor a size limit changes any frame of `body`.
pub(crate) fn check_framing(decoder: impl Fn() -> Decoder, body: &[u8]) {
    let fingerprint = |raw: RawObject<'_>| (format!("{raw:?}"), raw.digest());
    let seed = body.iter().map(|&byte| u64::from(byte)).sum();
    let mut rng = fastrand::Rng::with_seed(seed);
    let (limit, longest) = (rng.usize(..=body.len()), 1 << rng.u32(..8));

    let [unlimited, limited] = [usize::MAX, limit].map(|limit| {
        let decoder = || decoder().max_object_size(limit);
        let whole = read(decoder(), body, fingerprint);
        let chunked = read_chunks(decoder(), body, || rng.usize(..=longest), fingerprint);
        assert_eq!(whole, chunked, "with a limit of {limit}");
        whole
    });
    if (limited.end.as_ref()).is_err_and(|error| error.kind() == ErrorKind::TooLarge) {
        assert!(unlimited.frames.starts_with(&limited.frames));
    } else {
        assert_eq!(unlimited, limited, "a limit of {limit} changed the frames");
    }
}

/// Reads `body` as one chunk.
pub(crate) fn read<T>(
    decoder: Decoder,
    body: &[u8],
    inspect: impl FnMut(RawObject<'_>) -> T,
) -> Transcript<T> {
    read_chunks(decoder, body, || usize::MAX, inspect)
}

fn read_chunks<T>(
    mut decoder: Decoder,
    mut body: &[u8],
    mut chunk_size: impl FnMut() -> usize,
    mut inspect: impl FnMut(RawObject<'_>) -> T,
) -> Transcript<T> {
    let mut frames = Vec::new();
    while !body.is_empty() {
        let mut chunk;
        (chunk, body) = body.split_at(chunk_size().min(body.len()));
        loop {
            frames.push(match decoder.decode(&mut chunk) {
                Ok(Some(Frame::Added(raw))) => Seen::Object("ADDED", inspect(raw)),
                Ok(Some(Frame::Modified(raw))) => Seen::Object("MODIFIED", inspect(raw)),
                Ok(Some(Frame::Deleted(raw))) => Seen::Object("DELETED", inspect(raw)),
                Ok(Some(Frame::Nameless(error))) => {
                    assert_printable(&error);
                    Seen::Nameless(error)
                }
                Ok(Some(Frame::Bookmark(bookmark))) => Seen::Bookmark(bookmark),
                Ok(Some(Frame::ListEnd(meta))) => Seen::ListEnd(meta),
                Ok(Some(Frame::Error(status))) => {
                    assert_printable(&status);
                    Seen::Error(status)
                }
                Ok(Some(other)) => panic!("nothing checks {other:?}"),
                Ok(None) => break assert!(chunk.is_empty(), "input was left unread"),
                Err(error) => {
                    assert_printable(&error);
                    assert_eq!(decoder.finish(), Err(error), "an error must be final");
                    body = &[];
                    break;
                }
            });
        }
    }
    let end = decoder.finish();
    Transcript { frames, end }
}
