//! Which chains of certificates are believed.

use crate::support::{Server, assert_says, chains, echo_with};

#[tokio::test]
async fn every_certificate_of_a_chain_is_checked_and_a_refusal_names_its_cause() {
    let server = Server::start().await;
    for chain in chains::all() {
        server.state().identity = chain.server;
        let answer = echo_with(server.config().ca_pem(chain.roots)).await;
        match (answer, chain.refusal) {
            (Ok(_), None) => assert!(chain.go_connects),
            (Err(error), Some(words)) => assert_says(&error, &[words]),
            (answer, _) => panic!("{}: {answer:?}", chain.name),
        }
    }
}
