//! The client against a real API server, with kubectl as the oracle.

#[path = "../../../client/tests/client/support/chains.rs"]
mod chains;
mod comparison;
mod discovery;
mod lasting;
mod one_off;
#[path = "../../../client/tests/client/support/pki.rs"]
mod pki;
#[path = "../../../client/tests/client/support/proxy.rs"]
mod proxy;
mod variants;
mod writes;

use kinformer_client::{Client, Config};
use kinformer_conformance::Cluster;

fn admin(cluster: &Cluster) -> Client {
    Client::new(Config::from_kubeconfig(Some(&cluster.kubeconfig()), None).unwrap()).unwrap()
}
