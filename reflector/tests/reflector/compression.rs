//! Going on with a plain watch after a compressed watch-list.

use super::*;

/// A reflector that has its list, and whose watch-list is still open.
async fn compressed(query: Query) -> (Server, Run) {
    let server = server_with(&["a", "b"]);
    server.set_watch_list(WatchList::Compressed);
    let run = Run::following(&server, query).await;
    (server, run)
}

/// Creates objects in bursts of different sizes, and expects each once and in order.
async fn expect_every_event(server: &Server, run: &mut Run, prefix: &str) {
    for burst in [3, 1, 200, 1, 7] {
        let names: Vec<_> = (0..burst)
            .map(|n| format!("{prefix}-{burst}-{n}-{}", server.resource_version()))
            .collect();
        for name in &names {
            create(server, name);
            tokio::task::yield_now().await;
        }
        for name in &names {
            assert_eq!(&run.put().await, name);
        }
    }
    let stats = run.monitor.stats();
    assert_eq!(
        (stats.lists, stats.errors, stats.in_doubt),
        (1, 0, false),
        "{stats:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_event_starts_a_plain_watch_which_loses_and_repeats_nothing() {
    for query in [maps(), maps_in_json()] {
        let (server, mut run) = compressed(query).await;
        expect_every_event(&server, &mut run, "x").await;
        assert_eq!(steps(&server), ["watch"]);
        assert_eq!((run.monitor.stats().watches, server.open_watches()), (2, 1));

        // It ends on time, so the next watch needs no probe.
        sleep(10 * MINUTE).await;
        expect_every_event(&server, &mut run, "y").await;
        let mut requests = steps(&server);
        requests.retain(|step| *step != "second watch");
        assert_eq!(requests, ["watch", "watch"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_or_a_plain_watch_list_is_left_alone() {
    let (server, _run) = compressed(maps()).await;
    write_elsewhere(&server);
    sleep(4 * MINUTE).await;
    assert_eq!(steps(&server), [""; 0]);

    let server = server_with(&["a"]);
    let mut run = Run::synced(&server).await;
    expect_every_event(&server, &mut run, "x").await;
    assert_eq!(steps(&server), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_watch_list_goes_on_whatever_becomes_of_the_plain_watch() {
    for fault in [
        Fault::error_event(410),
        Fault::status(410),
        Fault::status(403),
        Fault::status(429),
        Fault::hang(),
        Fault::close_after(0),
        Fault::reset_after(10),
        Fault::stall_after(10),
        Fault::lose_events(1),
    ] {
        let (server, mut run) = compressed(maps()).await;
        server.inject(Verb::Watch, fault.times(usize::MAX));
        for round in 0..28 {
            expect_every_event(&server, &mut run, &format!("r{round}")).await;
            sleep(Duration::from_secs(10)).await;
        }
        let attempts = steps(&server);
        assert!((2..=5).contains(&attempts.len()), "{attempts:?}");
        assert_eq!((run.monitor.stats().watches, server.open_watches()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_a_pause_gets_it() {
    let (server, mut run) = compressed(maps()).await;
    server.inject(Verb::Watch, Fault::status(429).retry_after(60));
    for (pause, watches) in [(50, 1), (20, 1), (0, 2)] {
        expect_every_event(&server, &mut run, "x").await;
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(run.monitor.stats().watches, watches);
    }
}

#[tokio::test(start_paused = true)]
async fn no_plain_watch_starts_among_deletions_that_share_a_version() {
    let (server, mut run) = compressed(maps()).await;
    server.expire(MAPS, &["a", "b"]).unwrap();
    run.follow(&server).await;
    assert_eq!(steps(&server), [""; 0]);
    expect_every_event(&server, &mut run, "x").await;
    assert_eq!(steps(&server), ["watch"]);
}
