//! Choosing between protobuf and JSON.

use super::*;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn accepts(server: &Server) -> Vec<String> {
    let accept = |request: &Request| request.headers()["accept"].to_str().unwrap().into();
    server.requests().iter().map(accept).collect()
}

/// An empty list of a kind that is newer than this library.
fn unknown_kind() -> Fault {
    Fault::reply(200, PROTOBUF, &b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09NovelList\x12\x0e\x0a\x03\x12\x011\x12\x07\x0a\x05\x0a\x03abc"[..])
}

#[tokio::test(start_paused = true)]
async fn protobuf_gives_way_to_json_rather_than_lose_anything() {
    let server = server_with(&["a"]);
    server.inject(Verb::List, unknown_kind());
    let mut run = Run::start(&server, maps().without_watch_list());
    assert_eq!(names(&run.list().await), ["a"]);
    assert_eq!(
        accepts(&server)[..2],
        [
            format!("{PROTOBUF},application/json"),
            "application/json".into()
        ]
    );
    assert_eq!(
        (run.monitor.stats().errors, run.monitor.stats().encoding),
        (0, Some(Encoding::Json))
    );
}

#[tokio::test(start_paused = true)]
async fn forced_protobuf_fails_loudly_where_it_cannot_work() {
    for fault in [Some(unknown_kind()), None] {
        let server = server_with(&["a"]);
        match fault {
            Some(fault) => server.inject(Verb::List, fault),
            None => server.set_quirk(Quirk::RefusesProtobuf, true),
        }
        let run = Run::start(
            &server,
            maps().without_watch_list().encoding(Encoding::Protobuf),
        );
        let error = timeout(HOUR, run.task).await.unwrap().unwrap().unwrap_err();
        assert_eq!(
            (error.kind(), accepts(&server)),
            (ErrorKind::InvalidQuery, vec![PROTOBUF.into()])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_in_unreadable_protobuf_is_followed_by_json() {
    let server = server_with(&["a"]);
    let garbage = Fault::reply(200, PROTOBUF, &b"\0\0\0\x03\xff\xff\xff"[..]);
    server.inject(Verb::Watch, garbage);
    let run = Run::start(&server, maps().without_watch_list());
    sleep(MINUTE).await;
    assert_eq!(accepts(&server)[2..], ["application/json"; 2]);
    assert_eq!(run.monitor.stats().fallbacks, [Fallback::Json]);
}

#[tokio::test(start_paused = true)]
async fn a_second_watch_whose_protobuf_is_refused_ends_the_silent_watch() {
    let server = server_with(&["a"]);
    let mut run = Run::following(&server, maps()).await;
    server.disrupt_watches(Fault::stall_after(0));
    server.set_quirk(Quirk::RefusesProtobuf, true);
    create(&server, "b");
    assert!(run.follow(&server).await < 2 * MINUTE);
}
