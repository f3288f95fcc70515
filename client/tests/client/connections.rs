//! The pool, deadlines and proxies, over real sockets.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use http::Request;
use kinformer_client::{Client, Config, ErrorKind};
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::support::proxy::Proxy;
use crate::support::{Protocol, Server, assert_says, echo, echo_with, get};

const PROTOCOLS: [Protocol; 3] = [
    Protocol::Http2 { streams: 100 },
    Protocol::Http1,
    Protocol::PlainHttp1,
];

#[tokio::test]
async fn every_request_keeps_the_path_prefix() {
    for protocol in PROTOCOLS {
        let server = Server::speaking(protocol).await;
        let config = Config::new(server.url() + "/k8s/clusters/c-1/").ca_pem(server.ca.pem());
        let seen = echo_with(config).await.unwrap();
        assert!(
            seen["uri"]
                .as_str()
                .unwrap()
                .ends_with("/k8s/clusters/c-1/echo"),
            "{seen}"
        );
        assert_eq!(seen["accept-encoding"], "gzip");
    }
}

#[tokio::test]
async fn more_watches_than_streams_all_flow_and_leave_room_for_writes() {
    for (protocol, watches, connections) in [
        (Protocol::Http2 { streams: 100 }, 250, 3),
        (Protocol::Http2 { streams: 3 }, 9, 4),
        (Protocol::Http1, 9, 10),
    ] {
        let server = Server::speaking(protocol).await;
        let client = Client::new(server.config()).unwrap();
        let mut bodies = try_join_all((0..watches).map(|_| get(&client, "/watch")))
            .await
            .unwrap();
        for body in &mut bodies {
            assert_eq!(body.chunk().await.unwrap().unwrap(), "event\n");
        }
        client
            .send(Request::post("/echo").body(Bytes::from("{}")).unwrap())
            .await
            .unwrap();
        assert_eq!(server.state().connections, connections, "{protocol:?}");
    }
}

#[tokio::test]
async fn finished_and_dropped_requests_give_their_streams_back() {
    let server = Server::speaking(Protocol::Http2 { streams: 2 }).await;
    let client = Client::new(server.config()).unwrap();
    for _ in 0..10 {
        drop(get(&client, "/watch").await.unwrap());
        echo(&client).await.unwrap();
    }
    assert_eq!(server.state().connections, 1);
}

#[tokio::test]
async fn unread_bodies_do_not_starve_the_others() {
    let server = Server::start().await;
    let client = Client::new(server.config()).unwrap();
    let _unread = try_join_all((0..12).map(|_| get(&client, "/flood")))
        .await
        .unwrap();
    let mut body = get(&client, "/flood").await.unwrap();
    let mut read = 0;
    while read < 4 << 20 {
        read += body.chunk().await.unwrap().unwrap().len();
    }
    assert_eq!(server.state().connections, 1);
}

#[tokio::test]
async fn a_body_outlives_its_client() {
    for protocol in PROTOCOLS {
        let server = Server::speaking(protocol).await;
        let body = get(&Client::new(server.config()).unwrap(), "/flood")
            .await
            .unwrap();
        assert_says(
            &body.read_to_end(3 << 20).await.unwrap_err(),
            &["larger than"],
        );
    }
}

#[tokio::test]
async fn pings_find_a_dead_peer_within_45_seconds() {
    let server = Server::start().await;
    let client = Client::new(server.config()).unwrap();
    let mut watch = get(&client, "/watch").await.unwrap();
    watch.chunk().await.unwrap();
    server.freeze();

    tokio::time::pause();
    let start = Instant::now();
    assert_eq!(
        watch.chunk().await.unwrap_err().kind(),
        ErrorKind::Transport
    );
    assert!(start.elapsed() <= Duration::from_secs(45));
    tokio::time::resume();
    echo(&client).await.unwrap();
}

#[tokio::test]
async fn after_a_request_was_given_up_on_a_silent_connection_the_next_uses_another() {
    let server = Server::start().await;
    let client = Client::new(server.config()).unwrap();
    let mut watch = get(&client, "/watch").await.unwrap();
    watch.chunk().await.unwrap();
    server.freeze();

    let patience = Duration::from_secs(5);
    tokio::time::pause();
    assert!(tokio::time::timeout(patience, echo(&client)).await.is_err());
    tokio::time::resume();
    let again = tokio::time::timeout(patience, echo(&client)).await;
    again.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_costs_all_waiters_one_deadline() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let client = Client::new(Config::new(&url).insecure_skip_tls_verify()).unwrap();
    let start = Instant::now();
    for outcome in join_all((0..5).map(|_| echo(&client))).await {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connect);
        assert_says(&error, &[&url, "no answer within 30s"]);
    }
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test]
async fn a_write_is_not_repeated_when_its_connection_breaks() {
    for protocol in PROTOCOLS {
        let server = Server::speaking(protocol).await;
        let client = Client::new(server.config()).unwrap();
        echo(&client).await.unwrap();
        let write = Request::post("/reset").body(Bytes::new()).unwrap();
        assert!(
            client
                .send(write)
                .await
                .unwrap_err()
                .may_have_been_applied()
        );
        assert_eq!(server.state().requests, 2);
    }
}

#[tokio::test]
async fn proxies_are_asked_for_the_servers_name_and_get_their_login() {
    let server = Server::start().await;
    let plain = Proxy::start(server.address, None).await;
    let secure = Proxy::start(server.address, Some(server.acceptor())).await;
    for (proxy, start, host, asked) in [
        (&plain, "http://", "api.test", "CONNECT api.test:443"),
        (
            &plain,
            "http://me:p%40ss@",
            "api.test:6443",
            "CONNECT api.test:6443 me:p@ss",
        ),
        (
            &plain,
            "http://",
            "[2001:db8::1]",
            "CONNECT [2001:db8::1]:443",
        ),
        (&secure, "https://", "api.test", "CONNECT api.test:443"),
        (&plain, "socks5://", "api.test", "SOCKS5 api.test:443"),
        (
            &plain,
            "socks5://me:pw@",
            "[2001:db8::1]:6443",
            "SOCKS5 [2001:db8::1]:6443 me:pw",
        ),
    ] {
        let config = Config::new(format!("https://{host}")).ca_pem(server.ca.pem());
        let seen = echo_with(config.proxy_url(format!("{start}{}", proxy.address)))
            .await
            .unwrap();
        assert_eq!(proxy.take_requests(), [asked]);
        assert!(seen["proxy-authorization"].is_null());
    }
}

#[tokio::test]
async fn a_plain_request_is_handed_to_its_proxy_whole() {
    let proxy = Server::speaking(Protocol::PlainHttp1).await;
    let config =
        Config::new("http://api.test:8080").proxy_url(format!("http://a:b@{}", proxy.address));
    let seen = echo_with(config).await.unwrap();
    assert_eq!(seen["uri"], "http://api.test:8080/echo");
    assert_eq!(seen["proxy-authorization"], "Basic YTpi");
}

#[tokio::test]
async fn a_write_succeeds_with_the_most_warnings_that_a_server_sends() {
    for protocol in [Protocol::Http1, Protocol::Http2 { streams: 100 }] {
        let server = Server::speaking(protocol).await;
        let write = http::Request::post("/warn")
            .body(bytes::Bytes::new())
            .unwrap();
        let answer = Client::new(server.config()).unwrap().send(write).await;
        let answer = answer.unwrap_or_else(|error| panic!("{protocol:?}: {error}"));
        assert_eq!(answer.headers().get_all("warning").iter().count(), 4096);
    }
}
