//! A streaming decoder of Kubernetes lists and watches, and the types that carry objects to a
//! cache.
//!
//! The other kinformer crates are built on this one's types: [`Key`], [`ResourceVersion`],
//! [`Object`], [`Change`] and [`Sink`]. Depend on it alone if you bring your own HTTP stack: the
//! [`Decoder`] does no I/O and needs no async runtime.
//!
//! An object takes three steps. The [`Decoder`] cuts a response into [`Frame`]s. A frame holds a
//! [`RawObject`], of which only the *identity* has been read: its namespace, name, uid and resource
//! version. A [`Codec`] then decodes the raw object into an [`Object`], which a cache can keep.
//! [`from_json`] decodes any other JSON as exactly, and [`check_type`] finds the mistakes of a type.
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
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `protobuf` | Yes | `Encoding::Protobuf`, and the module `protobuf` |
//! | `packed` | Yes | `Packed`, `Codec::packed`, `Object::view` and `FieldPath`. It turns on `protobuf` |
//! | `simd` | Yes | A faster scan of JSON, with the same results |
//! | `encode` | No | Writing protobuf, for a server or a proxy |
//!
//! A feature adds items or speed, and changes no result.
//!
//! Without features it pulls in serde, serde_json and a few small crates. `protobuf` adds base64,
//! `packed` adds `lz4_flex` and two small crates, `simd` adds `fearless_simd`, and `encode` adds
//! jiff. It needs no C compiler on x86-64, nor on 64-bit ARM outside Windows. Elsewhere it does,
//! for `stacker`, which gives a deeply nested object enough stack.

mod cache_status;
mod change;
mod codec;
mod decode_error;
mod error;
mod fit;
mod formats;
mod json;
mod lender;
mod lock;
mod model;
mod object;
#[cfg(feature = "packed")]
mod packed;
#[cfg(feature = "packed")]
mod path;
#[cfg(feature = "protobuf")]
mod prefix;
mod printable;
#[cfg(feature = "protobuf")]
pub mod protobuf;
mod quantity;
mod raw;
mod record;
mod schema;
mod selector;
mod source;
mod stream;
#[cfg(feature = "protobuf")]
mod varint;

pub use cache_status::{CacheState, CacheStatus, Cause};
pub use change::{Change, Closed, Deletion, Sink, Snapshot, Undecodable};
pub use codec::{Cacheable, Codec};
pub use error::{Error, ErrorKind};
#[cfg(feature = "packed")]
pub use fit::check_view;
pub use fit::{Finding, FindingKind, check_type};
pub use json::from_json;
pub use model::content::Encoding;
pub use model::header::{Header, Owner};
pub use model::key::{Key, KeyRef};
pub use model::labels::Labels;
pub use model::list::{Bookmark, ListMeta};
pub use model::names::{check_namespace, check_qualified_name, check_subdomain};
pub use model::resource::Resource;
pub use model::version::ResourceVersion;
pub use object::{Object, ObjectId};
#[cfg(feature = "packed")]
pub use packed::{Loan, Packed};
#[cfg(feature = "packed")]
pub use path::FieldPath;
pub use quantity::Quantity;
pub use raw::RawObject;
pub use selector::{FieldSelector, LabelSelector};
pub use source::{CatchUp, Goal, Source};
pub use stream::decoder::Decoder;
pub use stream::frame::Frame;
pub use stream::status::Status;
