//! The facts, besides its bytes, that are needed to decode a packed object: the encoding, and the
//! kind or the depth. They are stored once, in the object's base.

use crate::Encoding;
use crate::model::content::Content;
use crate::schema::{self, Message};

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// JSON contains its own `kind`. `depth` is 0 for ordinary nesting, or else an upper bound on
    /// the depth.
    Json {
        depth: usize,
    },
    Protobuf(&'static Message),
}

impl Format {
    pub(super) fn of(content: &Content<'_>) -> Self {
        match content.encoding {
            Encoding::Json if content.depth == 0 => Self::Json { depth: 0 },
            // The depth is rounded up, so that objects of nearly equal depth can share a base.
            Encoding::Json => Self::Json {
                depth: content.depth.next_power_of_two(),
            },
            Encoding::Protobuf => Self::Protobuf(
                schema::find(content.api_version, content.kind)
                    .expect("the framer passes on only kinds that the table has"),
            ),
        }
    }

    /// A number that identifies the format: two formats are equal exactly if their ids are.
    pub(super) fn id(self) -> usize {
        match self {
            Self::Json { depth } => depth,
            Self::Protobuf(kind) => std::ptr::from_ref(kind).addr(),
        }
    }

    pub(super) fn encoding(self) -> Encoding {
        match self {
            Self::Json { .. } => Encoding::Json,
            Self::Protobuf(_) => Encoding::Protobuf,
        }
    }

    pub(super) fn with_bytes(self, bytes: Vec<u8>) -> Content<'static> {
        let (api_version, kind, depth) = match self {
            Self::Json { depth } => ("", "", depth),
            Self::Protobuf(kind) => (kind.api_version, kind.name, 0),
        };
        Content {
            encoding: self.encoding(),
            bytes: bytes.into(),
            api_version,
            kind,
            depth,
        }
    }
}
