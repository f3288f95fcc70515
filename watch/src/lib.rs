//! What travels between a Kubernetes API server and a cache, and a decoder that reads it.
//!
//! The other kinformer crates speak this one's vocabulary: [`Key`], [`ResourceVersion`],
//! [`Object`], [`Change`] and [`Sink`]. Depend on it alone if you bring your own HTTP stack:
//! the [`Decoder`] does no I/O and needs no async runtime.
//!
//! ```
//! use kinformer_watch::{Decoder, Encoding, Frame};
//!
//! #[derive(serde::Deserialize)]
//! struct ConfigMap {
//!     data: std::collections::BTreeMap<String, String>,
//! }
//!
//! let body = br#"{"type":"ADDED","object":{"data":{"mode":"fast"},
//!     "metadata":{"namespace":"shop","name":"flags","resourceVersion":"7"}}}"#;
//!
//! let mut decoder = Decoder::watch(Encoding::Json);
//! let mut modes = Vec::new();
//! for mut chunk in body.chunks(10) {
//!     while let Some(frame) = decoder.decode(&mut chunk)? {
//!         // Identity is known before, and without, decoding.
//!         if let Frame::Added(raw) = frame && raw.key().name() == "flags" {
//!             modes.push(raw.decode::<ConfigMap>()?.data["mode"].clone());
//!         }
//!     }
//! }
//! decoder.finish()?;
//! assert_eq!(modes, ["fast"]);
//! # Ok::<(), kinformer_watch::Error>(())
//! ```

mod change;
mod codec;
mod decoder;
mod error;
mod frame;
mod header;
mod json;
mod key;
mod labels;
mod object;
mod packed;
mod protobuf;
mod raw;
mod resource;
mod selector;
mod status;
mod texts;
mod varint;
mod version;

pub use change::{Change, Closed, Deletion, Sink, Snapshot, Undecodable};
pub use codec::{Cacheable, Codec};
pub use decoder::{Decoder, Encoding};
pub use error::{Error, ErrorKind};
pub use frame::{Bookmark, Frame, ListMeta};
pub use header::{Header, Owner};
pub use key::{Key, KeyRef};
pub use labels::Labels;
pub use object::Object;
pub use packed::Packed;
pub use raw::RawObject;
pub use resource::Resource;
pub use selector::{FieldSelector, LabelSelector};
pub use status::Status;
pub use version::ResourceVersion;

/// Not part of the API. Lets this project's tests decode kinds that have no name.
#[doc(hidden)]
pub mod conformance {
    pub use crate::protobuf::{check_body, decode_body};
}
