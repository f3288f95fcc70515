//! Staying right when a running watch goes wrong.

use kinformer_watch::ErrorKind as Decode;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_interrupted_watch_resumes_without_a_replay() {
    for (fault, expected) in [
        (Fault::close_after(0), &["sample", "watch"][..]),
        (Fault::close_after(30), &["sample", "watch"]),
        (Fault::reset_after(30), &["sample", "watch"]),
        (Fault::stall_after(30), &["second watch", "sample", "watch"]),
        (Fault::error_event(500), &["sample", "watch"]),
    ] {
        let server = server_with(&["a"]);
        let mut run = Run::synced(&server).await;
        server.disrupt_watches(fault);
        create(&server, "b");
        assert_eq!(
            (run.put().await, steps(&server)),
            ("b".into(), expected.to_vec())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_saves_a_relist() {
    let server = server_with(&["a"]);
    let mut run = Run::synced(&server).await;
    server
        .create("secrets", json!({"metadata": {"name": "other"}}))
        .unwrap();
    server.bookmark();
    assert!(
        matches!(run.changes.recv().await, Some(Change::Progress(v)) if v.version.as_ref().unwrap().as_str() == server.resource_version())
    );
    server.restart();
    create(&server, "b");
    assert_eq!(run.put().await, "b");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_never_answered_has_a_deadline() {
    let server = server_with(&["a"]);
    server.inject(Verb::Watch, Fault::hang());
    server.inject(Verb::List, Fault::hang());
    let mut run = Run::start(&server, maps());
    assert_eq!(run.error().await.kind(), ErrorKind::Connection);
    assert_eq!(names(&run.list().await), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_or_too_large_version_causes_a_consistent_relist() {
    let too_large = |details| {
        let status = json!({"code": 504, "message": "Timeout: Too large resource version: 9", "details": details});
        Fault::reply(504, "application/json", status.to_string())
    };
    let cause = json!({"causes": [{"reason": "ResourceVersionTooLarge"}]});
    for fault in [
        Fault::error_event(410),
        Fault::status(410),
        too_large(cause),
        too_large(json!({})),
    ] {
        let server = server_with(&["a"]);
        let mut run = Run::synced(&server).await;
        server.inject(Verb::Watch, fault);
        server.disrupt_watches(Fault::close_after(0));
        run.list().await;
        assert_eq!(steps(&server), ["sample", "watch", "watch-list"]);
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_close_at_once_are_backed_off_and_then_given_up() {
    let server = server_with(&["a"]);
    let mut run = Run::start(&server, maps().without_watch_list());
    server.inject(Verb::Watch, Fault::close_after(0).times(usize::MAX));
    run.list().await;
    let start = Instant::now();
    run.list().await;
    assert!(start.elapsed() > Duration::from_secs(7) && steps(&server).len() < 15);
}

#[tokio::test(start_paused = true)]
async fn watches_that_close_empty_after_seconds_are_given_up_too() {
    let server = server_with(&["a"]);
    let mut run = Run::start(&server, maps().without_watch_list());
    run.list().await;
    let closing = server.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            closing.disrupt_watches(Fault::close_after(0));
        }
    });
    run.list().await;
    assert!(run.monitor.stats().errors >= 5);
}

#[tokio::test(start_paused = true)]
async fn an_error_page_is_never_read_as_events_and_retry_after_is_obeyed() {
    for code in [429, 503] {
        let server = server_with(&["a"]);
        let page = "<html>\n{\"type\":\"ADDED\"}\n</html>";
        server.inject(
            Verb::Watch,
            Fault::reply(code, "text/html", page).retry_after(20),
        );
        let (mut run, start) = (Run::start(&server, maps()), Instant::now());
        assert_eq!(run.error().await.status().unwrap().code(), code);
        assert_eq!(run.list().await.len(), 1);
        assert_eq!(start.elapsed().as_secs(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_fails_everything_gets_few_requests() {
    let server = Server::new();
    server.inject(Verb::Watch, Fault::status(500).times(usize::MAX));
    server.inject(Verb::List, Fault::status(500).times(usize::MAX));
    let _run = Run::start(&server, maps());
    sleep(HOUR).await;
    assert!((120..250).contains(&steps(&server).len()));
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_found_whether_or_not_the_connection_breaks() {
    for silent in [false, true] {
        let server = server_with(&["a"]);
        let backup = server.backup();
        ["b", "c", "d"]
            .iter()
            .for_each(|name| create(&server, name));
        let mut run = Run::synced(&server).await;
        if silent {
            server.disrupt_watches(Fault::close_after(0));
        }
        server.restore(&backup);
        create(&server, "after");
        assert_eq!(names(&run.list().await), ["a", "after"]);
        assert!(steps(&server).ends_with(&["sample", "watch-list"]));
    }
}

#[tokio::test(start_paused = true)]
async fn garbage_is_a_typed_error_and_forces_a_relist() {
    for (offset, garbage) in [(0, "\0<html>"), (40, "\"}\n")] {
        let server = server_with(&["a", "b"]);
        let mut run = Run::start(&server, maps_in_json());
        run.list().await;
        server.disrupt_watches(Fault::garbage_after(offset, garbage));
        create(&server, "c");
        assert_eq!(run.error().await.kind(), ErrorKind::Decode);
        assert_eq!(names(&run.list().await), ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_object_is_an_error_until_it_is_gone() {
    let server = server_with(&["a"]);
    let mut run = Run::start(&server, maps().max_object_size(1000));
    run.list().await;
    server
        .create(
            MAPS,
            json!({"metadata": {"name": "big"}, "data": {"k": "x".repeat(1000)}}),
        )
        .unwrap();
    sleep(HOUR).await;
    let error = run.error().await;
    assert_eq!(error.decode_error().unwrap().kind(), Decode::TooLarge);
    assert!(error.to_string().contains("default/big"), "{error}");
    let is_unpaged = |r: &Request| r.verb() == Verb::List && r.param("limit").is_none();
    assert!(!server.requests().iter().any(is_unpaged));
    while let Ok(change) = run.changes.try_recv() {
        assert!(matches!(change, Change::Progress(_)), "{change:?}");
    }
    server.delete(MAPS, "default/big").unwrap();
    assert_eq!(names(&run.list().await), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_comes_with_code_200_shows_its_message() {
    let status = r#"{"kind":"Status","status":"Failure","message":"quota is spent"}"#;
    for (verb, query) in [
        (Verb::List, maps().without_watch_list()),
        (Verb::Watch, maps()),
    ] {
        let server = server_with(&["a"]);
        server.inject(verb, Fault::reply(200, "application/json", status));
        let error = Run::start(&server, query).error().await;
        assert!(error.to_string().ends_with("quota is spent"), "{error}");
    }
}
