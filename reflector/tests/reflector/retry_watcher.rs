//! A watch from a saved version, which gives every change once or else fails.

use kinformer_reflector::{RetryWatcher, WatchEvent};

use super::*;

fn from_now(server: &Server) -> RetryWatcher<Map> {
    let version = server.resource_version();
    RetryWatcher::new(&server.client(), maps(), version.as_str().into())
}

/// The next change. Each call is cancelled soon, as in a `select!` with a timer.
async fn next(watcher: &mut RetryWatcher<Map>) -> Result<String, Error> {
    for _ in 0..36_000 {
        let Ok(event) = timeout(Duration::from_millis(100), watcher.next()).await else {
            continue;
        };
        return Ok(match event? {
            WatchEvent::Added(object) => format!("+{}", object.key().name()),
            WatchEvent::Modified(object) => format!("~{}", object.key().name()),
            WatchEvent::Deleted(last) => format!("-{}", last.header().key().name()),
            WatchEvent::Undecodable(bad) => format!("?{}", bad.header().key().name()),
            _ => continue,
        });
    }
    panic!("nothing came in an hour");
}

#[tokio::test(start_paused = true)]
async fn every_change_comes_once_and_in_order_whatever_breaks() {
    let server = server_with(&["old"]);
    let (mut watcher, mut random) = (from_now(&server), fastrand::Rng::with_seed(7));
    create(&server, "first");
    assert_eq!(next(&mut watcher).await.unwrap(), "+first");
    for round in 0..60 {
        let bytes = random.usize(..1500);
        server.disrupt_watches(match random.u8(..4) {
            0 => Fault::close_after(bytes),
            1 => Fault::reset_after(bytes),
            2 => Fault::stall_after(bytes),
            _ => Fault::error_event(500),
        });
        let code = random.choice([403, 429, 500, 503]).unwrap();
        server.inject(Verb::Watch, Fault::status(code).times(random.usize(..7)));
        let names = ["a", "b", "c"].map(|letter| format!("{letter}{round}"));
        names.iter().for_each(|name| create(&server, name));
        change(&server, &names[0]);
        (server.expire(MAPS, &names.each_ref().map(String::as_str))).unwrap();
        for expected in ["+a", "+b", "+c", "~a", "-a", "-b", "-c"] {
            let seen = next(&mut watcher).await.unwrap();
            assert_eq!(seen, format!("{expected}{round}"));
        }
    }
    let is_list = |step: &&str| step.ends_with("list");
    assert_eq!(steps(&server).into_iter().find(is_list), None);
}

#[tokio::test(start_paused = true)]
async fn a_saved_version_loses_none_of_the_deletes_that_share_one() {
    let server = server_with(&["a", "b"]);
    let mut watcher = from_now(&server);
    server.expire(MAPS, &["a", "b"]).unwrap();
    assert_eq!(next(&mut watcher).await.unwrap(), "-a");
    let mut heir = RetryWatcher::new(&server.client(), maps(), watcher.resource_version());
    assert_eq!(next(&mut heir).await.unwrap(), "-a");
    assert_eq!(next(&mut heir).await.unwrap(), "-b");
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_moves_the_version_and_a_misfit_is_reported() {
    let server = server_with(&["a"]);
    let mut watcher = from_now(&server);
    server.patch(MAPS, "a", json!({"immutable": true})).unwrap();
    assert_eq!(next(&mut watcher).await.unwrap(), "?a");
    write_elsewhere(&server);
    server.bookmark();
    assert!(matches!(watcher.next().await, Ok(WatchEvent::Bookmark)));
    assert_eq!(
        watcher.resource_version().as_str(),
        server.resource_version()
    );
}

#[tokio::test(start_paused = true)]
async fn it_ends_when_its_version_is_gone() {
    let server = server_with(&["a"]);
    let mut watcher = from_now(&server);
    change(&server, "a");
    server.compact();
    for _ in 0..2 {
        let error = next(&mut watcher).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Expired, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_when_the_cluster_was_rewound_even_if_that_has_caught_up() {
    for writes in [0, 2, 10] {
        let server = server_with(&["a", "b"]);
        let (backup, mut watcher) = (server.backup(), from_now(&server));
        for _ in 0..3 {
            change(&server, "a");
            next(&mut watcher).await.unwrap();
        }
        let mut heir = from_now(&server);
        server.restore(&backup);
        (0..writes).for_each(|_| change(&server, "b"));
        let error = next(&mut watcher).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rewound, "{writes}: {error}");
        if writes < 3 {
            assert_eq!(
                next(&mut heir).await.unwrap_err().kind(),
                ErrorKind::Rewound
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_restart_nor_a_lagging_server_is_taken_for_a_rewind() {
    let server = server_with(&["a", "b", "c"]);
    let too_large = json!({"kind": "Status", "code": 504, "reason": "Timeout",
        "message": "Timeout: Too large resource version: 9, current: 8",
        "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}});
    let lagging = Fault::reply(504, "application/json", too_large.to_string());
    server.inject(Verb::List, lagging);
    let mut watcher = from_now(&server);
    change(&server, "a");
    assert_eq!(next(&mut watcher).await.unwrap(), "~a");
    server.restart();
    change(&server, "b");
    assert_eq!(next(&mut watcher).await.unwrap(), "~b");
}

#[tokio::test(start_paused = true)]
async fn a_mistake_ends_it_at_once() {
    let (server, start) = (server_with(&[]), Instant::now());
    let now = server.resource_version();
    for (query, version, kind) in [
        (maps(), "", ErrorKind::InvalidQuery),
        (maps(), "0", ErrorKind::InvalidQuery),
        (maps().namespaces(["a", "b"]), &now, ErrorKind::InvalidQuery),
        (
            Query::new("example.com/v1", "absent"),
            &now,
            ErrorKind::NotFound,
        ),
    ] {
        let mut watcher = RetryWatcher::new(&server.client(), query, version.into());
        assert_eq!(next(&mut watcher).await.unwrap_err().kind(), kind);
    }
    assert!(start.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn no_rate_limit_holds_up_a_reflector_that_resumes() {
    let server = server_with(&["a"]);
    let client = server.client().with_rate_limit(1e-5, 1).unwrap();
    let mut run = Run::of(Reflector::new(&client, maps()));
    run.list().await;
    let maps = client.api::<Value>(maps().resource().clone());
    maps.list(&Default::default()).await.unwrap();
    server.restart();
    change(&server, "a");
    assert_eq!(run.put().await, "a");
    assert!(steps(&server).contains(&"sample"));
}
