//! One suite of scenarios, for `testkit` and for each flavor of real server.

mod access;
mod command;
mod consistency;
mod encodings;
mod recovery;
mod selection;
mod shards;
mod stage;
mod sync;
mod tap;
mod values;

use std::time::Instant;

use kinformer_conformance::Flavor;

use crate::stage::Stage;

/// On `testkit` each scenario is a test. A real server is slow to start, so one runs them all.
macro_rules! suite {
    ($($module:ident::$scenario:ident,)*) => {
        mod on_testkit {
            use super::*;
            $(
                #[tokio::test]
                async fn $scenario() {
                    let play = async |flavor| {
                        $module::$scenario(&mut Stage::testkit(flavor).await).await;
                    };
                    futures_util::future::join_all(Flavor::ALL.map(play)).await;
                }
            )*
        }

        async fn play_all(stage: &mut Stage) {
            $(announce(stringify!($scenario), $module::$scenario(stage)).await;)*
        }
    };
}

suite! {
    sync::the_first_sync_goes_the_best_way_that_the_server_has,
    sync::pages_add_up_to_the_whole_list,
    selection::selectors_and_namespaces_hold_under_churn,
    selection::metadata_only_leaves_the_rest_on_the_server,
    access::a_waiter_is_told_of_a_403,
    access::a_resource_that_is_defined_later_is_picked_up,
    access::an_invalid_field_selector_stops_the_informer,
    consistency::a_delayed_watch_makes_duplicates_unless_writes_are_recorded,
    shards::shards_are_disjoint_and_complete_under_churn_and_a_relist,
    shards::a_server_that_says_it_filters_is_reported,
    encodings::protobuf_and_json_informers_agree,
    encodings::custom_resources_and_their_definitions_come_as_json,
    values::numbers_survive_a_read_and_a_write,
    values::an_endpoint_slice_that_loses_its_last_endpoint_is_cached_empty,
    recovery::a_cut_connection_resumes_without_a_list,
    recovery::a_relist_after_410_decodes_only_what_changed,
    recovery::the_cache_follows_the_server_through_a_restart,
}

/// Names the scenario in a failed test's output.
async fn announce(name: &str, scenario: impl Future<Output = ()>) {
    println!("{name}");
    let start = Instant::now();
    Box::pin(scenario).await;
    println!("    passed in {:.1?}", start.elapsed());
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn on_1_34_with_an_old_etcd() {
    play_all(&mut Stage::real(Flavor::OldEtcd).await).await;
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn on_1_34_with_watch_lists() {
    play_all(&mut Stage::real(Flavor::WatchList).await).await;
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn on_1_37_with_sharding() {
    play_all(&mut Stage::real(Flavor::Sharded).await).await;
}
