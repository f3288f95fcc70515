use std::io::Read;

use kinformer_testkit::{Quirk, WatchList};
use tokio::time::{Instant, advance};

use crate::*;

#[tokio::test(start_paused = true)]
async fn bookmarks_come_each_minute_and_just_before_the_timeout() {
    let server = server_with(&["a"]);
    let start = Instant::now();
    let query = "watch=1&resourceVersion=2&allowWatchBookmarks=true&timeoutSeconds=135";
    let mut watch = get(&server, query).await;
    server
        .create("secrets", json!({"metadata": {"name": "other"}}))
        .unwrap();
    for seconds in [60, 120, 133] {
        let line = watch.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!(
            (summary(&line).as_str(), start.elapsed().as_secs()),
            ("BOOKMARK 3", seconds)
        );
    }
    assert!(watch.frame().await.is_none());
    assert_eq!((start.elapsed().as_secs(), server.open_watches()), (135, 0));
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_needs_permission_and_progress() {
    let server = server_with(&["a"]);
    let mut allowed = get(
        &server,
        "watch=1&resourceVersion=2&allowWatchBookmarks=true",
    )
    .await;
    let mut plain = get(&server, "watch=1&resourceVersion=2").await;
    server.bookmark();
    add(&server, "b");
    server.bookmark();
    assert_eq!(events(&mut allowed).await, "ADDED b 3, BOOKMARK 3, Open");
    assert_eq!(events(&mut plain).await, "ADDED b 3, Open");
}

#[tokio::test(start_paused = true)]
async fn each_watch_list_mode_answers_in_its_own_way() {
    let server = server_with(&["b", "a"]);
    for (mode, expected) in [
        (
            WatchList::Supported,
            "ADDED a 3, ADDED b 2, BOOKMARK 3 end, Open",
        ),
        (WatchList::NeverEnded, "ADDED a 3, ADDED b 2, Open"),
        (WatchList::RefusedByEvent, "ERROR 500, Clean"),
    ] {
        server.set_watch_list(mode);
        assert_eq!(events(&mut get(&server, WATCH_LIST).await).await, expected);
    }
    server.set_watch_list(WatchList::RefusedByStatus);
    assert_eq!(get(&server, WATCH_LIST).await.status(), 422);
}

#[tokio::test(start_paused = true)]
async fn a_compressed_watch_list_has_a_gzip_member_for_each_event() {
    let server = server_with(&["a"]);
    server.set_watch_list(WatchList::Compressed);
    let mut request = request(WATCH_LIST);
    request
        .headers_mut()
        .insert("accept-encoding", "gzip".parse().unwrap());
    let mut watch = server.handle(request).await;
    assert_eq!(watch.headers()["content-encoding"], "gzip");
    let inflate = |member: &Bytes| {
        let mut line = Vec::new();
        flate2::read::GzDecoder::new(&member[..])
            .read_to_end(&mut line)
            .unwrap();
        summary(&line)
    };
    let members = drain(&mut watch).await.0;
    assert_eq!(
        members.iter().map(inflate).collect::<Vec<_>>(),
        ["ADDED a 2", "BOOKMARK 2 end"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_a_prefix_and_can_resume() {
    let server = server_with(&["a", "b", "c"]);
    server.set_watch_buffer(1);
    let mut watch = get(&server, "watch=1&resourceVersion=2").await;
    for name in ["d", "e", "f"] {
        add(&server, name);
    }
    server.bookmark();
    assert_eq!(
        events(&mut watch).await,
        "ADDED b 3, ADDED c 4, ADDED d 5, Clean"
    );
    let mut resumed = get(&server, "watch=1&resourceVersion=5").await;
    assert_eq!(events(&mut resumed).await, "ADDED e 6, ADDED f 7, Open");
}

#[tokio::test(start_paused = true)]
async fn history_is_bounded_and_compaction_spares_open_watches() {
    let server = Server::new();
    server.set_history_limit(1);
    add(&server, "a");
    add(&server, "b");
    assert_eq!(
        events(&mut get(&server, "watch=1&resourceVersion=1").await).await,
        "ERROR 410, Clean"
    );
    let mut open = get(&server, "watch=1&resourceVersion=2").await;
    server.compact();
    assert_eq!(
        events(&mut get(&server, "watch=1&resourceVersion=2").await).await,
        "ERROR 410, Clean"
    );
    assert_eq!(events(&mut open).await, "ADDED b 3, Open");
}

#[tokio::test(start_paused = true)]
async fn a_delay_holds_back_the_events_of_one_resource() {
    let server = server_with(&[]);
    server.set_watch_delay("configmaps", Duration::from_secs(2));
    server.set_watch_delay("pods", Duration::from_secs(100));
    add(&server, "a");
    let mut watch = get(&server, WATCH_LIST).await;
    add(&server, "b");
    server.bookmark();
    assert_eq!(events(&mut watch).await, "ADDED a 2, BOOKMARK 2 end, Open");
    advance(Duration::from_secs(2)).await;
    add(&server, "c");
    assert_eq!(events(&mut watch).await, "ADDED b 3, BOOKMARK 3, Open");
    server.set_watch_delay("configmaps", Duration::ZERO);
    assert_eq!(events(&mut watch).await, "ADDED c 4, Open");
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_a_watch_from_the_future_misses_changes_silently() {
    let server = server_with(&["a"]);
    let backup = server.backup();
    let lost = add(&server, "lost");
    let mut before = get(&server, "watch=1&resourceVersion=3").await;
    server.restore(&backup);
    assert_eq!(events(&mut before).await, "Reset");

    let start = Instant::now();
    assert_eq!(get(&server, "resourceVersion=3").await.status(), 504);
    assert_eq!(start.elapsed().as_secs(), 3);
    let mut after = get(
        &server,
        "watch=1&resourceVersion=3&allowWatchBookmarks=true",
    )
    .await;
    assert_ne!(
        add(&server, "lost")["metadata"]["uid"],
        lost["metadata"]["uid"]
    );
    server.bookmark();
    add(&server, "seen");
    assert_eq!(events(&mut after).await, "ADDED seen 4, Open");
}

#[tokio::test(start_paused = true)]
async fn a_read_of_a_future_version_succeeds_if_it_comes_in_time() {
    let server = server_with(&[]);
    let list = tokio::spawn(server.handle(request("resourceVersion=2")));
    tokio::time::sleep(Duration::from_secs(1)).await;
    add(&server, "a");
    assert_eq!(
        value(list.await.unwrap()).await["items"][0]["metadata"]["name"],
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_either_side_ends_a_watch() {
    let server = server_with(&[]);
    let (first, mut second) = (get(&server, "watch=1").await, get(&server, "watch=1").await);
    drop(first);
    assert_eq!(server.open_watches(), 1);
    drop(server);
    assert_eq!(events(&mut second).await, "Reset");
}

#[tokio::test(start_paused = true)]
async fn expired_objects_go_at_one_revision() {
    let server = server_with(&["a", "b", "c"]);
    let mut open = get(&server, "watch=1&resourceVersion=4").await;
    server.expire("configmaps", &["a", "missing"]).unwrap_err();
    server
        .expire("configmaps", &["a", "c", "default/a"])
        .unwrap();
    let both = "DELETED a 5, DELETED c 5, Open";
    assert_eq!(events(&mut open).await, both);
    for (version, expected) in [(4, both), (5, "Open")] {
        let mut resumed = get(&server, &format!("watch=1&resourceVersion={version}")).await;
        assert_eq!(events(&mut resumed).await, expected);
    }
    assert_eq!(server.list("configmaps").unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_can_ignore_labels_after_its_initial_events() {
    let server = server_with(&["a"]);
    server.set_quirk(Quirk::WatchIgnoresLabels, true);
    let mut watch = get(&server, &format!("{WATCH_LIST}&labelSelector=app")).await;
    add(&server, "b");
    assert_eq!(events(&mut watch).await, "BOOKMARK 2 end, ADDED b 3, Open");
    let list = value(get(&server, "labelSelector=app").await).await;
    assert_eq!(list["items"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_list_can_ignore_its_namespace() {
    let server = server_with(&["a"]);
    server.set_quirk(Quirk::ListsIgnoreNamespace, true);
    let foreign = json!({"metadata": {"namespace": "shop", "name": "b"}});
    server.create("configmaps", foreign).unwrap();
    let list = value(get(&server, "").await).await;
    assert_eq!(list["items"][1]["metadata"]["namespace"], "shop");
    assert_eq!(
        events(&mut get(&server, "watch=1").await).await,
        "ADDED a 2, Open"
    );
    assert_eq!(get(&server, WATCH_LIST).await.status(), 422);
}
