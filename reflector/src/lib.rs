//! Keeps any [`Sink`](kinformer_watch::Sink) in step with a Kubernetes resource.
//!
//! A [`Reflector`] lists what a [`Query`] selects, then watches it. It resumes where it can,
//! relists where it must, and backs off while the server is unwell. Depend on this crate if you
//! want the changes without a shared informer: to fill your own structure, or a `DeltaFifo`.
//!
//! ```
//! use kinformer_queue::DeltaFifo;
//! use kinformer_reflector::{Client, Query, Reflector};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = kinformer_testkit::Server::new();
//! # server.create("namespaces", serde_json::json!({"metadata": {"name": "shop"}}))?;
//! # let client = server.client();
//! # #[cfg(any())]
//! let client = Client::from_env().await?;
//! let (sink, mut fifo) = DeltaFifo::<serde_json::Value>::new();
//! tokio::spawn(Reflector::new(&client, Query::new("v1", "namespaces")).run(sink));
//! while let Some(deltas) = fifo.pop().await {
//!     println!("{deltas:?}");
//! #   break;
//! }
//! # Ok(()) }
//! ```

mod alarm;
mod checks;
mod control;
mod endpoint;
mod error;
mod exchange;
mod fault;
mod known;
mod listing;
mod mistakes;
mod monitor;
mod pace;
mod probe;
mod protocol;
mod query;
mod reflector;
mod report;
mod request;
mod retry_watcher;
mod seed;
mod sighting;
mod timing;
mod tracker;
mod turns;

pub use kinformer_client as client;
pub use kinformer_sharding as sharding;
pub use kinformer_watch as watch;

#[doc(no_inline)]
pub use client::Client;
pub use control::{Audit, Control};
pub use error::{Error, ErrorKind};
pub use monitor::{Fallback, Monitor, ShardFiltering, Stats};
pub use query::Query;
pub use reflector::Reflector;
pub use retry_watcher::{RetryWatcher, WatchEvent};
pub use seed::Seed;
pub use turns::Turns;
