//! `Context::apply` changes only what is ours, and only what the caller meant.
//!
//! Each scenario runs on testkit, and with `conformance/run` on kube-apiserver too. Neither collects
//! garbage here, so that a child can name an owner which does not exist.

mod bodies;
mod ownership;
mod rights;

use std::future::pending;

use kinformer::client::{Api, Patch};
use kinformer::watch::Resource;
use kinformer::{Client, Object, Query};
use kinformer_controller::{Context, Error, ErrorKind, Manager};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

const MANAGER: &str = "operator";

/// Makes tests of functions that take a client.
macro_rules! on_both_servers {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn on_testkit() {
                let server = kinformer_testkit::Server::new();
                server.set_garbage_collection(false);
                super::$test(&server.client()).await;
            }

            #[tokio::test]
            #[ignore = "needs conformance/run"]
            async fn on_a_real_server() {
                let server = kinformer_testkit::RealServer::start().await.unwrap();
                super::$test(&server.client()).await;
            }
        }
    )*};
}
use on_both_servers;

#[derive(Deserialize)]
struct Owner {}

#[derive(Deserialize)]
struct Map {}

fn api(client: &Client, api_version: &str, plural: &str) -> Api<Value> {
    let api = client.api(Resource::new(api_version, plural));
    api.namespace("default").field_manager("person")
}

fn maps(client: &Client) -> Api<Value> {
    api(client, "v1", "configmaps")
}

fn owners(client: &Client) -> Api<Value> {
    api(client, "coordination.k8s.io/v1", "leases")
}

async fn create_owner(client: &Client, name: &str) -> Object<Owner> {
    let owner = json!({"metadata": {"name": name}});
    let owner = owners(client).create(&owner).await.unwrap();
    Object::new(owner.header().clone(), Owner {})
}

/// Owners are Leases, which are in a named group and need no spec.
fn manager(client: &Client, maps: fn(Query) -> Query) -> Manager {
    Manager::new(client, MANAGER)
        .register::<Owner>("coordination.k8s.io/v1", "Lease")
        .register_with::<Map>("v1", "ConfigMap", maps)
}

/// Runs the manager, and returns the context of its task called `name`.
async fn context_of(manager: Manager, name: &str) -> Context {
    let (send, receive) = oneshot::channel();
    let manager = manager.task(name, async |context| {
        drop(send.send(context));
        Ok(())
    });
    tokio::spawn(async { manager.run_until(pending()).await.unwrap() });
    receive.await.unwrap()
}

async fn context(client: &Client) -> Context {
    context_of(manager(client, |all| all), "task").await
}
