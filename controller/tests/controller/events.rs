//! The recorder of Kubernetes Events.

use super::*;

async fn scene() -> (Server, Context, Object<Set>) {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let context = context(manager(&server)).await;
    let set = context.get("a/one").await.unwrap().unwrap();
    (server, context, set)
}

#[tokio::test(start_paused = true)]
async fn repeats_become_one_event_with_a_count() {
    let (server, context, set) = scene().await;
    for _ in 0..100 {
        context.warning(&set, "Stuck", "é".repeat(1000));
        sleep(SECOND / 20).await;
    }
    sleep(MINUTE).await;
    let [event] = &server.list("events").unwrap()[..] else {
        panic!("expected one event");
    };
    assert_eq!(event["series"]["count"], 100);
    assert_eq!(event["regarding"]["uid"], set.header().uid());
    assert_eq!(event["note"], "é".repeat(512));
    let requests = server.requests();
    assert_eq!(
        requests
            .iter()
            .filter(|r| r.resource().starts_with("events"))
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_costs_a_bounded_number_of_events() {
    let (server, context, _) = scene().await;
    server.inject(Verb::Create, Fault::hang());
    for n in 0..5000 {
        let set = json!({"metadata": {"namespace": "a", "name": format!("set-{n}")}}).to_string();
        context.event(
            &Object::<Set>::from_json(set.as_bytes()).unwrap(),
            "Counted",
            n,
        );
    }
    sleep(5 * MINUTE).await;
    assert_eq!(server.list("events").unwrap().len(), 4096);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_stops_fitting_its_controller_gets_a_warning() {
    #[derive(Deserialize)]
    struct Numbers {
        #[serde(default, rename = "data")]
        _data: std::collections::BTreeMap<String, u32>,
    }
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let controller = Controller::new("maps", async |_: Object<Numbers>, _| Ok(Next::Done));
    start(manager(&server).controller(controller.kind("v1", "ConfigMap"))).await;
    server
        .patch("configmaps", "a/one", json!({"data": {"count": "many"}}))
        .unwrap();
    sleep(MINUTE).await;
    let [event] = &server.list("events").unwrap()[..] else {
        panic!("expected one event");
    };
    assert_eq!(
        event["note"],
        "data.count: invalid type: string, expected u32"
    );
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_warnings_makes_ten_events_that_claim_no_repeat_and_a_later_note_is_news() {
    let (server, context, set) = scene().await;
    for n in 0..1000 {
        context.warning(&set, "Failed", n);
        sleep(SECOND / 10).await;
    }
    sleep(MINUTE).await;
    let events = server.list("events").unwrap();
    let mut notes = Vec::from_iter(events.iter().map(|event| event["note"].as_str().unwrap()));
    notes.sort();
    assert_eq!(notes.concat(), "0123456789");
    assert!(events.iter().all(|event| event["series"].is_null()));
    assert_eq!(count(&server, Verb::Patch, "events"), 0);
    context.warning(&set, "Failed", "for another cause");
    sleep(SECOND).await;
    assert_eq!(server.list("events").unwrap().len(), 11);
}

#[tokio::test(start_paused = true)]
async fn an_object_has_a_limit_that_refills_and_leaves_room_for_warnings() {
    let (server, context, set) = scene().await;
    let events = async || {
        sleep(SECOND).await;
        server.list("events").unwrap().len()
    };
    (0..1000).for_each(|n| context.event(&set, &format!("Step{}", n % 50), n));
    assert_eq!(events().await, 25);
    context.warning(&set, "Failed", "");
    assert_eq!(events().await, 26);
    sleep(5 * MINUTE).await;
    (0..10).for_each(|n| context.event(&set, "Later", n));
    assert_eq!(events().await, 27);
}

#[tokio::test(start_paused = true)]
async fn notes_that_differ_only_past_the_cut_are_no_repeats() {
    let (server, context, set) = scene().await;
    for n in 0..2 {
        context.event(&set, "Long", format!("{n:>2000}"));
    }
    sleep(MINUTE).await;
    assert_eq!(server.list("events").unwrap().len(), 2);
}
