//! Replicas that share a kind's objects among themselves, through Leases and nothing else.
//!
//! Scale the Deployment, and the work and the cache follow. A controller needs only
//! `Manager::sharded` from `kinformer-controller`. This crate is for programs without a manager, such
//! as an exporter:
//!
//! ```
//! use kinformer::sharding::ShardField;
//! use kinformer::{Client, Informer, Metadata, Query};
//! use kinformer_group::{Member, ShardGroup};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let client = kinformer_testkit::Server::new().client();
//! # #[cfg(any())]
//! let client = Client::from_env().await?;
//! let member = Member::new(&client, ShardGroup::new("pod-exporter", ShardField::Uid))?;
//! let (pods, driver) = Informer::<Metadata>::new(&client, Query::new("v1", "pods"));
//! member.attach(&pods);
//! tokio::spawn(driver);
//!
//! // At each scrape. Summed over the replicas, no pod counts twice.
//! let count = || pods.store().list().iter().filter(|pod| member.owns(pod.header())).count();
//!
//! # let stop = async {};
//! # #[cfg(any())]
//! let stop = async { drop(tokio::signal::ctrl_c().await) };
//! member.run_until(stop).await?;
//! # assert_eq!(count(), 0);
//! # Ok(()) }
//! ```
//!
//! A replica needs `get`, `list`, `watch`, `create`, `patch` and `delete` on Leases in the group's
//! namespace.

mod caches;
mod config;
mod error;
mod fence;
mod health;
mod leases;
mod marks;
mod member;
mod observer;
mod overview;
mod protocol;
mod record;
mod report;
mod slots;
mod stamp;

pub use config::ShardGroup;
pub use error::{Error, ErrorKind};
pub use member::Member;

/// Not part of the API: what kinformer's manager and command are built on.
#[doc(hidden)]
pub mod internal {
    pub use crate::fence::{Fence, Opened, Openings, PendingWrite, Permit, Turn};
    pub use crate::overview::{Holder, Overview};
    pub use crate::protocol::Timing;
    pub use crate::stamp::{host_name, micro_time};
}
