//! Runs kube-apiserver 1.37, for trying things by hand, until standard input closes.

use std::io;

use kinformer_conformance::{Cluster, Flavor};

#[tokio::main]
async fn main() -> io::Result<()> {
    let cluster = Cluster::start(Flavor::Sharded).await;
    println!("{}", cluster.kubeconfig().display());
    eprintln!("The server of that kubeconfig is ready. Ctrl-D stops it.");
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
