//! A small controller manager: cached reads that reflect your own writes, and fenced leadership.
//!
//! A [`Manager`] runs [`Controller`]s. Each calls a function for every object that may need work,
//! and gives it a [`Context`] to read and write with.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kinformer::client::Patch;
//! use kinformer::{Client, Object};
//! use kinformer_controller::{BoxError, Context, Controller, Manager, Next};
//! use serde_json::json;
//!
//! async fn label(map: Object<ConfigMap>, context: Context) -> Result<Next, BoxError> {
//!     if map.header().labels().get("seen").is_none() {
//!         let patch = Patch::merge(&json!({"metadata": {"labels": {"seen": "yes"}}}));
//!         context.api::<ConfigMap>().await?.patch(map.key().name(), &patch).await?;
//!     }
//!     Ok(Next::Done)
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! Manager::new(&Client::from_env().await?, "labeller")
//!     .register::<ConfigMap>("v1", "ConfigMap")
//!     .controller(Controller::new("label", label))
//!     .run()
//!     .await?;
//! # Ok(()) }
//! ```

mod bucket;
mod caches;
mod cause;
mod component;
mod context;
mod controller;
mod error;
mod guard;
mod harness;
mod indexes;
mod kind_of;
mod loops;
mod manager;
mod memory;
mod names;
mod next;
mod pause;
mod pending_writes;
mod run;
mod scheduler;
mod scheme;
mod settings;
mod shared;

pub use cause::Cause;
pub use context::Context;
pub use controller::Controller;
pub use controller::lifecycle::ControllerHandle;
pub use error::{BoxError, Error, ErrorKind, terminal};
pub use harness::{Harness, Written};
pub use indexes::Indexes;
pub use kind_of::KindOf;
#[doc(no_inline)]
pub use kinformer_group::{LeaderElection, ShardGroup};
pub use manager::Manager;
pub use next::Next;
pub use settings::Settings;
