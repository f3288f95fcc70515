//! Getting the first list.

use kinformer_queue::AtomicFifo;

use super::*;

#[tokio::test(start_paused = true)]
async fn one_watch_list_gives_the_state_and_then_the_changes() {
    let server = server_with(&["a", "b"]);
    let mut run = Run::start(&server, maps());
    assert_eq!(names(&run.list().await), ["a", "b"]);
    create(&server, "c");
    assert_eq!(run.put().await, "c");
    assert_eq!(steps(&server), ["watch-list"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_list_that_is_refused_or_never_ends_falls_back_to_pages() {
    for mode in [
        WatchList::RefusedByStatus,
        WatchList::RefusedByEvent,
        WatchList::NeverEnded,
    ] {
        let server = server_with(&["a", "b", "c"]);
        server.set_watch_list(mode);
        let mut run = Run::start(&server, maps().page_size(2));
        assert_eq!(names(&run.list().await), ["a", "b", "c"]);
        create(&server, "d");
        assert_eq!(run.put().await, "d");
        assert_eq!(steps(&server), ["watch-list", "list", "list", "watch"]);
        assert_eq!(run.monitor.stats().errors, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn live_events_do_not_keep_an_endless_watch_list_alive() {
    let server = server_with(&["a"]);
    server.set_watch_list(WatchList::NeverEnded);
    let run = Run::start(&server, maps());
    for second in 0..20 {
        sleep(Duration::from_secs(1)).await;
        server
            .patch(
                MAPS,
                "default/a",
                json!({"data": {"k": second.to_string()}}),
            )
            .unwrap();
    }
    assert_eq!(run.monitor.stats().lists, 1);
}

#[tokio::test(start_paused = true)]
async fn a_partial_list_is_discarded_whole() {
    for (verb, query) in [
        (Verb::Watch, maps()),
        (Verb::List, maps().without_watch_list()),
    ] {
        for fault in [Fault::close_after, Fault::reset_after, Fault::stall_after] {
            let server = server_with(&["a", "b", "c"]);
            server.inject(verb, fault(450));
            let mut run = Run::start(&server, query.clone());
            assert_eq!(names(&run.list().await), ["a", "b", "c"]);
            assert!(
                run.monitor.stats().received > 3,
                "the fault came before any object"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_keep_expiring_give_way_to_one_list() {
    let server = server_with(&["a", "b", "c"]);
    server.inject(Verb::List, Fault::expire_continue().times(usize::MAX));
    let mut run = Run::start(&server, maps().without_watch_list().page_size(2));
    assert_eq!(names(&run.list().await), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_never_sees_the_past() {
    for (verb, query) in [
        (Verb::Watch, maps()),
        (Verb::List, maps().without_watch_list()),
    ] {
        let server = server_with(&["a", "b"]);
        server.inject(verb, Fault::lag(1));
        assert_eq!(names(&Run::start(&server, query).list().await), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn denied_access_and_a_missing_resource_are_shown_and_outlived() {
    for (code, kind) in [
        (401, ErrorKind::Unauthorized),
        (403, ErrorKind::Forbidden),
        (404, ErrorKind::NotFound),
    ] {
        let server = server_with(&["a"]);
        for verb in [Verb::Watch, Verb::List] {
            server.inject(verb, Fault::reply(code, "text/plain", "no\n").times(20));
        }
        let mut run = Run::start(&server, maps().namespace("default"));
        let error = run.error().await;
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(&format!(
            " configmaps in namespace \"default\": no ({code}); "
        )));
        assert_eq!(names(&run.list().await), ["a"]);
        assert!(run.monitor.stats().last_error.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_invalid_query_ends_the_reflector() {
    for query in [
        maps().fields("data.k=v".parse().unwrap()),
        maps().namespace(".."),
        maps().namespace(""),
        maps().namespaces(["a", "b"]),
        maps().namespaces([""; 0]),
    ] {
        let task = Run::start(&Server::new(), query.clone());
        let error = timeout(HOUR, task.task)
            .await
            .expect("it went on")
            .unwrap()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidQuery, "{query}");
    }
    let server = server_with(&["a"]);
    server.inject(Verb::List, Fault::reply(400, "text/html", "<h1>proxy</h1>"));
    assert_eq!(
        Run::start(&server, maps().without_watch_list())
            .list()
            .await
            .len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_closed_sink_ends_it() {
    let server = Server::new();
    let run = Run::synced(&server).await;
    drop(run.changes);
    create(&server, "a");
    assert!(timeout(HOUR, run.task).await.unwrap().unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn time_blocked_on_the_sink_is_not_silence() {
    let server = server_with(&["a"]);
    let (sink, mut fifo) = AtomicFifo::<Map>::with_capacity(1);
    let reflector = Reflector::new(&server.client(), maps());
    let monitor = reflector.monitor();
    tokio::spawn(reflector.run(sink));
    fifo.pop().await;
    ["b", "c", "d"]
        .iter()
        .for_each(|name| create(&server, name));
    sleep(Duration::from_secs(200)).await;
    assert_eq!((fifo.len(), monitor.stats().received), (1, 3));
    while monitor.stats().received < 4 {
        fifo.pop().await;
    }
    assert_eq!(steps(&server), ["watch-list"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_and_a_seeded_reflector_keep_unchanged_objects() {
    let server = server_with(&["a", "b"]);
    let reflector = Reflector::new(&server.client(), maps());
    let seed = reflector.seed();
    let mut run = Run::of(reflector);
    let first = run.list().await;
    run.control.relist();
    assert!(Object::ptr_eq(&first[0], &run.list().await[0]));

    let only_b = maps().fields("metadata.name=b".parse().unwrap());
    let successor = Reflector::new(&server.client(), only_b).seeded([seed]);
    let list = Run::of(successor).list().await;
    assert!(list.len() == 1 && Object::ptr_eq(&first[1], &list[0]));
}
