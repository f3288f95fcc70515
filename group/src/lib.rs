//! Which replica may act on what, decided through Leases and nothing else.
//!
//! An [`Elector`] makes one replica the leader. In a [`ShardGroup`] each [`Member`] owns a share of the
//! objects: scale the Deployment, and the work and the cache follow. Both open a [`Fence`], which gives
//! [`Permit`]s, and a permit gives a client that refuses writes once it has lapsed.
//!
//! `kinformer-controller`'s manager is built on these. An exporter needs only this:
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

mod config;
mod duty;
mod election;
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

pub use config::ShardGroup;
pub use duty::Duty;
pub use election::{Elector, LeaderElection};
pub use error::{Error, ErrorKind};
pub use fence::{Fence, Opened, Openings, Permit, Reservation, Turn};
pub use member::Member;
pub use overview::{Holder, Overview};
