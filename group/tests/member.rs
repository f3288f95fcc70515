//! Members without a manager, against `testkit` on virtual time.

use std::collections::BTreeSet;
use std::time::Duration;

use kinformer::sharding::ShardField;
use kinformer::{Event, Informer, Metadata, Metrics, Query};
use kinformer_group::Overview;
use kinformer_group::{Error, ErrorKind, Member, ShardGroup};
use kinformer_testkit::{Fault, Quirk, Server, Verb};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const PODS: usize = 300;

struct Exporter {
    member: Member,
    pods: Informer<Metadata>,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<(), Error>>,
}

fn server() -> Server {
    // Replicas' ids and jitter come from this thread's generator.
    fastrand::seed(2);
    let server = Server::new();
    for n in 0..PODS {
        let pod = json!({"metadata": {"namespace": "shop", "name": format!("pod-{n}")}});
        server.create("pods", pod).unwrap();
    }
    server
}

impl Exporter {
    fn start(server: &Server, identity: &str) -> Self {
        let group = ShardGroup::new("pods", ShardField::Uid).identity(identity);
        let member = Member::new(&server.client(), group).unwrap();
        let (pods, driver) = Informer::new(&server.client(), Query::new("v1", "pods"));
        member.attach(&pods);
        tokio::spawn(driver);
        let ((stop, stopped), running) = (oneshot::channel(), member.clone());
        let task =
            tokio::spawn(async move { running.run_until(async { drop(stopped.await) }).await });
        Self {
            member,
            pods,
            stop: Some(stop),
            task,
        }
    }

    fn owned(&self) -> BTreeSet<String> {
        let pods = self.pods.store().list().into_iter();
        let owned = pods.filter(|pod| self.member.owns(pod.header()));
        owned.map(|pod| pod.key().to_string()).collect()
    }

    fn metric(&self, name: &str) -> f64 {
        let mut metrics = Metrics::default();
        self.member.export(&mut metrics);
        let (text, start) = (metrics.to_string(), format!("shard_group_{name}"));
        let line = text.lines().find(|line| line.starts_with(&start)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

/// Lets time pass, and returns for how long some pod had no owner. None may ever have two.
async fn watch(exporters: &[&Exporter], seconds: u32) -> Duration {
    let mut gap = Duration::ZERO;
    for _ in 0..seconds * 4 {
        sleep(SECOND / 4).await;
        let owned: Vec<_> = exporters
            .iter()
            .flat_map(|exporter| exporter.owned())
            .collect();
        assert_eq!(owned.len(), owned.iter().collect::<BTreeSet<_>>().len());
        gap += SECOND / 4 * u32::from(owned.len() < PODS);
    }
    gap
}

fn sent(server: &Server, verb: Verb) -> usize {
    let requests = server.requests();
    requests.iter().filter(|r| r.verb() == verb).count()
}

fn leases(server: &Server) -> Vec<Value> {
    server.list("leases").unwrap()
}

#[tokio::test(start_paused = true)]
async fn caches_follow_the_share_and_keep_what_stays() {
    for filters_on_server in [false, true] {
        let server = server();
        server.set_sharding(filters_on_server);
        let a = Exporter::start(&server, "a");
        watch(&[&a], 5).await;
        assert!(a.member.is_ready() && a.owned().len() == PODS);
        let mut events = a.pods.subscribe_with_notices();
        while !matches!(events.next().await, Some(Event::Synced)) {}

        let (b, mut c) = (Exporter::start(&server, "b"), Exporter::start(&server, "c"));
        assert!(watch(&[&a, &b, &c], 10).await < SECOND);
        for exporter in [&a, &b, &c] {
            assert!((exporter.metric("share") - 1.0 / 3.0).abs() < 0.001);
            assert_eq!(exporter.pods.store().len(), exporter.owned().len());
            assert_eq!(exporter.metric("unowned_fraction"), 0.0);
            assert_eq!(exporter.metric("replicas"), 3.0);
        }
        let mut released = 0;
        while let Ok(Some(event)) = tokio::time::timeout(SECOND, events.next()).await {
            assert!(!matches!(
                event,
                Event::Added(_) | Event::Updated { .. } | Event::Deleted { .. }
            ));
            released += usize::from(matches!(event, Event::Released(_)));
        }
        assert_eq!(released, PODS - a.owned().len());

        c.stop.take();
        assert!(watch(&[&a, &b, &c], 5).await < SECOND);
        c.task.await.unwrap().unwrap();
        assert_eq!((a.metric("share"), leases(&server).len()), (0.5, 3));
        assert_eq!(
            a.metric(r#"handovers_total{name="pods",direction="gained"}"#),
            2.0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_shows_as_a_gap_until_the_lease_has_run_out() {
    let server = server();
    let (a, b) = (Exporter::start(&server, "a"), Exporter::start(&server, "b"));
    watch(&[&a, &b], 5).await;
    b.task.abort();
    assert_eq!(watch(&[&a, &b], 12).await, 12 * SECOND);
    assert_eq!(a.metric("unowned_fraction"), 0.5);
    assert!(a.metric("unowned_seconds") > 1.0 && !b.member.is_ready());

    assert!(watch(&[&a, &b], 8).await < 4 * SECOND);
    assert_eq!(
        (a.metric("unowned_fraction"), a.metric("unowned_seconds")),
        (0.0, 0.0)
    );
    let overview = Overview::read(&server.client(), "pods", "default")
        .await
        .unwrap();
    assert!(overview.replicas.len() == 1 && overview.slots.iter().all(|slot| *slot == Some(0)));
}

#[tokio::test(start_paused = true)]
async fn an_outage_stops_all_work_adds_no_load_and_moves_nothing() {
    let server = server();
    let (a, b) = (Exporter::start(&server, "a"), Exporter::start(&server, "b"));
    watch(&[&a, &b], 5).await;
    let shares = [a.owned(), b.owned()];
    // Ten idle minutes cost the renewals, and no list.
    server.clear_requests();
    sleep(600 * SECOND).await;
    assert!((560..=602).contains(&sent(&server, Verb::Patch)));
    assert_eq!(
        [Verb::Create, Verb::Get, Verb::List].map(|verb| sent(&server, verb)),
        [0; 3]
    );

    server.clear_requests();
    server.inject(Verb::Patch, Fault::status(500).times(usize::MAX));
    sleep(60 * SECOND).await;
    assert!(a.owned().is_empty() && !a.member.is_ready() && a.metric("lease_held") == 0.0);
    assert!(sent(&server, Verb::Patch) <= 62 && sent(&server, Verb::List) == 0);

    server.clear_faults();
    assert!(watch(&[&a, &b], 20).await <= 3 * SECOND);
    assert_eq!([a.owned(), b.owned()], shares);
}

#[tokio::test(start_paused = true)]
async fn the_group_recovers_when_its_leases_are_deleted() {
    let server = server();
    let (a, b) = (Exporter::start(&server, "a"), Exporter::start(&server, "b"));
    watch(&[&a, &b], 5).await;
    for lease in leases(&server) {
        let key = format!("default/{}", lease["metadata"]["name"].as_str().unwrap());
        server.delete("leases", &key).unwrap();
    }
    watch(&[&a, &b], 25).await;
    assert_eq!((a.metric("share"), b.metric("share")), (0.5, 0.5));
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_any_lease_is_mended_and_no_pod_has_two_owners_meanwhile() {
    let unassigned = r#"{"version":1,"field":"uid","revision":99,"ranges":[[0,1024,{"epoch":0}]]}"#;
    let unlabelled = json!({"metadata": {"labels": null}});
    for (name, patch) in [
        ("shards", unlabelled.clone()),
        (
            "shards",
            json!({"metadata": {"annotations": {"kinformer-assignment": unassigned}}}),
        ),
        ("replica", unlabelled),
        ("replica", json!({"metadata": {"annotations": null}})),
        ("replica", json!({"spec": {"holderIdentity": null}})),
        ("replica", json!({"spec": {"leaseDurationSeconds": 1}})),
    ] {
        let server = server();
        let (a, b) = (Exporter::start(&server, "a"), Exporter::start(&server, "b"));
        watch(&[&a, &b], 5).await;
        let names = leases(&server)
            .into_iter()
            .map(|mut l| l["metadata"]["name"].take());
        let mut names = names.filter_map(|name| name.as_str().map(str::to_owned));
        let key = format!("default/{}", names.find(|n| n.contains(name)).unwrap());
        server.patch("leases", &key, patch.clone()).unwrap();
        assert!(watch(&[&a, &b], 30).await < 20 * SECOND, "{patch}");
        assert_eq!(
            (a.metric("share"), b.metric("share")),
            (0.5, 0.5),
            "{patch}"
        );
        assert_eq!(leases(&server).len(), 3, "{patch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_newer_damaged_or_for_another_field_is_refused_and_kept() {
    let fixture = include_str!("fixtures/record-v1.json");
    for (text, label, cause) in [
        (
            fixture.replace(r#""version": 1"#, r#""version": 2"#),
            "pods",
            "has version 2",
        ),
        (fixture[..100].into(), "pods", "is damaged"),
        (
            fixture.replace("uid", "namespace"),
            "pods",
            "by namespace, and this replica by uid",
        ),
        ("{}".into(), "other", "is damaged"),
    ] {
        let server = server();
        let metadata = json!({
            "namespace": "default",
            "name": "pods-shards",
            "labels": {"kinformer-shard-group": label},
            "annotations": {"kinformer-assignment": text},
        });
        let record = server
            .create("leases", json!({"metadata": metadata}))
            .unwrap();
        let error = Exporter::start(&server, "a")
            .task
            .await
            .unwrap()
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Record);
        assert!(
            error.to_string().contains("default/pods-shards") && error.to_string().contains(cause),
            "{error}"
        );
        assert!(leases(&server).contains(&record));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_record_is_taken_up_once_its_replicas_have_been_waited_out() {
    let server = server();
    let metadata = json!({
        "namespace": "default",
        "name": "pods-shards",
        "labels": {"kinformer-shard-group": "pods"},
        "annotations": {"kinformer-assignment": include_str!("fixtures/record-v1.json")},
    });
    server
        .create("leases", json!({"metadata": metadata}))
        .unwrap();
    let a = Exporter::start(&server, "a");
    sleep(14 * SECOND).await;
    assert_eq!(a.metric("share"), 24.0 / 1024.0);
    sleep(4 * SECOND).await;
    assert_eq!(a.owned().len(), PODS);
}

#[tokio::test]
async fn mistakes_are_named_before_any_request() {
    let (server, group) = (Server::new(), |name| ShardGroup::new(name, ShardField::Uid));
    for (group, cause) in [
        (group("Web,site"), "its name must be"),
        (group(""), "its name must be"),
        (group("a").namespace("../x"), "its namespace must be"),
        (group("a").identity(""), "identity"),
        (
            group("a").timing(SECOND, SECOND, SECOND / 2),
            "renew deadline < lease duration",
        ),
        (
            group("a").timing(Duration::MAX, 2 * SECOND, SECOND),
            "< 2^31 s",
        ),
    ] {
        let error = Member::new(&server.client(), group).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert!(server.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_list_is_unready_and_takes_no_share() {
    for code in [403, 500] {
        let server = server();
        let a = Exporter::start(&server, "a");
        watch(&[&a], 5).await;
        for verb in [Verb::List, Verb::Watch] {
            server.inject(verb, Fault::status(code).on("pods").times(usize::MAX));
        }
        let b = Exporter::start(&server, "b");
        assert_eq!(watch(&[&a, &b], 30).await, Duration::ZERO);
        assert!(a.member.is_ready() && !b.member.is_ready());

        server.clear_faults();
        assert!(watch(&[&a, &b], 60).await < SECOND);
        assert!(b.member.is_ready() && b.metric("share") == 0.5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_one_long_reconcile_holds_up_is_reported_as_a_gap() {
    let server = server();
    let a = Exporter::start(&server, "a");
    watch(&[&a], 5).await;
    let pods = a.pods.store().list();
    let turns = Vec::from_iter(pods.iter().map(|pod| a.member.fence().enter(pod.header())));
    let b = Exporter::start(&server, "b");
    sleep(30 * SECOND).await;
    assert!(a.metric("unowned_seconds") > 20.0 && b.metric("unowned_seconds") > 20.0);
    drop(turns);
    sleep(5 * SECOND).await;
    assert_eq!(b.metric("unowned_fraction"), 0.0);
}

#[tokio::test(start_paused = true)]
async fn the_metrics_of_a_member_that_is_no_longer_run_show_no_share() {
    let a = Exporter::start(&server(), "a");
    watch(&[&a], 5).await;
    assert_eq!((a.metric("share"), a.metric("lease_held")), (1.0, 1.0));
    a.task.abort();
    sleep(SECOND).await;
    assert_eq!((a.metric("share"), a.metric("lease_held")), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn a_group_works_when_its_watch_is_held_back_or_forbidden() {
    for quirk in [
        Some(Quirk::BuffersWatches),
        Some(Quirk::BuffersHeaders),
        None,
    ] {
        let server = server();
        match quirk {
            Some(quirk) => server.set_quirk(quirk, true),
            None => server.inject(
                Verb::Watch,
                Fault::status(403).on("leases").times(usize::MAX),
            ),
        }
        // A held watch-list costs each new informer 15 s, once.
        let a = Exporter::start(&server, "a");
        assert!(watch(&[&a], 30).await < 25 * SECOND, "{quirk:?}");
        let (b, mut c) = (Exporter::start(&server, "b"), Exporter::start(&server, "c"));
        assert!(watch(&[&a, &b, &c], 40).await < 8 * SECOND, "{quirk:?}");

        server.clear_requests();
        for _ in 0..300 {
            sleep(SECOND).await;
            for exporter in [&a, &b, &c] {
                assert!((exporter.metric("share") - 1.0 / 3.0).abs() < 0.001);
                assert!(exporter.member.is_ready() && exporter.metric("unowned_fraction") == 0.0);
            }
        }
        // The rest are the informers' own.
        assert!(sent(&server, Verb::List) <= sent(&server, Verb::Patch) + 3 * 15);

        c.stop.take();
        assert!(watch(&[&a, &b, &c], 20).await < 7 * SECOND, "{quirk:?}");
        b.task.abort();
        // The eviction, the offer, its answer and the grant each wait for a list of the Leases.
        assert!(watch(&[&a, &b], 40).await < 25 * SECOND, "{quirk:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_see_the_leases_seldom_lists_them_and_keeps_its_share() {
    for (fault, most_lists) in [
        (Fault::status(500), 16),
        (Fault::hang(), 12),
        (Fault::status(429).retry_after(60), 4),
    ] {
        let server = server();
        let (a, b) = (Exporter::start(&server, "a"), Exporter::start(&server, "b"));
        watch(&[&a, &b], 5).await;
        let shares = [a.owned(), b.owned()];
        server.inject(Verb::Watch, Fault::hang().on("leases").times(usize::MAX));
        server.disrupt_watches(Fault::hang().on("leases"));
        server.inject(Verb::List, fault.on("leases").times(usize::MAX));
        server.clear_requests();
        assert_eq!(watch(&[&a, &b], 120).await, Duration::ZERO);
        assert!((2..=most_lists).contains(&sent(&server, Verb::List)));
        assert!(!a.member.is_ready() && !b.member.is_ready());

        server.clear_faults();
        assert_eq!(watch(&[&a, &b], 70).await, Duration::ZERO);
        assert!(a.member.is_ready() && [a.owned(), b.owned()] == shares);
    }
}
