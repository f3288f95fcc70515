//! A second SIGTERM. Signals reach the whole process, so this test has one of its own.
#![cfg(unix)]

use std::process::{self, Command};

use kinformer_controller::{ErrorKind, Manager};
use kinformer_testkit::Server;

#[tokio::test]
async fn a_second_signal_ends_the_drain() {
    let terminate = || {
        Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", process::id())])
            .status()
    };
    let manager =
        Manager::new(&Server::new().client(), "test").task("stubborn", async move |context| {
            terminate()?;
            context.stopping().await;
            terminate()?;
            std::future::pending().await
        });
    let error = manager.run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ShutdownTimeout);
    assert!(error.to_string().contains("second signal"), "{error}");
}
