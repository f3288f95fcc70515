//! An indexed cache of Kubernetes objects, which knows the resource version that it has reached.
//!
//! A [`Store`] is the reading half and a [`Writer`] the writing half. The writer is a
//! [`Sink`](kinformer_watch::Sink), so a reflector can feed it directly. A
//! [`ConsistencyStore`] tells a controller whether stores have caught up with its own writes.
//!
//! ```
//! use kinformer_store::Store;
//! use kinformer_store::watch::{Change, Object, Sink};
//! use serde_json::Value;
//!
//! let (pods, mut writer) = Store::<Value>::new();
//! let by_node = pods.index(|pod| pod["spec"]["nodeName"].as_str().map(String::from));
//!
//! writer.push(Change::Put(Object::from_json(
//!     br#"{"metadata": {"namespace": "shop", "name": "web", "resourceVersion": "7"},
//!          "spec": {"nodeName": "node-1"}}"#,
//! )?));
//!
//! assert!(pods.get("shop/web").is_some());
//! assert_eq!(by_node.get("node-1").len(), 1);
//! assert_eq!(pods.last_store_sync_resource_version(), Some("7".into()));
//! # Ok::<(), kinformer_store::watch::Error>(())
//! ```
//!
//! It pulls in tokio's `sync` and `time`, parking_lot, a few small crates, and `kinformer-watch`
//! without protobuf or packing, which brings serde and serde_json. It has no HTTP or TLS.
//!
//! The feature `packed`, which is off by default and which `kinformer` turns on, adds
//! `Store::index_by` and `index_by_view`. It brings `tracing`, and the packed objects and field
//! paths of [`watch`].

mod config;
mod consistency;
mod contents;
mod edit;
mod error;
mod index;
mod indexer;
mod monitor;
mod objects;
mod outcome;
#[cfg(feature = "packed")]
mod packed;
mod partition;
mod prepared;
mod shared;
mod store;
mod table;
mod waiters;
mod write;
mod writer;

pub use kinformer_watch as watch;

pub use config::{StoreConfig, Writers};
pub use consistency::ConsistencyStore;
pub use error::{Error, ErrorKind};
pub use index::Index;
pub use monitor::{CatchingUp, Monitor};
pub use outcome::Outcome;
pub use store::Store;
pub use write::Write;
pub use writer::Writer;
