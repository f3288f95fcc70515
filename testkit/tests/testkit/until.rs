use kinformer_testkit::until;
use tokio::time::Instant;

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_wait_ends_soon_after_its_condition_holds() {
    let started = Instant::now();
    let is_late = async || Some(started.elapsed()).filter(|time| time.as_secs() >= 100);
    let time = until("it is late", is_late).await;
    assert!(time.as_millis() <= 100_250, "{time:?}");
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = r#"in vain until the map exists: configmaps "a" not found"#)]
async fn a_vain_wait_names_its_condition_and_the_last_error() {
    let server = Server::new();
    until("the map exists", async || server.get("configmaps", "a")).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "in vain until it answers")]
async fn a_check_that_hangs_is_bounded_too() {
    until("it answers", async || std::future::pending::<bool>().await).await;
}
