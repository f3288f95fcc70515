//! The checks add no lists to a server that is only busy, slow or restarted.

use super::*;

fn lists(server: &Server) -> usize {
    let is_list = |step: &&str| step.ends_with("list");
    steps(server).into_iter().filter(is_list).count()
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_turned_away_puts_its_audit_off() {
    let server = server_with(&["a"]);
    let mut run = Run::following(&server, maps()).await;
    server.inject(Verb::List, Fault::status(429).times(2));
    server.disrupt_watches(Fault::reset_after(0));
    create(&server, "b");
    assert!(run.follow(&server).await < Duration::from_secs(5));
    sleep(MINUTE - Duration::from_secs(5)).await;
    assert_eq!((lists(&server), run.monitor.stats().in_doubt), (0, true));
    sleep(5 * MINUTE).await;
    assert_eq!((lists(&server), run.monitor.stats().in_doubt), (1, false));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_second_watch_or_probe_causes_no_list() {
    for is_probe in [false, true] {
        let server = server_with(&["a"]);
        server.set_quirk(Quirk::OldEtcd, true);
        let mut run = Run::following(&server, maps()).await;
        server.inject(Verb::Watch, Fault::delay(MINUTE));
        if is_probe {
            change(&server, "a");
            run.follow(&server).await;
            server.disrupt_watches(Fault::reset_after(0));
        }
        sleep(4 * MINUTE).await;
        assert_eq!(
            run.monitor.stats().errors,
            1 + u64::from(is_probe),
            "{:?}",
            steps(&server)
        );
        assert_eq!(lists(&server), 0, "{:?}", steps(&server));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_whose_version_has_expired_is_audited_once() {
    let server = server_with(&["a"]);
    server.set_quirk(Quirk::OldEtcd, true);
    let run = Run::following(&server, maps()).await;
    server.inject(Verb::Watch, Fault::error_event(410).times(usize::MAX));
    sleep(Duration::from_secs(290)).await;
    assert_eq!(steps(&server), ["second watch", "list"]);
    assert_eq!(run.monitor.stats().errors, 0);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_closes_quiet_watches_causes_no_list() {
    let server = server_with(&["a"]);
    let _run = Run::following(&server, maps()).await;
    for _ in 0..20 {
        sleep(Duration::from_secs(40)).await;
        server.disrupt_watches(Fault::close_after(0));
    }
    assert_eq!(lists(&server), 0, "{:?}", steps(&server));
}

#[tokio::test(start_paused = true)]
async fn after_an_expiry_a_small_selection_is_listed_from_the_watch_cache() {
    let selected = || maps().labels("!x".parse().unwrap());
    let queries = [
        (selected(), true),
        (selected().page_size(1), false),
        (maps(), false),
    ];
    for (query, is_cached) in queries {
        let server = server_with(&["a", "b"]);
        server.set_watch_list(WatchList::RefusedByStatus);
        let mut run = Run::following(&server, query).await;
        let seen = server.resource_version().to_string();
        server.disrupt_watches(Fault::error_event(410));
        sleep(Duration::from_secs(5)).await;
        change(&server, "a");
        run.follow(&server).await;
        let requests = server.requests();
        let list = requests.iter().find(|r| r.verb() == Verb::List).unwrap();
        let asked = ["resourceVersion", "resourceVersionMatch"].map(|name| list.param(name));
        let expected = [&*seen, "NotOlderThan"].map(|value| is_cached.then_some(value));
        assert_eq!(asked, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_list_or_probe_does_not_lead_to_a_dearer_list() {
    for throttles_probe in [false, true] {
        let server = server_with(&["a", "b"]);
        server.set_watch_list(WatchList::RefusedByStatus);
        let _run = Run::following(&server, maps().labels("!x".parse().unwrap())).await;
        server.inject(Verb::List, Fault::status(429).times(2));
        if throttles_probe {
            server.inject(Verb::Watch, Fault::error_event(410));
            server.disrupt_watches(Fault::reset_after(0));
        } else {
            server.disrupt_watches(Fault::error_event(410));
        }
        sleep(MINUTE / 2).await;
        let requests = server.requests();
        let last = requests.iter().rfind(|r| r.verb() == Verb::List).unwrap();
        let asked = last.param("resourceVersionMatch");
        assert_eq!(asked, Some("NotOlderThan"), "{:?}", steps(&server));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_turned_away_also_puts_off_an_audit_that_was_due() {
    let server = server_with(&["a"]);
    let run = Run::following(&server, maps()).await;
    // The first event of a key that is modified is a contradiction.
    server.disrupt_watches(Fault::lose_events(1));
    create(&server, "b");
    change(&server, "b");
    sleep(Duration::from_millis(100)).await;
    assert!(run.monitor.stats().in_doubt);
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(429).times(2));
    }
    server.disrupt_watches(Fault::reset_after(0));
    sleep(MINUTE - Duration::from_secs(5)).await;
    assert_eq!(lists(&server), 0, "{:?}", steps(&server));
}
