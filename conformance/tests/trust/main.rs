//! A cache's status, its catch-ups and its audits, and reading your own writes, on real servers.

mod audits;
mod catch_ups;
mod expiry;
mod restore;
mod wire;
mod writes;

use std::time::Duration;

use kinformer_conformance::{Api, Cluster, Flavor};
use serde_json::json;

/// For what must happen. It is longer than the longest backoff, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Creates a namespace, and returns the path of a core resource in it.
async fn enter(api: &Api, namespace: &str, plural: &str) -> String {
    let object = json!({"metadata": {"name": namespace}});
    api.create("/api/v1/namespaces", &object).await;
    format!("/api/v1/namespaces/{namespace}/{plural}")
}

async fn play_all(flavor: Flavor) {
    // The server's own check of its cache lists from etcd, which would pass for an audit's list.
    let flags = [
        expiry::FLAG,
        "--feature-gates=DetectCacheInconsistency=false",
    ];
    let mut cluster = Cluster::start_with(flavor, &flags).await;
    tokio::join!(
        Box::pin(expiry::events_that_expire_together_all_go_after_a_cut(
            &cluster
        )),
        Box::pin(async {
            audits::a_default_that_an_event_lacks_is_amended_and_is_no_drift(&cluster).await;
            writes::a_write_that_a_field_selector_excludes_costs_one_read(&cluster).await;
            writes::a_write_without_an_answer_passes_only_once_it_is_cached(&cluster).await;
            audits::periodic_audits_spare_etcd_and_find_only_a_lost_delete(&cluster).await;
        }),
    );
    catch_ups::a_catch_up_asks_no_more_than_its_cache_needs(&cluster).await;
    restore::no_write_passes_before_its_cache_has_it(&mut cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn on_an_old_etcd() {
    play_all(Flavor::OldEtcd).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn on_a_current_etcd() {
    play_all(Flavor::WatchList).await;
}
