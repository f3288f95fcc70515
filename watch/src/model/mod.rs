//! The plain data types that all kinformer crates share: keys, versions, headers and resources. The
//! decoders depend on these, and these depend on no decoder.

pub(crate) mod content;
pub(crate) mod header;
pub(crate) mod key;
pub(crate) mod labels;
pub(crate) mod list;
pub(crate) mod names;
pub(crate) mod resource;
mod texts;
pub(crate) mod version;
