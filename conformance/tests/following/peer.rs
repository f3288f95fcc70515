//! client-go's informer and ours, against each server and proxy that `testkit` can act as.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kinformer::Query;
use kinformer_conformance::{Collection, Dialogue, Follower, Versions, client, go_command};
use kinformer_testkit::{Fault, Quirk, Server, Verb, WatchList};
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

/// Our longest backoff. client-go's is twice that.
const BACKOFF: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Debug)]
enum Oddity {
    Quirk(Quirk),
    WatchList(WatchList),
    Always(Verb, u16),
    WatchesCloseAtOnce,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn wherever_client_go_ends_right_we_do_within_a_backoff() {
    use Quirk::*;
    let quirks = [
        NoListVersion,
        NoVersions,
        IgnoresVersions,
        DeletesKeepVersion,
        RefusesProtobuf,
        OldEtcd,
        IgnoresTimeout,
        LimitsUris,
        BuffersWatches,
        BuffersHeaders,
    ];
    let others = [
        Oddity::WatchList(WatchList::Compressed),
        Oddity::WatchList(WatchList::RefusedByStatus),
        Oddity::WatchList(WatchList::NeverEnded),
        Oddity::Always(Verb::List, 403),
        Oddity::Always(Verb::Watch, 403),
        Oddity::Always(Verb::Watch, 405),
        Oddity::Always(Verb::Watch, 500),
        Oddity::WatchesCloseAtOnce,
    ];
    let program = go_command("follower");
    let oddities = quirks.map(Oddity::Quirk).into_iter().chain(others);
    for row in join_all(oddities.map(|oddity| race(oddity, &program))).await {
        println!("{row}");
    }
}

/// Times both through a sync, three changes, and three more during a broken connection.
async fn race(oddity: Oddity, program: &Path) -> String {
    let server = Server::start().await;
    match oddity {
        Oddity::Quirk(quirk) => server.set_quirk(quirk, true),
        Oddity::WatchList(mode) => server.set_watch_list(mode),
        Oddity::Always(verb, code) => server.inject(verb, Fault::status(code).times(usize::MAX)),
        Oddity::WatchesCloseAtOnce => {
            server.inject(Verb::Watch, Fault::close_after(0).times(usize::MAX))
        }
    }
    let create = |name: String| {
        drop(
            server
                .create("pods", json!({"metadata": {"name": name}}))
                .unwrap(),
        )
    };
    (0..4).for_each(|n| create(format!("pod-{n}")));
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, server.kubeconfig()).unwrap();
    let ours = Follower::<Pod>::start(&client(kubeconfig.path()), Query::new("v1", "pods"));
    let mut command = Command::new(program);
    let mut theirs = Dialogue::start(
        command
            .arg(kubeconfig.path())
            .stderr(std::process::Stdio::null()),
    );

    let mut row = format!("{oddity:?}:");
    for (round, stage) in ["sync", "changes", "break"].into_iter().enumerate() {
        if stage == "break" {
            server.disrupt_watches(Fault::reset_after(0));
        }
        if stage != "sync" {
            create(format!("new-{round}"));
            let patch = json!({"metadata": {"labels": {"stage": stage}}});
            server.patch("pods", "pod-0", patch).unwrap();
            server.delete("pods", &format!("pod-{round}")).unwrap();
        }
        let mut expected = Collection::versions_of(&server.list("pods").unwrap());
        if matches!(oddity, Oddity::Quirk(Quirk::NoVersions)) {
            expected.values_mut().for_each(|state| state.1.clear());
        }
        let (start, mut our_time, mut their_time) = (Instant::now(), None, None);
        // client-go gets a moment more, so that the row shows its time where the two are close.
        while our_time.is_none_or(|at| their_time.is_none() && start.elapsed() < at + BACKOFF / 6) {
            let their_versions: Versions = theirs.ask().await;
            let now = start.elapsed();
            our_time = our_time.or((ours.versions() == expected).then_some(now));
            their_time = their_time.or((their_versions == expected).then_some(now));
            let allowed = their_time.map_or(PATIENCE, |time| time + BACKOFF);
            assert!(
                our_time.is_some() || now < allowed,
                "{row} {stage}: {:?}",
                ours.stats()
            );
            sleep(Duration::from_millis(100)).await;
        }
        let their_time = their_time.map_or("later".into(), |time| format!("{time:.1?}"));
        row += &format!(
            " {stage} {:.1?} (client-go {their_time});",
            our_time.unwrap()
        );
    }
    row
}
