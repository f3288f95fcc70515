//! Comparing the cache with the server while the watch stays open.

use kinformer_watch::Key;

use super::*;

fn keys(names: &[&str]) -> Vec<Key> {
    names.iter().map(|name| Key::new("default", name)).collect()
}

fn event(verb: &str, name: &str, uid: &str, version: &str) -> Fault {
    let metadata =
        json!({"namespace": "default", "name": name, "uid": uid, "resourceVersion": version});
    let event = json!({"type": verb, "object": {"metadata": metadata}});
    Fault::garbage_after(0, event.to_string())
}

#[tokio::test(start_paused = true)]
async fn an_audit_names_what_was_lost_and_has_repaired_it_when_it_returns() {
    let server = server_with(&["amended", "extra", "right", "stale"]);
    let mut run = Run::following(&server, maps()).await;
    let right = run.store.0.get("default/right").unwrap();
    server.disrupt_watches(Fault::lose_events(3));
    create(&server, "missing");
    server.delete(MAPS, "extra").unwrap();
    change(&server, "stale");
    (server.amend(MAPS, "amended", json!({"data": {"new": "default"}}))).unwrap();
    server.bookmark();

    let audit = run.control.audit().await.unwrap();
    assert_eq!(
        (audit.missing, audit.extra, audit.stale),
        (
            keys(&["missing"]),
            keys(&["extra"]),
            keys(&["amended", "stale"])
        )
    );
    assert_eq!(run.follow(&server).await, Duration::ZERO);
    assert!(Object::ptr_eq(
        &right,
        &run.store.0.get("default/right").unwrap()
    ));
    let stats = run.monitor.stats();
    assert_eq!(
        (
            stats.audits,
            stats.drifted,
            stats.amended,
            stats.errors,
            stats.in_doubt
        ),
        (1, 3, 1, 0, false)
    );
}

#[tokio::test(start_paused = true)]
async fn changes_that_are_on_their_way_are_no_drift() {
    let server = server_with(&["a"]);
    let run = Run::following(&server, maps().page_size(2)).await;
    server.set_watch_delay(MAPS, Duration::from_secs(4));
    let writer = server.clone();
    tokio::spawn(async move {
        for n in 3.. {
            create(&writer, &n.to_string());
            drop(writer.delete(MAPS, &(n - 3).to_string()));
            change(&writer, "a");
            sleep(Duration::from_millis(700)).await;
        }
    });
    for _ in 0..50 {
        assert!(run.control.audit().await.unwrap().is_clean());
    }
    assert_eq!(server.open_watches(), 1);
    assert_eq!(
        (run.monitor.stats().lists, run.monitor.stats().watches),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_that_contradicts_the_cache_is_applied_and_then_checked() {
    for (verb, name, version, is_cached_at_first) in [
        ("DELETED", "a", "99", false),
        ("MODIFIED", "a", "99", true),
        ("MODIFIED", "unknown", "99", true),
        ("ADDED", "unknown", "1", true),
    ] {
        let server = server_with(&["a", "b"]);
        let mut run = Run::following(&server, maps_in_json()).await;
        server.disrupt_watches(event(verb, name, "another", version));
        sleep(Duration::from_millis(100)).await;
        while let Ok(change) = run.changes.try_recv() {
            run.store.1.push(change);
        }
        let cached = run.store.0.get(("default", name));
        assert_eq!(
            cached.is_some_and(|o| o.header().uid() == "another"),
            is_cached_at_first
        );
        assert_eq!(
            run.store.0.get(("default", name)).is_some(),
            is_cached_at_first
        );
        assert_eq!(run.store.0.last_store_sync_resource_version(), None);
        assert!(run.monitor.stats().in_doubt && server.open_watches() == 1);

        assert!(
            run.follow(&server).await < Duration::from_secs(10),
            "{verb} {name}"
        );
        assert!(run.store.0.last_store_sync_resource_version().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_always_contradicts_itself_gets_few_lists() {
    let server = server_with(&["a"]);
    let run = Run::following(&server, maps_in_json()).await;
    for _ in 0..3600 {
        server.disrupt_watches(event("MODIFIED", "ghost", "u", "1"));
        sleep(Duration::from_millis(500)).await;
        server.disrupt_watches(event("DELETED", "a", "other", "1"));
        sleep(Duration::from_millis(500)).await;
    }
    let stats = run.monitor.stats();
    assert!(
        (10..=17).contains(&stats.audits) && stats.lists <= 18,
        "{stats:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn periodic_audits_are_spread_out_and_find_a_lost_event() {
    let server = server_with(&["a"]);
    let mut run = Run::following(&server, maps().audit_every(MINUTE / 2)).await;
    sleep(HOUR).await;
    let lists = server
        .requests()
        .into_iter()
        .filter(|r| r.verb() == Verb::List);
    let times: Vec<_> = lists
        .map(|request| request.elapsed().as_secs_f64())
        .collect();
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    // An audit that is due waits up to 2 s for a second watch, and 1 s for a new watch.
    assert!(
        gaps.iter().all(|gap| (22.0..41.0).contains(gap)),
        "{gaps:?}"
    );
    assert!(gaps.iter().any(|gap| *gap < 26.0) && gaps.iter().any(|gap| *gap > 34.0));

    server.disrupt_watches(Fault::lose_events(1));
    create(&server, "b");
    assert!(run.follow(&server).await < Duration::from_secs(45));
}

#[tokio::test(start_paused = true)]
async fn an_audit_that_cannot_be_made_says_why() {
    let server = server_with(&["a"]);
    let run = Run::following(&server, maps()).await;
    server.inject(Verb::List, Fault::status(503));
    let error = run.control.audit().await.unwrap_err();
    assert!(
        error.to_string().starts_with("audit configmaps: "),
        "{error}"
    );
    assert!(
        run.monitor.stats().last_error.is_none(),
        "the watch is well"
    );
    run.task.abort();
    assert_eq!(
        run.control.audit().await.unwrap_err().kind(),
        ErrorKind::Stopped
    );

    server.inject(Verb::Watch, Fault::status(401).times(usize::MAX));
    let unsynced = Run::start(&server, maps());
    assert_eq!(
        unsynced.control.audit().await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
}

#[tokio::test(start_paused = true)]
async fn a_doubt_is_settled_though_every_paged_list_expires() {
    let server = server_with(&["a", "b", "c"]);
    let mut run = Run::following(&server, maps().page_size(1)).await;
    server.inject(Verb::List, Fault::expire_continue().times(usize::MAX));
    server.disrupt_watches(event("MODIFIED", "ghost", "u", "1"));
    sleep(Duration::from_millis(100)).await;
    assert!(run.follow(&server).await < MINUTE / 2);
    assert!(!run.monitor.stats().in_doubt);
}

#[tokio::test(start_paused = true)]
async fn every_audit_fails_while_a_repair_does() {
    let server = server_with(&["a"]);
    let run = Run::following(&server, maps()).await;
    server.disrupt_watches(Fault::lose_events(1));
    create(&server, "b");
    let forbid = async {
        sleep(Duration::from_secs(1)).await;
        for verb in [Verb::List, Verb::Watch] {
            server.inject(verb, Fault::status(403).times(usize::MAX));
        }
    };
    let (first, ()) = tokio::join!(run.control.audit(), forbid);
    let second = timeout(2 * MINUTE, run.control.audit()).await.unwrap();
    let kinds = [first, second].map(|audit| audit.unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Forbidden; 2]);
}
