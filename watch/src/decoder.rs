//! The streaming decoder's public face.

use std::fmt;

use crate::{Error, ErrorKind, Frame, json, protobuf};

/// A framer's buffer that one huge object has grown beyond this is given back.
pub(crate) const KEPT_CAPACITY: usize = 1 << 20;

/// Refuses a `Status`, a bookmark or a list's metadata far larger than any that a server sends.
/// Their lists and maps take many times more memory than their bytes.
pub(crate) fn small<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], Error> {
    const MAX_BYTES: usize = 256 << 10;
    if bytes.len() > MAX_BYTES {
        let message = format_args!("{what} is larger than the limit of {MAX_BYTES} bytes");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(bytes)
}

/// Splits a list or watch response into [`Frame`]s as its bytes arrive.
///
/// Chunks may break anywhere. An object that lies within one chunk is not copied, and at most
/// one object is ever buffered. An error is final: the decoder repeats it from then on.
pub struct Decoder {
    framer: Framer,
    max_object_size: usize,
    failure: Option<Error>,
}

/// A wire format of the Kubernetes API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// `application/json`.
    Json,
    /// `application/vnd.kubernetes.protobuf`, which is several times cheaper to decode.
    ///
    /// It gives the same values as JSON. Where it cannot, the error is
    /// [`NeedsJson`](crate::ErrorKind::NeedsJson): for a kind that is not built in, or when the
    /// server sends a field that is newer than this library and the type could take it.
    ///
    /// Protobuf does not record whether JSON would have written a field as `null` or left it out.
    /// That follows Kubernetes 1.37, and can differ on other servers: before 1.34, a pod template's
    /// JSON had `"creationTimestamp": null`.
    Protobuf,
}

enum Framer {
    Json(json::Framer),
    Protobuf(protobuf::Framer),
}

/// Which kind of response is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    List,
    Watch,
}

impl Decoder {
    /// The default limit on one object's encoded size: 32 MiB.
    pub const DEFAULT_MAX_OBJECT_SIZE: usize = 32 << 20;

    /// The deepest nesting that is decoded. A deeper object is still framed and identified.
    pub const MAX_DEPTH: usize = 256;

    /// Makes a decoder for the body of one watch.
    pub fn watch(encoding: Encoding) -> Self {
        Self::new(Shape::Watch, encoding)
    }

    /// Makes a decoder for the body of one list, or of one page.
    pub fn list(encoding: Encoding) -> Self {
        Self::new(Shape::List, encoding)
    }

    fn new(shape: Shape, encoding: Encoding) -> Self {
        Self {
            framer: match encoding {
                Encoding::Json => Framer::Json(json::Framer::new(shape)),
                Encoding::Protobuf => Framer::Protobuf(protobuf::Framer::new(shape)),
            },
            max_object_size: Self::DEFAULT_MAX_OBJECT_SIZE,
            failure: None,
        }
    }

    /// Sets the size in bytes above which an object is an error.
    #[must_use]
    pub fn max_object_size(mut self, bytes: usize) -> Self {
        self.max_object_size = bytes;
        self
    }

    /// Consumes `input` up to the end of the next frame, and returns that frame.
    ///
    /// `None` means that all of `input` was consumed: call again with the next chunk.
    pub fn decode<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
    ) -> Result<Option<Frame<'a>>, Error> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let frame = match &mut self.framer {
            Framer::Json(framer) => framer.decode(input, self.max_object_size),
            Framer::Protobuf(framer) => framer.decode(input, self.max_object_size),
        };
        frame.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Checks that the response ended where it may: after a list, or between events.
    pub fn finish(&self) -> Result<(), Error> {
        match (&self.failure, &self.framer) {
            (Some(error), _) => Err(error.clone()),
            (None, Framer::Json(framer)) => framer.finish(),
            (None, Framer::Protobuf(framer)) => framer.finish(),
        }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder")
            .field("max_object_size", &self.max_object_size)
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
