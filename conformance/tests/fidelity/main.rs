//! The same raw HTTP requests and assertions, against testkit and against real API servers.
//!
//! These are the grounds for trusting testkit. Each group names a real server and the testkit
//! settings that stand for it. A scenario is one test on testkit; on the real server a group's
//! scenarios share one test, in which each has a namespace of its own.

mod catalog;
mod client;
mod custom;
mod deletes;
mod garbage;
mod history;
mod kubectl;
mod lists;
mod ownership;
mod real_server;
mod replay;
mod schemas;
mod sharding;
mod tables;
mod target;
mod watches;
mod writes;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use kinformer_conformance::Flavor;
use kinformer_testkit::WatchList;

use crate::target::{Extra, Setup, Target};

macro_rules! group {
    ($group:ident, $setup:expr, { $($module:ident: [$($scenario:ident),* $(,)?]),* $(,)? }) => {
        mod $group {
            use super::*;

            $($(#[tokio::test]
            async fn $scenario() {
                $module::$scenario(&Target::testkit($setup).await.enter("scenario").await).await;
            })*)*

            #[tokio::test]
            #[ignore = "needs a real API server: run conformance/run"]
            async fn on_the_real_server() {
                let target = Target::real($setup).await;
                let (mut count, mut failed) = (0, Vec::<&str>::new());
                $($(
                    count += 1;
                    let own = target.enter(&format!("scenario-{count}")).await;
                    let run = AssertUnwindSafe($module::$scenario(&own)).catch_unwind();
                    failed.extend(run.await.is_err().then_some(stringify!($scenario)));
                )*)*
                assert!(failed.is_empty(), "of {count} scenarios, these failed: {failed:#?}");
            }
        }
    };
}

group!(v1_34, Setup(Flavor::WatchList, WatchList::Supported, Extra::None), {
    lists: [
        pages_share_the_first_pages_snapshot,
        a_version_means_exact_with_a_limit_and_not_older_without,
        a_future_version_times_out,
        selectors_filter_and_hide_the_remaining_count,
        bad_parameters_are_refused,
        built_in_json_has_gos_order_and_escapes,
        metadata_only_must_be_asked_for_in_the_right_form,
        only_long_lists_are_gzipped,
        unknown_paths_get_a_status_or_plain_text,
        discovery_describes_the_built_in_resources,
    ],
    watches: [
        a_watch_replays_history_then_follows,
        leaving_a_selector_is_a_delete_with_the_old_content,
        a_watch_list_sends_the_state_by_name_then_a_bookmark,
        a_watch_from_no_version_starts_with_the_state,
        a_future_version_is_silent_unless_it_is_a_watch_list,
        a_metadata_watch_must_not_ask_for_a_list,
    ],
    writes: [
        create_fills_in_metadata_and_refuses_a_taken_name,
        a_dry_run_stores_nothing,
        update_checks_the_version_and_the_uid,
        status_and_spec_are_written_apart,
        each_patch_format_applies,
        a_lease_is_updated_only_by_version,
        oversized_writes_are_refused,
    ],
    deletes: [
        a_delete_checks_preconditions_and_answers_with_a_status,
        a_finalizer_holds_an_object_until_it_is_removed,
        a_pod_is_marked_before_it_goes,
        propagation_adds_a_finalizer,
        deleting_a_collection_returns_what_it_held,
        other_resources_answer_a_delete_in_their_own_way,
    ],
    custom: [
        custom_json_has_sorted_keys,
        custom_writes_follow_the_definition,
        every_served_version_shows_the_same_objects,
        deleting_a_definition_deletes_its_objects_and_ends_watches,
    ],
    sharding: [a_shard_selector_is_ignored_even_if_malformed],
    history: [
        expired_history_is_refused_with_410,
        after_a_restart_only_the_newest_version_resumes,
        after_a_restore_a_watch_skips_changes_silently,
    ],
    tables: [
        odd_applies_are_refused_or_stored_alike,
        owner_references_are_checked_in_every_write,
        a_custom_resource_is_held_to_its_schema,
    ],
    schemas: [
        a_namespace_keeps_a_label_with_its_name,
        other_kinds_have_their_scope_names_status_and_generation,
        a_definition_defaults_and_prunes,
        built_in_objects_lose_what_go_cannot_hold,
        a_wrong_apply_is_refused,
        strategic_patches_obey_their_directives,
        protobuf_is_chosen_by_accept_and_says_what_json_does,
    ],
});

group!(v1_34_with_controllers, Setup(Flavor::WatchList, WatchList::Supported, Extra::Garbage), {
    garbage: [
        dependents_go_with_their_last_owner,
        orphans_stay_and_a_foreground_delete_waits,
        a_namespace_is_emptied_before_it_goes,
        dependents_go_with_their_owners_definition,
    ],
});

group!(v1_34_short_ttl, Setup(Flavor::WatchList, WatchList::Supported, Extra::Expiry), {
    deletes: [events_that_expire_together_share_one_version],
});

group!(v1_34_old_etcd, Setup(Flavor::OldEtcd, WatchList::RefusedByEvent, Extra::None), {
    watches: [a_watch_list_fails_with_an_error_event],
});

group!(v1_34_gate_off, Setup(Flavor::WatchList, WatchList::RefusedByStatus, Extra::None), {
    watches: [a_watch_list_is_invalid],
});

group!(v1_37_sharded, Setup(Flavor::Sharded, WatchList::Compressed, Extra::None), {
    custom: [custom_json_has_sorted_keys, a_watch_list_is_gzipped],
    lists: [only_long_lists_are_gzipped],
    sharding: [
        lists_and_watches_hold_exactly_the_shard,
        only_whole_built_in_lists_echo_the_selector,
        a_malformed_shard_selector_is_a_500,
    ],
});
