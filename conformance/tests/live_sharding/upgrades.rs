//! Rolling updates between the last release and today's, and between a group and a leader.

use kinformer_conformance::released_binary;

use super::*;

/// A standby asks for the Lease every 2 s, and a new group waits 2 s for more replicas.
const SUCCESSION_GAP: Duration = Duration::from_secs(6);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs conformance/run"]
async fn a_rolling_update_has_no_overlap_whatever_it_changes() {
    let _alone = alone().await;
    let released = released_binary("sharded");
    let cluster = Cluster::start(Flavor::WatchList).await;
    let (api, owners) = (cluster.api(), owner_count());
    set_up(api, owners, 0).await;
    let (mut fleet, churn) = (
        Fleet::new(&cluster, &cluster.url()),
        Churn::start(api, owners),
    );
    let today = std::mem::replace(&mut fleet.program, released.clone());
    fleet.start(&["a", "b"], &[]).await;
    fleet.until_shared_by(&["a", "b"]).await;

    let both: Settings = &[("COORDINATION", "both")];
    for (change, program, old, new) in [
        ("from the release", &today, ["a", "b"], ["c", "d"]),
        ("back to the release", &released, ["c", "d"], ["e", "g"]),
        ("from the release again", &today, ["e", "g"], ["h", "i"]),
    ] {
        let began = now();
        fleet.program.clone_from(program);
        for (old, new) in old.into_iter().zip(new) {
            fleet.start(&[new], both).await;
            fleet.until_it_works(new).await;
            fleet.terminate(&[old]).await;
        }
        fleet.until_shared_by(&new).await;
        check_gap(&fleet, change, began, PLANNED_GAP).await;
    }

    let leader: Settings = &[("COORDINATION", "election")];
    for (change, settings, old, new) in [
        ("to a leader", leader, &["h", "i"][..], "j"),
        ("to a group", both, &["j"], "k"),
    ] {
        let began = now();
        fleet.start(&[new], settings).await;
        for old in old {
            // Only time can show that it does nothing.
            sleep(Duration::from_secs(3)).await;
            assert!(fleet.reconciles().iter().all(|turn| turn.replica != new));
            fleet.terminate(&[old]).await;
        }
        fleet.until_it_works(new).await;
        check_gap(&fleet, change, began, SUCCESSION_GAP).await;
    }

    churn.settle(api).await;
    no_two_reconciles_overlap(&fleet);
    let logs = fleet.replicas.values().map(|replica| replica.log());
    assert!(
        logs.filter(|_| is_strict())
            .all(|log| !log.contains("WARN"))
    );
}
