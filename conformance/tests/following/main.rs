//! Following servers that are quiet, restored, restricted, odd, or behind a proxy.
//!
//! Most scenarios spend their time waiting, so those that can share a server run side by side.

mod access;
mod audits;
mod history;
mod nginx;
mod peer;
mod quiet;

use kinformer::Query;
use kinformer_conformance::{Cluster, Collection, Flavor};

fn query(collection: &Collection) -> Query {
    Query::new(collection.api_version, &collection.plural)
}

async fn side_by_side(flavor: Flavor) {
    let cluster = Cluster::start(flavor).await;
    let mut pods = Collection::pods(cluster.api()).await;
    pods.populate(20).await;
    tokio::join!(
        Box::pin(quiet::a_quiet_resource_costs_one_list_and_no_error(
            &cluster
        )),
        Box::pin(nginx::every_change_shows_within_three_minutes(&cluster)),
        Box::pin(async {
            history::a_new_default_reaches_every_object(&cluster).await;
            access::a_long_shard_selector_is_applied_locally(&cluster, &pods).await;
            access::a_user_who_may_only_list_gets_lists(&cluster).await;
            if flavor == Flavor::WatchList {
                access::a_user_who_may_only_watch_resumes(&cluster).await;
            }
            audits::audits_under_load_find_a_lost_event_and_nothing_else(&cluster).await;
        }),
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn on_an_old_etcd() {
    side_by_side(Flavor::OldEtcd).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn on_a_current_etcd() {
    side_by_side(Flavor::WatchList).await;
}
