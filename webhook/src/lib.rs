//! Admission and conversion webhooks, for any serde type.
//!
//! [`Webhooks`] holds a handler for each path. Call [`Webhooks::serve`] to run them alone, or give
//! them to a manager of `kinformer-controller`, which needs that crate's feature `webhook`.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kinformer_webhook::{Certificates, Request, Verdict, Webhooks};
//!
//! # #[tokio::main] async fn main() -> Result<(), kinformer_webhook::BoxError> {
//! let hooks = Webhooks::new()
//!     .mutate("/default", async |pod: &mut Pod, _request| {
//!         pod.metadata.labels.get_or_insert_default().insert("seen".into(), "yes".into());
//!         Ok(Verdict::allow())
//!     })
//!     .validate("/validate", async |request: Request<Pod>| {
//!         let spec = request.object().and_then(|pod| pod.spec.as_ref());
//!         Ok(match spec.and_then(|spec| spec.host_network) {
//!             Some(true) => Verdict::allow().invalid("spec.hostNetwork", "is not allowed here"),
//!             _ => Verdict::allow(),
//!         })
//!     });
//! let listener = tokio::net::TcpListener::bind("0.0.0.0:9443").await?;
//! hooks.serve(listener, Certificates::in_folder("/certs"), std::future::pending()).await
//! # }
//! ```

mod admission;
mod body;
mod certificates;
mod conversion;
mod decode;
mod envelope;
mod exchange;
mod failure;
mod monitor;
mod request;
mod server;
mod verdict;
mod webhooks;

pub use admission::{Mutator, Validator};
pub use certificates::Certificates;
pub use kinformer_client::edit::Conversions;
pub use kinformer_queue::Scrape;
pub use monitor::Monitor;
pub use request::{GroupVersionKind, GroupVersionResource, Operation, Request, User};
pub use verdict::Verdict;
pub use webhooks::Webhooks;

/// What a handler fails with. `?` converts any error into it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
