//! What is needed, besides its bytes, to read a packed object. It is stored once, in a root base.

use smol_str::SmolStr;

use crate::Encoding;
use crate::fit::CheckedViews;
use crate::model::content::Content;

pub(super) struct Format {
    pub(super) encoding: Encoding,
    api_version: SmolStr,
    kind: SmolStr,
    depth: usize,
    pub(super) views: CheckedViews,
}

/// Two objects have the same format exactly if these are equal.
pub(super) type FormatId<'a> = (Encoding, &'a str, &'a str, usize);

impl Format {
    pub(super) fn of(content: &Content<'_>) -> Self {
        let (encoding, api_version, kind, depth) = Self::id_of(content);
        Self {
            encoding,
            api_version: api_version.into(),
            kind: kind.into(),
            depth,
            views: CheckedViews::default(),
        }
    }

    pub(super) fn id_of<'a>(content: &Content<'a>) -> FormatId<'a> {
        // The depth is rounded up, so that objects of nearly equal depth can share a base.
        let depth = match content.depth {
            0 => 0,
            depth => depth.next_power_of_two(),
        };
        (content.encoding, content.api_version, content.kind, depth)
    }

    pub(super) fn id(&self) -> FormatId<'_> {
        (self.encoding, &self.api_version, &self.kind, self.depth)
    }

    pub(super) fn with_bytes<'a>(&'a self, bytes: &'a [u8]) -> Content<'a> {
        Content {
            encoding: self.encoding,
            bytes,
            api_version: &self.api_version,
            kind: &self.kind,
            depth: self.depth,
        }
    }
}
