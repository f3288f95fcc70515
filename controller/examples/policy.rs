//! Warns, by an Event, about each object that lacks an `owner` label: of every namespaced kind, as
//! CRDs come and go, in the namespaces that match a selector, as those come and go.
//!
//! ```sh
//! cargo run -p kinformer-controller --example policy team=a
//! ```

use std::collections::HashMap;
use std::time::Duration;

use kinformer::client::{ApiResource, KindEvent};
use kinformer::watch::LabelSelector;
use kinformer::{Client, Metadata, Object};
use kinformer_controller::{BoxError, Context, Controller, Manager, Next};

async fn check(object: Object<Metadata>, context: Context) -> Result<Next, BoxError> {
    if object.header().labels().get("owner").is_none() {
        context.warning(&object, "NoOwner", "add the label \"owner\"");
    }
    Ok(Next::Done)
}

/// Events are left out, or each warning would earn another.
fn is_checked(api: &ApiResource) -> bool {
    api.is_namespaced() && api.supports("watch") && api.kind() != "Event"
}

/// Keeps one controller running for each kind. They share one watch of namespaces.
async fn follow_kinds(context: Context) -> Result<(), BoxError> {
    let mut kinds = context.client().follow_discovery(Duration::from_secs(10));
    let mut running = HashMap::new();
    loop {
        let event = tokio::select! {
            event = kinds.next() => event,
            () = context.stopping() => return Ok(()),
        };
        match event {
            Ok(KindEvent::Added(api)) if is_checked(&api) => {
                let resource = api.resource();
                let controller = Controller::new(resource.to_string(), check)
                    .kind(resource.api_version(), api.kind());
                running.insert(resource.clone(), context.start(controller)?);
            }
            Ok(KindEvent::Removed(api)) => drop(running.remove(api.resource())),
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "cannot learn the kinds"),
        }
    }
}

pub(crate) fn manager(client: &Client, namespaces: LabelSelector) -> Manager {
    Manager::new(client, "policy")
        .namespaces_matching(namespaces)
        .replica_task("kinds", follow_kinds)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let selector = std::env::args().nth(1).ok_or("usage: policy SELECTOR")?;
    let manager = manager(&Client::from_env().await?, selector.parse()?);
    Ok(manager.run().await?)
}
