//! What a manager keeps of objects that are gone. Counting allocations takes a global allocator, so
//! this test has a program of its own.

use std::future::pending;
use std::time::Duration;

use allocation_counter::measure;
use kinformer::client::Patch;
use kinformer::{Event, Object};
use kinformer_controller::{BoxError, Context, Controller, Manager, Next};
use kinformer_testkit::{Server, Verb};
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::time::sleep;

const WAVE: usize = 100;
const WAVES: usize = 20;
/// Bytes for each object. The records of writes are dropped in batches, so those of a wave or two
/// may remain. An entry that stayed for every object would take over 400.
const TOLERANCE: i64 = 250;

async fn write(object: Object<Value>, context: Context) -> Result<(), BoxError> {
    let patch = Patch::merge(&json!({"data": {"last": object.key().name()}}));
    context.api::<Value>().await?.patch("log", &patch).await?;
    Ok(())
}

/// By how many bytes the heap grows for each object that comes, causes one write, and goes.
fn growth_per_object(controller: Controller<Value>) -> i64 {
    // Allocations are counted by thread, so everything runs on the test's own.
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let server = Server::new();
    let create = |name: &str| {
        let object = json!({"metadata": {"namespace": "shop", "name": name}});
        server.create("configmaps", object).unwrap();
    };
    create("log");
    let manager =
        Manager::new(&server.client(), "test")
            .register::<Value>("v1", "ConfigMap")
            .controller(controller.predicate::<Value>(|event| {
                event.object().is_some_and(|o| o.key().name() != "log")
            }));
    runtime.spawn(manager.run_until(pending()));

    let wave = |number: usize| {
        runtime.block_on(async {
            let names = Vec::from_iter((0..WAVE).map(|n| format!("{number}-{n}")));
            names.iter().for_each(|name| create(name));
            sleep(Duration::from_secs(60)).await;
            for name in &names {
                let key = format!("shop/{name}");
                server.delete("configmaps", &key).unwrap();
            }
            sleep(Duration::from_secs(600)).await;
        });
        let requests = server.requests();
        let patches = requests.iter().filter(|r| r.verb() == Verb::Patch);
        assert_eq!(patches.count(), WAVE);
        server.clear_requests();
        server.compact();
    };
    wave(0);
    let used = measure(|| (1..=WAVES).for_each(wave));
    println!("{used:?}");
    used.bytes_current / (WAVE * WAVES) as i64
}

#[test]
fn nothing_is_kept_of_an_object_whose_deletion_a_predicate_refuses() {
    let reconcile = async |object, context| write(object, context).await.map(|()| Next::Done);
    let controller = Controller::new("writer", reconcile)
        .predicate::<Value>(|event| !matches!(event, Event::Deleted { .. }));
    let growth = growth_per_object(controller);
    assert!(growth < TOLERANCE, "{growth} bytes");
}

#[test]
fn nothing_is_kept_of_an_object_whose_last_write_follows_its_deletion() {
    let controller = Controller::new("writer", async |_, _| Ok(Next::Done)).on_deleted(write);
    let growth = growth_per_object(controller);
    assert!(growth < TOLERANCE, "{growth} bytes");
}

#[test]
fn nothing_is_kept_of_an_object_that_was_to_be_reconciled_tomorrow() {
    let tomorrow = Next::After(Duration::from_hours(24));
    let reconcile =
        move |object, context| async move { write(object, context).await.map(|()| tomorrow) };
    let growth = growth_per_object(Controller::new("writer", reconcile));
    assert!(growth < TOLERANCE, "{growth} bytes");
}
