//! A group in which some replicas cannot do their part. The healthy ones serve every key.

use std::collections::BTreeSet;

use kinformer::sharding::ShardField;
use kinformer_group::Overview;
use tokio::time::Instant;

use super::replicas::{Link, Replica, SETS, Shifts, reads_all, server, set, sharded, want_more};
use super::*;

const CRASH_GAP: Duration = Duration::from_secs(21);

async fn three(server: &Server, shifts: &Shifts) -> [(Link, Replica); 3] {
    let replicas = ["a", "b", "c"].map(|name| {
        let link = Link::to(server);
        let replica = Replica::start(link.member().controller(shifts.controller(name)));
        (link, replica)
    });
    assert_eq!(shifts.watch(12 * SECOND).await.1, ["a", "b", "c"]);
    replicas
}

async fn unserved_slots(server: &Server) -> usize {
    let overview = Overview::read(&server.client(), "test", "default").await;
    let slots = overview.unwrap().slots;
    slots.iter().filter(|slot| slot.is_none()).count()
}

#[tokio::test(start_paused = true)]
async fn slots_do_not_wait_for_a_replica_that_cannot_list() {
    for is_killed in [false, true] {
        let (server, shifts) = (server(), Shifts::default());
        let [_a, b, c] = three(&server, &shifts).await;
        b.0.refuse(|request| reads_all(request, "replicasets"));
        match is_killed {
            true => c.1.1.abort(),
            false => drop(tokio::spawn(c.1.stop())),
        }
        let (gap, workers) = shifts.watch(30 * SECOND).await;
        assert!(gap < if is_killed { CRASH_GAP } else { SECOND }, "{gap:?}");
        assert_eq!(workers, ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_cache_fails_gives_up_its_share_until_that_works_again() {
    let (server, shifts) = (server(), Shifts::default());
    let [_a, b, c] = three(&server, &shifts).await;
    b.0.refuse(|request| reads_all(request, "replicasets"));
    c.0.refuse(|request| reads_all(request, "replicasets") || reads_all(request, "leases"));
    server.restart();
    assert_eq!(shifts.watch(CRASH_GAP).await.1, ["a"]);
    assert!(shifts.watch(2 * SECOND).await.0 < SECOND);

    [b.0, c.0].iter().for_each(|link| link.refuse(|_| false));
    assert_eq!(shifts.watch(70 * SECOND).await.1, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_of_every_cache_moves_nothing_if_they_recover_within_a_lease_duration() {
    // With some jitter, a replica's failures come too close together to make it unfit.
    fastrand::seed(2);
    let (server, shifts) = (server(), Shifts::default());
    let replicas = three(&server, &shifts).await;
    let client = server.client();
    let owners = async || {
        Overview::read(&client, "test", "default")
            .await
            .unwrap()
            .slots
    };
    let before = owners().await;
    (replicas.iter()).for_each(|r| r.0.refuse(|request| reads_all(request, "replicasets")));
    server.restart();
    // Long enough to turn unfit. No backoff is over 8 s yet.
    sleep(SECOND * 15 / 2).await;
    let overview = Overview::read(&client, "test", "default").await.unwrap();
    assert!(overview.replicas.iter().all(|r| r.state == "unfit"));
    replicas.iter().for_each(|r| r.0.refuse(|_| false));
    for _ in 0..60 {
        sleep(SECOND).await;
        let slots = owners().await.into_iter().zip(&before);
        let moved = slots.filter(|(now, before)| now.is_some() && now != *before);
        // The one slot that does not divide by three may settle elsewhere.
        assert!(moved.count() <= 1);
    }
    assert!(!owners().await.contains(&None));
}

#[tokio::test(start_paused = true)]
async fn the_only_replica_to_recover_serves_every_key_as_soon_as_after_a_crash() {
    let (server, shifts) = (server(), Shifts::default());
    let replicas = three(&server, &shifts).await;
    (replicas.iter()).for_each(|r| r.0.refuse(|request| reads_all(request, "replicasets")));
    server.restart();
    sleep(20 * SECOND).await;
    let watches = server.open_watches();
    replicas[0].0.refuse(|_| false);
    let mended = Instant::now();
    while server.open_watches() == watches {
        sleep(SECOND / 10).await;
    }
    // If it was the last to turn unfit, it has a second reflector for the share that it was then
    // offered, and that one has a backoff of its own.
    let backoff = (32 * SECOND).saturating_sub(mended.elapsed());
    assert_eq!(shifts.watch(CRASH_GAP.max(backoff)).await.1, ["a"]);
    assert!(shifts.watch(2 * SECOND).await.0 < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_leaves_does_not_wait_for_the_others_to_recover() {
    fastrand::seed(2);
    let (server, shifts) = (server(), Shifts::default());
    let [a, b, c] = three(&server, &shifts).await;
    for link in [&a.0, &b.0, &c.0] {
        link.refuse(|request| reads_all(request, "replicasets"));
    }
    server.restart();
    sleep(SECOND * 15 / 2).await;
    a.0.refuse(|_| false);
    sleep(8 * SECOND).await;
    let asked = Instant::now();
    b.1.stop().await;
    assert!(asked.elapsed() < 2 * SECOND, "{:?}", asked.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_costs_a_key_one_lease() {
    let (server, shifts) = (server(), Shifts::default());
    let _healthy = three(&server, &shifts).await;
    let crash_loop = async {
        loop {
            let manager = sharded(&server, ShardField::Uid);
            let replica = Replica::start(manager.controller(shifts.controller("loop")));
            sleep(5 * SECOND).await;
            replica.1.abort();
        }
    };
    tokio::select! {
        (gap, _) = shifts.watch(80 * SECOND) => assert!(gap < CRASH_GAP, "{gap:?}"),
        () = crash_loop => {}
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_a_replica_that_cannot_read_the_leases_stops() {
    let (server, shifts) = (server(), Shifts::default());
    let (a, b) = (Link::to(&server), Link::to(&server));
    let _a = Replica::start(a.member().controller(shifts.controller("a")));
    sleep(12 * SECOND).await;
    let _b = Replica::start(b.member().controller(shifts.controller("b")));
    sleep(SECOND).await;
    let backup = server.backup();
    assert_eq!(shifts.watch(10 * SECOND).await.1, ["a", "b"]);
    b.refuse(|request| reads_all(request, "leases"));
    server.restore(&backup);
    assert_eq!(shifts.watch(40 * SECOND).await.1, ["a"]);
    assert!(shifts.watch(2 * SECOND).await.0 < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_one_replica_lacks_shows_as_a_gap_and_then_gets_every_key() {
    let (server, log) = (server(), Log::default());
    let old = || sharded(&server, ShardField::Uid).controller(Shifts::default().controller(""));
    let _replicas = [old(), old().controller(log.controller())].map(Replica::start);
    sleep(50 * SECOND).await;
    assert_eq!(unserved_slots(&server).await, 512);
    sleep(15 * SECOND).await;
    assert_eq!(unserved_slots(&server).await, 0);
    assert_eq!(BTreeSet::from_iter(log.take().await).len(), SETS);
}

#[tokio::test(start_paused = true)]
async fn replicas_that_never_settle_delay_a_missing_controller_by_five_minutes_at_most() {
    let server = server();
    let idle = |name| Controller::new(name, async |_: Object<Set>, _| Ok(Next::Done));
    let old = || sharded(&server, ShardField::Uid).controller(idle("old"));
    let new = || old().controller(idle("new"));
    let _replicas = [old(), new()].map(Replica::start);
    for round in 1..=8 {
        let passing = Replica::start(new());
        sleep(20 * SECOND).await;
        passing.stop().await;
        sleep(20 * SECOND).await;
        assert_eq!(unserved_slots(&server).await > 0, round * 40 < 300);
    }
}

#[tokio::test(start_paused = true)]
async fn the_share_of_a_replica_whose_only_worker_hangs_moves() {
    let (server, log) = (server(), Log::default());
    let start = || {
        let log = log.clone();
        let reconcile = move |object: Object<Set>, _| {
            log.push(object.key());
            async move {
                if object.key().to_string() == set(0)
                    && object.header().labels().get("wants").is_some()
                {
                    pending::<()>().await;
                }
                Ok(Next::Done)
            }
        };
        let controller = Controller::new("hangs", reconcile);
        Replica::start(sharded(&server, ShardField::Uid).controller(controller))
    };
    let _replicas = [start(), start()];
    sleep(10 * SECOND).await;
    log.take().await;
    (0..SETS).for_each(|n| want_more(&server, n));
    sleep(80 * SECOND).await;
    // Another key may be in the slot that the hanging reconcile holds.
    assert!(BTreeSet::from_iter(log.take().await).len() >= SETS - 1);
}

/// Each call takes a while, and then is logged.
fn mourner(manager: Manager, log: &Log) -> Replica {
    let log = log.clone();
    let controller = Log::default().controller().on_deleted(move |set, _| {
        let log = log.clone();
        async move {
            sleep(SECOND / 2).await;
            log.push(set.key());
            Ok(())
        }
    });
    Replica::start(manager.controller(controller))
}

fn delete_all(server: &Server) {
    (0..SETS).for_each(|n| drop(server.delete("replicasets", &set(n)).unwrap()));
}

#[tokio::test(start_paused = true)]
async fn queued_calls_of_on_deleted_outlast_all_that_gives_no_key_away_by_force() {
    for event in [
        "join",
        "outage",
        "restore",
        "deleted record",
        "failing cache",
    ] {
        let (server, log) = (server(), Log::default());
        let link = Link::to(&server);
        let _first = mourner(link.member(), &log);
        sleep(5 * SECOND).await;
        delete_all(&server);
        let backup = server.backup();
        sleep(3 * SECOND).await;
        let _second = (["join", "failing cache"].contains(&event))
            .then(|| mourner(sharded(&server, ShardField::Uid), &log));
        match event {
            "outage" => link.refuse(|_| true),
            "restore" => server.restore(&backup),
            "deleted record" => drop(server.delete("leases", "default/test-shards").unwrap()),
            "failing cache" => {
                link.refuse(|request| reads_all(request, "replicasets"));
                server.restart();
            }
            _ => {}
        }
        sleep(30 * SECOND).await;
        link.refuse(|_| false);
        sleep(MINUTE).await;
        assert_eq!(log.take().await.len(), SETS, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_deleted_is_called_for_an_object_that_goes_while_its_slot_changes_hands() {
    let (server, log) = (server(), Log::default());
    let link = Link::to(&server);
    let _first = mourner(link.member(), &log);
    sleep(5 * SECOND).await;
    let _second = mourner(sharded(&server, ShardField::Uid), &log);
    // The giver closes the slots, and cannot say so.
    link.refuse(|request| {
        let body = String::from_utf8_lossy(request.body());
        body.contains("kinformer-replica") && !body.contains(r#"\"drained\":0"#)
    });
    sleep(4 * SECOND).await;
    let record = server.get("leases", "default/test-shards").unwrap();
    assert!(record.to_string().contains(r#"\"draining\":true"#));
    delete_all(&server);
    sleep(SECOND).await;
    link.refuse(|_| false);
    sleep(MINUTE).await;
    assert_eq!(log.take().await.len(), SETS);
}
