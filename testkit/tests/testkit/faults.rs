use kinformer_testkit::{Fault, Verb};
use tokio::time::{Instant, sleep};

use crate::*;

#[tokio::test(start_paused = true)]
async fn faults_hit_their_verb_and_resource_in_order() {
    let server = server_with(&[]);
    server.inject(Verb::Watch, Fault::status(401));
    server.inject(Verb::List, Fault::status(403).on("pods"));
    server.inject(Verb::List, Fault::status(404).times(0));
    server.inject(Verb::List, Fault::status(429).times(2).on("configmaps"));
    server.inject(Verb::List, Fault::status(500));
    for code in [429, 429, 500, 200] {
        assert_eq!(get(&server, "").await.status(), code);
    }
    server.clear_faults();
    assert_eq!(get(&server, "watch=1").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_be_a_status_or_any_bytes() {
    let server = server_with(&[]);
    server.inject(Verb::List, Fault::status(429).retry_after(7));
    let status = value(get(&server, "").await).await;
    assert_eq!(status["reason"], "TooManyRequests");
    assert_eq!(status["details"]["retryAfterSeconds"], 7);

    server.inject(
        Verb::List,
        Fault::reply(502, "text/html", "<h1>\nBad</h1>").retry_after(3),
    );
    let response = get(&server, "").await;
    assert_eq!(response.status(), 502);
    assert_eq!(response.headers()["retry-after"], "3");
    assert_eq!(response.headers()["content-type"], "text/html");
    assert_eq!(bytes(response).await, "<h1>\nBad</h1>");

    server.inject(Verb::Watch, Fault::error_event(410));
    assert_eq!(
        events(&mut get(&server, "watch=1").await).await,
        "ERROR 410, Clean"
    );
}

#[tokio::test(start_paused = true)]
async fn a_body_can_be_damaged_at_any_byte() {
    let server = server_with(&["a", "b"]);
    for (verb, query) in [(Verb::List, ""), (Verb::Watch, WATCH_LIST)] {
        let (whole, usual_end) = drain(&mut get(&server, query).await).await;
        let whole = whole.concat();
        for at in 0..=whole.len() {
            let (head, tail) = whole.split_at(at);
            for (fault, expected, end) in [
                (Fault::close_after(at), head, &End::Clean),
                (Fault::reset_after(at), head, &End::Reset),
                (Fault::stall_after(at), head, &End::Open),
                (
                    Fault::garbage_after(at, "??"),
                    &[head, b"??", tail].concat(),
                    &usual_end,
                ),
            ] {
                server.inject(verb, fault.clone());
                let (chunks, ended) = drain(&mut get(&server, query).await).await;
                assert_eq!((&chunks.concat()[..], &ended), (expected, end), "{fault:?}");
            }
        }
        server.inject(verb, Fault::chunks(3));
        let chunks = drain(&mut get(&server, query).await).await.0;
        assert!(chunks.iter().all(|chunk| (1..=3).contains(&chunk.len())));
        assert_eq!(chunks.concat(), whole);
    }
}

#[tokio::test(start_paused = true)]
async fn open_watches_can_be_disrupted() {
    let server = server_with(&[]);
    for (fault, expected) in [
        (Fault::status(410), "ERROR 410, Clean"),
        (
            Fault::reply(200, "text/plain", "{\"type\":\"ODD\"}\n"),
            "ODD, Clean",
        ),
        (Fault::close_after(0), "Clean"),
        (Fault::reset_after(0), "Reset"),
        (Fault::reset_after(0).on("pods"), "Open"),
    ] {
        let mut watch = get(&server, "watch=1").await;
        server.disrupt_watches(fault);
        assert_eq!(events(&mut watch).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_outlasts_the_timeout_but_not_a_restart() {
    let server = server_with(&[]);
    let mut watch = get(&server, "watch=1&timeoutSeconds=5").await;
    server.disrupt_watches(Fault::hang());
    server.inject(Verb::List, Fault::hang());
    let list = tokio::spawn(server.handle(request("")));
    add(&server, "a");
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(events(&mut watch).await, "Open");
    assert!(!list.is_finished());

    server.restart();
    assert_eq!(events(&mut watch).await, "Reset");
    assert_eq!(events(&mut list.await.unwrap()).await, "Reset");
}

#[tokio::test(start_paused = true)]
async fn a_write_is_refused_delayed_or_done_with_its_answer_lost() {
    let server = server_with(&[]);
    let start = Instant::now();
    for (fault, stored, seconds) in [
        (Fault::status(500), 0, 0),
        (Fault::reset_after(0), 1, 0),
        (Fault::delay(Duration::from_secs(9)), 2, 9),
    ] {
        server.inject(Verb::Create, fault);
        let body = r#"{"metadata":{"generateName":"a-"}}"#.into();
        server.handle(Request::post(MAPS).body(body).unwrap()).await;
        assert_eq!(server.list("configmaps").unwrap().len(), stored);
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn paging_can_be_ignored_or_expire() {
    let server = server_with(&["a", "b"]);
    server.inject(Verb::List, Fault::ignore_limit());
    assert_eq!(
        value(get(&server, "limit=1").await).await["items"][1]["metadata"]["name"],
        "b"
    );

    server.inject(Verb::List, Fault::expire_continue());
    let first = value(get(&server, "limit=1").await).await;
    let next = format!(
        "limit=1&continue={}",
        first["metadata"]["continue"].as_str().unwrap()
    );
    assert_eq!(get(&server, &next).await.status(), 410);
    assert_eq!(get(&server, &next).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_replica_shows_the_past_only_to_those_who_allow_it() {
    let server = server_with(&["a", "b"]);
    server.inject(Verb::List, Fault::lag(1).times(usize::MAX));
    let version =
        async |query| value(get(&server, query).await).await["metadata"]["resourceVersion"].take();
    assert_eq!(version("resourceVersion=0").await, "2");
    assert_eq!(version("").await, "3");
    assert_eq!(get(&server, "resourceVersion=3").await.status(), 504);

    server.inject(Verb::Watch, Fault::lag(1));
    let mut watch = get(&server, &format!("{WATCH_LIST}&resourceVersion=0")).await;
    assert_eq!(
        events(&mut watch).await,
        "ADDED a 2, BOOKMARK 2 end, ADDED b 3, Open"
    );
}

#[tokio::test(start_paused = true)]
async fn the_request_log_is_bounded_and_hides_credentials() {
    let server = server_with(&[]);
    for _ in 0..10_000 {
        get(&server, "").await;
    }
    sleep(Duration::from_secs(5)).await;
    let mut last = request("watch=1&labelSelector=a%3Db");
    last.headers_mut()
        .insert("authorization", "Bearer hunter2".parse().unwrap());
    server.handle(last).await;

    let log = server.requests();
    let last = log.last().unwrap();
    assert_eq!(
        (log.len(), last.verb(), last.resource()),
        (10_000, Verb::Watch, "configmaps")
    );
    assert_eq!(
        (last.param("labelSelector"), last.elapsed().as_secs()),
        (Some("a=b"), 5)
    );
    assert_eq!(last.headers()["authorization"], "Bearer hunter2");
    assert!(!format!("{last:?}").contains("hunter2"));
    server.clear_requests();
    assert!(server.requests().is_empty());
}

fn create(query: &str) -> Request<Bytes> {
    let body = json!({"metadata": {"name": "a"}}).to_string();
    Request::post(format!("{MAPS}?{query}"))
        .body(body.into())
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_delayed_past_its_timeout_never_lands() {
    for (query, code, seconds) in [
        ("timeout=3s", 504, 3),
        ("timeout=4500ms", 504, 4),
        ("timeout=1m0s", 201, 5),
        ("timeout=0s", 201, 5),
        ("timeout=soon", 400, 5),
        ("", 201, 5),
    ] {
        let server = server_with(&[]);
        let start = Instant::now();
        server.inject(Verb::Create, Fault::delay(Duration::from_secs(5)));
        assert_eq!(server.handle(create(query)).await.status(), code, "{query}");
        assert_eq!(start.elapsed().as_secs(), seconds, "{query}");
        sleep(Duration::from_secs(60)).await;
        assert_eq!(server.get("configmaps", "a").is_ok(), code == 201);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_can_land_after_its_connection_broke_but_not_after_its_timeout() {
    for (query, lands) in [("timeout=6s", true), ("", true), ("timeout=4s", false)] {
        let server = server_with(&[]);
        server.inject(Verb::Create, Fault::lands_after(Duration::from_secs(5)));
        let error = server.client().send(create(query)).await.unwrap_err();
        assert!(error.status().is_none(), "{error}");
        sleep(Duration::from_millis(4900)).await;
        assert!(server.get("configmaps", "a").is_err());
        sleep(Duration::from_millis(200)).await;
        assert_eq!(server.get("configmaps", "a").is_ok(), lands, "{query}");
    }
}
