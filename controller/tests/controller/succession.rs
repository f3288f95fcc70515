//! Who acts after a leader: the same process after an outage, a shard group, or a leader after that.

use kinformer::sharding::ShardField;

use super::replicas::{Link, Replica, SETS, Shifts, reads_all, server, sharded};
use super::*;

fn election() -> LeaderElection {
    LeaderElection::new("lease")
}

async fn outage(link: &Link, time: Duration) {
    link.refuse(|_| true);
    sleep(time).await;
    link.refuse(|_| false);
}

async fn write(context: &Context) -> bool {
    let child = json!({"metadata": {"generateName": "child-"}});
    let maps = context.api::<Map>().await.unwrap().namespace("a");
    maps.create(&child).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_to_a_group_and_back_has_one_replica_for_a_key() {
    for is_killed in [false, true] {
        let (server, shifts) = (server(), Shifts::default());
        let start = |manager: Manager, name| {
            let manager = manager.leader_election(election());
            Replica::start(manager.controller(shifts.controller(name)))
        };
        let leader = |name| start(manager(&server), name);
        let member = |name| start(sharded(&server, ShardField::Uid), name);
        let end = async |replica: Replica| match is_killed {
            true => replica.1.abort(),
            false => drop(tokio::spawn(replica.stop())),
        };
        let workers = async |longest_gap: u32| {
            let (gap, workers) = shifts.watch(25 * SECOND).await;
            assert!(
                gap < (longest_gap + if is_killed { 17 } else { 0 }) * SECOND,
                "{gap:?}"
            );
            workers
        };

        let a = leader("a");
        sleep(SECOND).await;
        let c = member("c");
        assert_eq!(workers(1).await, ["a"]);
        end(a).await;
        let d = member("d");
        assert_eq!(workers(6).await, ["c", "d"]);

        let _e = leader("e");
        assert_eq!(workers(1).await, ["c", "d"]);
        end(c).await;
        assert_eq!(workers(2).await, ["d"]);
        end(d).await;
        assert_eq!(workers(4).await, ["e"]);
        let lease = server.get("leases", "default/lease").unwrap();
        assert!(!lease.to_string().contains("kinformer-group"), "{lease}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_gives_way_to_a_leader_that_has_missed_its_note() {
    let (server, shifts) = (server(), Shifts::default());
    let start = |manager: Manager, name| {
        let manager = manager.leader_election(election());
        Replica::start(manager.controller(shifts.controller(name)))
    };
    let _group = ["a", "b"].map(|name| start(sharded(&server, ShardField::Uid), name));
    assert_eq!(shifts.watch(9 * SECOND).await.1, ["a", "b"]);
    server.delete("leases", "default/lease").unwrap();
    let _leader = start(manager(&server), "c");
    sleep(2 * SECOND + SECOND / 5).await;
    assert_eq!(shifts.watch(30 * SECOND).await.1, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_may_change_whether_a_controller_is_sharded() {
    for was_sharded in [false, true] {
        let (server, shifts) = (server(), Shifts::default());
        let start = |name, is_sharded| {
            let controller = match is_sharded {
                true => shifts.controller(name),
                false => shifts.controller(name).unsharded(),
            };
            Replica::start(sharded(&server, ShardField::Uid).controller(controller))
        };
        let old = start("old", was_sharded);
        sleep(5 * SECOND).await;
        let _new = start("new", !was_sharded);
        assert_eq!(shifts.watch(20 * SECOND).await.1, ["old"]);
        tokio::spawn(old.stop());
        let (gap, workers) = shifts.watch(10 * SECOND).await;
        assert!(
            gap < 4 * SECOND && workers == ["new"],
            "{gap:?} {workers:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_look_for_the_group_does_not_lead_and_says_why() {
    let (server, shifts, (log, _guard)) = (server(), Shifts::default(), Log::traced());
    let member = Replica::start(sharded(&server, ShardField::Uid).leader_election(election()));
    sleep(5 * SECOND).await;
    member.stop().await;
    let link = Link::to(&server);
    link.refuse(|request| reads_all(request, "leases"));
    let manager = link.manager().leader_election(election());
    let _leader = Replica::start(manager.controller(shifts.controller("a")));
    assert_eq!(shifts.watch(30 * SECOND).await.1, [""; 0]);
    assert!(!log.with("grant list and patch").is_empty());
    link.refuse(|_| false);
    assert_eq!(shifts.watch(5 * SECOND).await.1, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_gives_way_to_a_replica_that_joined_the_group_while_it_won() {
    let (server, shifts) = (server(), Shifts::default());
    let member = Replica::start(sharded(&server, ShardField::Uid).leader_election(election()));
    sleep(5 * SECOND).await;
    member.stop().await;

    server.inject(Verb::Update, Fault::delay(SECOND).on("leases"));
    let leader = manager(&server).leader_election(election());
    let _leader = Replica::start(leader.controller(shifts.controller("leader")));
    sleep(SECOND / 2).await;
    let member = sharded(&server, ShardField::Uid).controller(shifts.controller("member"));
    let member = Replica::start(member);
    assert_eq!(shifts.watch(30 * SECOND).await.1, ["member"]);
    member.stop().await;
    assert_eq!(shifts.watch(5 * SECOND).await.1, ["leader"]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_does_not_take_a_restored_claim_of_its_own_for_a_right_to_lead() {
    let (server, shifts) = (server(), Shifts::default());
    let start = |name| {
        let link = Link::to(&server);
        let manager = link.manager().leader_election(election().stand_by());
        let replica = Replica::start(manager.controller(shifts.controller(name)));
        (link, replica)
    };
    let (first, _first) = start("first");
    assert_eq!(shifts.watch(5 * SECOND).await.1, ["first"]);
    let backup = server.backup();
    let (second, _second) = start("second");
    outage(&first, 20 * SECOND).await;
    assert_eq!(shifts.watch(40 * SECOND).await.1, ["second"]);

    // It cannot learn of the restore, so it works until its renew deadline.
    second.refuse(|_| true);
    server.restore(&backup);
    assert_eq!(shifts.watch(7 * SECOND).await.1, ["second"]);
    assert_eq!(shifts.watch(20 * SECOND).await.1, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stands_by_keeps_its_caches_and_catches_up_before_it_acts_again() {
    let (server, log) = (server(), Log::default());
    let link = Link::to(&server);
    let inner = log.clone();
    let counts = Controller::new("counts", move |_: Object<Set>, context: Context| {
        let log = inner.clone();
        async move {
            log.push(context.list::<Map>().await?.len());
            Ok(Next::Done)
        }
    });
    let standby = link.manager().leader_election(election().stand_by());
    let first = Replica::start(standby.controller(counts.owns::<Map>()));
    assert_eq!(log.take().await, ["0"; SETS]);

    server.set_watch_delay("configmaps", 10 * MINUTE);
    let second = Replica::start(manager(&server).leader_election(election()));
    outage(&link, 20 * SECOND).await;
    create(&server, "configmaps", "a/by-the-other-leader");
    sleep(20 * SECOND).await;
    assert_eq!(log.take().await, [""; 0]);

    second.stop().await;
    sleep(10 * SECOND).await;
    assert_eq!(log.take().await, ["1"; SETS]);
    assert_eq!(count(&server, Verb::Watch, "replicasets"), 1);
    first.stop().await;
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_task_meets_an_outage_as_the_manual_says() {
    for is_sharded in [false, true] {
        let (server, contexts) = (server(), Arc::new(Mutex::new(Vec::new())));
        let link = Link::to(&server);
        let manager = || match is_sharded {
            true => link.member(),
            false => link.manager().leader_election(election().stand_by()),
        };
        let kept = Arc::clone(&contexts);
        let keep = move |context: Context| {
            kept.lock().push(context.clone());
            async move {
                context.stopping().await;
                Ok(())
            }
        };
        let lasting = (manager().replica_task("everywhere", keep.clone()))
            .restartable_task("each-term", keep.clone())
            .task("finished", async |_| Ok(()));
        let replica = Replica::start(lasting);
        sleep(5 * SECOND).await;
        outage(&link, 11 * SECOND).await;
        sleep(5 * SECOND).await;
        let [everywhere, first_term, second_term] = &std::mem::take(&mut *contexts.lock())[..]
        else {
            panic!("the restartable task has not run twice");
        };
        assert!(write(everywhere).await && !write(first_term).await && write(second_term).await);
        replica.stop().await;

        let replica = Replica::start(manager().task("once", keep));
        sleep(5 * SECOND).await;
        outage(&link, 11 * SECOND).await;
        let error = replica.1.await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LeadershipLost);
        assert!(error.to_string().contains("restartable_task"), "{error}");
    }
}
