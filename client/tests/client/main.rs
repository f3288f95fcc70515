//! The client, through its public API, against servers that the tests start on loopback or in memory.
#![cfg(feature = "connect")]

mod acceptor;
mod api;
mod chains;
mod connections;
mod deadlines;
mod discovery;
mod discovery_load;
#[cfg(unix)]
mod exec;
mod kube;
mod kubeconfig;
mod mistakes;
mod rate_limit;
mod responses;
mod rotation;
mod support;
mod tls;

use kinformer_client::{Api, Body, Client, Config, Discovery, Error};

#[test]
fn public_types_cross_threads() {
    fn shared<T: Send + Sync + Clone>() {}
    fn sent<T: Send>(_: T) {}
    shared::<Client>();
    shared::<Config>();
    shared::<Discovery>();
    shared::<Error>();
    shared::<Api<std::rc::Rc<()>>>();

    let client = support::scripted(|_| unreachable!()).0;
    let api = client.api::<serde_json::Value>(support::config_maps());
    sent(Body::from(bytes::Bytes::new()));
    sent(client.discover());
    sent(api.list(&Default::default()));
    sent(api.create(&()));
    sent(api.delete("a", &Default::default()));
}
