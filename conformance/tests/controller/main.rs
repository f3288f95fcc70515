//! Controllers under a lagging watch and a contested lease: on `testkit` in virtual time, and on
//! kube-apiserver.

mod flocks;
mod leaders;
mod link;
mod queueing;
mod stage;

use std::time::Duration;

use kinformer_testkit::until;

use crate::stage::Stage;

const SECOND: Duration = Duration::from_secs(1);

/// Scenarios mostly wait, so those of a group share a real server and run side by side.
macro_rules! suite {
    ($($group:ident: [$($scenario:ident,)*],)*) => {
        mod on_testkit {
            $($(
                #[tokio::test(start_paused = true)]
                async fn $scenario() {
                    crate::$group::$scenario(&crate::Stage::testkit()).await;
                }
            )*)*
        }

        mod on_a_real_server {
            $(
                #[tokio::test]
                #[ignore = "needs conformance/run"]
                async fn $group() {
                    let stage = crate::Stage::real().await;
                    tokio::join!($(Box::pin(crate::$group::$scenario(&stage))),*);
                }
            )*
        }
    };
}

suite! {
    flocks: [
        a_delayed_watch_makes_surplus_pods_only_without_consistency,
    ],
    leaders: [
        of_three_replicas_one_killed_and_one_cut_off_never_two_write,
        a_leader_that_cannot_renew_is_stopped_though_its_shutdown_blocks,
        the_holders_duration_counts_and_its_clock_does_not,
    ],
    queueing: [
        a_create_and_its_delete_between_two_reconciles_leave_no_owner_stuck,
        an_eviction_is_a_success_that_is_read_back,
        removing_the_last_finalizer_is_read_back,
        busy_keys_do_not_starve_resyncs,
        a_deleted_key_leaves_no_backoff_behind,
    ],
}
