//! What a new leader waits for before it acts, and what it does not.

use kinformer::sharding::ShardField;
use kinformer_controller::{BoxError, ShardGroup};
use tokio::time::Instant;

use super::*;

/// Makes four ConfigMaps with generated names for each set.
async fn make_four(set: Object<Set>, context: Context) -> Result<Next, BoxError> {
    let owners = [context.controller_reference(&set)?];
    let child = json!({"metadata": {"generateName": "child-", "ownerReferences": owners}});
    for _ in context.owned::<Map>(&set).await?.len()..4 {
        context.api::<Map>().await?.create(&child).await?;
    }
    Ok(Next::Done)
}

/// Starts a replica, which stops when the result is dropped.
async fn replica(manager: Manager) -> oneshot::Sender<()> {
    let (stop, stopped) = oneshot::channel();
    let manager = manager.leader_election(LeaderElection::new("lease"));
    tokio::spawn(manager.run_until(async { drop(stopped.await) }));
    sleep(SECOND).await;
    stop
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_sees_the_last_ones_children_however_late_its_watch() {
    for delay in [3, 20, 200] {
        let server = Server::new();
        server.set_watch_delay("configmaps", delay * SECOND);
        let operator =
            || manager(&server).controller(Controller::new("four", make_four).owns::<Map>());
        let (first, _second) = (replica(operator()).await, replica(operator()).await);
        sleep(5 * MINUTE).await;
        create(&server, "replicasets", "a/web");
        sleep(SECOND / 10).await;
        drop(first);
        sleep(10 * MINUTE).await;
        assert_eq!(count(&server, Verb::Create, "configmaps"), 4, "{delay} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_cache_holds_up_only_its_readers() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/web");
    let first = replica(manager(&server)).await;
    let reads = |_: Object<Map>, _| async { Ok(Next::Done) };
    let both = manager(&server).controller(log.controller());
    let _second = replica(both.controller(Controller::new("maps", reads))).await;
    forbid(&server, "configmaps");
    drop(first);
    sleep(3 * SECOND).await;
    assert_eq!(log.take().await, ["a/web"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_lists_a_few_namespaces_at_a_time() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "n0/web");
    let first = replica(manager(&server)).await;
    let wide = manager(&server).namespaces((0..80).map(|n| format!("n{n}")));
    let _second = replica(wide.controller(log.controller())).await;
    let slow = Fault::delay(SECOND).on("replicasets").times(usize::MAX);
    server.inject(Verb::List, slow);
    let (before, stopped) = (count(&server, Verb::List, "replicasets"), Instant::now());
    drop(first);
    while log.with("web").is_empty() {
        sleep(SECOND / 2).await;
        let lists = count(&server, Verb::List, "replicasets") - before;
        assert!(
            lists as u64 <= 8 * (stopped.elapsed().as_secs() + 1),
            "{lists}"
        );
        assert!(stopped.elapsed() < 15 * SECOND);
    }
    assert_eq!(count(&server, Verb::List, "replicasets") - before, 80);
}

#[tokio::test(start_paused = true)]
async fn a_sharded_managers_metrics_come_from_its_share() {
    let (server, sizes) = (Server::new(), Log::default());
    (0..100).for_each(|n| drop(create(&server, "replicasets", &format!("a/set-{n}"))));
    let mut addresses = Vec::new();
    for _ in 0..2 {
        let (sizes, group) = (sizes.clone(), ShardGroup::new("test", ShardField::Uid));
        let manager = (manager(&server).sharded(group))
            .controller(Log::default().controller())
            .metrics_from::<Set>(move |sets, _| sizes.push(sets.len()));
        addresses.push(probes::serve(manager).await);
    }
    sleep(MINUTE).await;
    // One of each replica's watches is of the group's Leases.
    assert_eq!(server.open_watches(), 4);
    tokio::time::resume();
    for address in addresses {
        probes::answer_with(address, "/metrics", &[]).await;
    }
    let sizes = Vec::from_iter(sizes.with("").iter().map(|n| n.parse::<usize>().unwrap()));
    assert!(sizes.len() == 2 && sizes[0] + sizes[1] == 100, "{sizes:?}");
}
