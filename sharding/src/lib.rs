//! Kubernetes shard selectors: parse, print, match and split.
//!
//! A [`ShardSelector`] is the value of the `shardSelector` parameter of a list or watch. It picks
//! the objects whose uid or namespace hashes into given ranges. This crate picks exactly the same
//! objects as the API server, so a client can apply the selector itself where a server does not.
//! Its one dependency is `fnv`.
//!
//! ```
//! use kinformer_sharding::{ShardField, ShardSelector};
//!
//! let upper = ShardSelector::nth(ShardField::Namespace, 1, 2)?;
//! assert_eq!(
//!     upper.to_string(),
//!     "shardRange(object.metadata.namespace, '0x8000000000000000', '0x10000000000000000')",
//! );
//! assert!(upper.matches("default", "any uid"));
//!
//! // Similar names clump under FNV-1a, so split namespaces by what they hold.
//! let pods_by_namespace = (0..100).map(|n| (format!("team-{n}"), 30));
//! let shards = ShardSelector::balanced(ShardField::Namespace, pods_by_namespace, 4)?;
//! ShardSelector::check_coverage(&shards)?;
//! # Ok::<(), kinformer_sharding::Error>(())
//! ```

mod coverage;
mod error;
mod parse;
mod selector;
mod split;

pub use error::{Error, ErrorKind};
pub use selector::{ShardField, ShardSelector, hash};
