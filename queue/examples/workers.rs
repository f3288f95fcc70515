//! Four workers share a `WorkQueue`, retry what fails, and drain it.
//!
//! Run with `cargo run -p kinformer-queue --example workers`.

use std::time::Duration;

use kinformer_queue::{Priority, WorkQueue};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() {
    let queue = WorkQueue::new();
    queue.with_priority(Priority::Low).add("shop/archive");
    for key in ["shop/web", "shop/flaky", "shop/web"] {
        queue.add(key);
    }

    let (done, mut successes) = mpsc::unbounded_channel();
    for _ in 0..4 {
        tokio::spawn(work(queue.clone(), done.clone()));
    }
    for _ in 0..3 {
        if let Some(key) = successes.recv().await {
            println!("{key}: reconciled");
        }
    }

    queue.drain().await;
    let stats = queue.stats();
    println!("{} runs, {} of them retries", stats.adds, stats.retries);
}

async fn work(queue: WorkQueue<&'static str>, done: mpsc::UnboundedSender<&'static str>) {
    while let Some(work) = queue.get().await {
        let key = *work.key();
        match reconcile(key, queue.failures(key)).await {
            Ok(()) => {
                queue.forget(key);
                // The receiver goes only when the program ends.
                let _ = done.send(key);
            }
            Err(error) => {
                let delay = work.queue().add_rate_limited(key);
                println!("{key}: {error}; next try in {delay:?}");
            }
        }
    }
}

async fn reconcile(key: &str, failures: u32) -> Result<(), &'static str> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    if key == "shop/flaky" && failures < 3 {
        return Err("conflict");
    }
    Ok(())
}
