//! [`Decoder`], the public type that passes a response's chunks to the JSON or the protobuf framer.

use std::fmt;

use super::json;
use super::limits::Response;
#[cfg(feature = "protobuf")]
use super::protobuf;
use crate::model::content;
use crate::{Encoding, Error, Frame};

/// Splits a list or watch response into [`Frame`]s as its bytes arrive.
///
/// Chunks may break anywhere. An object that lies within one chunk is not copied, and at most
/// one object is ever buffered. An error is final: the decoder repeats it from then on.
///
/// The response fails with [`TooLarge`](crate::ErrorKind::TooLarge) for an object above
/// [`max_object_size`](Self::max_object_size), which the error names, and for an error event, a
/// bookmark or a list's metadata above 256 KiB.
pub struct Decoder {
    framer: Framer,
    max_object_size: usize,
    failure: Option<Error>,
}

enum Framer {
    Json(json::Framer),
    #[cfg(feature = "protobuf")]
    Protobuf(protobuf::Framer),
}

impl Decoder {
    /// The default limit on one object's encoded size: 32 MiB.
    pub const DEFAULT_MAX_OBJECT_SIZE: usize = 32 << 20;

    /// The deepest nesting of JSON that is decoded: 256 levels. A deeper object still comes as a
    /// frame with its identity, and fails only when it is decoded.
    pub const MAX_DEPTH: usize = content::MAX_DEPTH;

    /// Makes a decoder for the body of one watch.
    pub fn watch(encoding: Encoding) -> Self {
        Self::new(Response::Watch, encoding)
    }

    /// Makes a decoder for the body of one list, or of one page.
    pub fn list(encoding: Encoding) -> Self {
        Self::new(Response::List, encoding)
    }

    fn new(response: Response, encoding: Encoding) -> Self {
        Self {
            framer: match encoding {
                Encoding::Json => Framer::Json(json::Framer::new(response)),
                #[cfg(feature = "protobuf")]
                Encoding::Protobuf => Framer::Protobuf(protobuf::Framer::new(response)),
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
            #[cfg(feature = "protobuf")]
            Framer::Protobuf(framer) => framer.decode(input, self.max_object_size),
        };
        frame.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Checks that the response ended where it may: after a list, or between events.
    pub fn finish(&self) -> Result<(), Error> {
        match (&self.failure, &self.framer) {
            (Some(error), _) => Err(error.clone()),
            (None, Framer::Json(framer)) => framer.finish(),
            #[cfg(feature = "protobuf")]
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
