//! Informers that cannot sync, and what their waiters are told.

use std::time::Duration;

use kinformer::{ErrorKind, Query, reflector};
use kinformer_conformance::{Collection, Follower, Versions};
use serde_json::Value;

use crate::stage::{DEFINITIONS, Stage, query};

pub(crate) async fn a_waiter_is_told_of_a_403(stage: &mut Stage) {
    let mut widgets = stage.widgets().await;
    widgets.populate(3).await;
    let expected = widgets.versions().await;
    let mut follower = Follower::start(&stage.forbidden_client(), query(&widgets));
    let error = failure(&mut follower, reflector::ErrorKind::Forbidden).await;
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let advice = "grant list and watch on widgets.example.com";
    assert!(error.to_string().contains(advice), "{error}");

    stage.grant_access().await;
    follower.reach(&expected).await;
    let synced = follower.informer.wait_for_sync(Duration::ZERO).await;
    assert!(synced.is_ok());
}

pub(crate) async fn a_resource_that_is_defined_later_is_picked_up(stage: &mut Stage) {
    let mut follower = Follower::start(&stage.client(), Query::new("example.com/v1", "gadgets"));
    let error = failure(&mut follower, reflector::ErrorKind::NotFound).await;
    assert_eq!(error.kind(), ErrorKind::Timeout);

    let mut gadgets = Collection::custom(&stage.api, "Gadget").await;
    gadgets.populate(3).await;
    follower.reach(&gadgets.versions().await).await;

    let definition = format!("{DEFINITIONS}/gadgets.example.com");
    stage.api.delete(&definition).await;
    follower.reach(&Versions::new()).await;
    let is_gone = |error: &reflector::Error| error.kind() == reflector::ErrorKind::NotFound;
    (follower.wait_for(|stats| stats.last_error.as_ref().is_some_and(is_gone))).await;
}

pub(crate) async fn an_invalid_field_selector_stops_the_informer(stage: &mut Stage) {
    for objects in stage.collections(0).await {
        let query = query(&objects).fields("spec.colour=red".parse().unwrap());
        let mut follower = Follower::start(&stage.client(), query);
        let error = failure(&mut follower, reflector::ErrorKind::InvalidQuery).await;
        assert_eq!(error.kind(), ErrorKind::InvalidQuery);
        assert!(error.to_string().contains("spec.colour"), "{error}");
    }
}

/// What a waiter gets once the reflector has failed, which must be for this cause.
async fn failure(follower: &mut Follower<Value>, cause: reflector::ErrorKind) -> kinformer::Error {
    follower.wait_for(|stats| stats.last_error.is_some()).await;
    let error = follower.informer.wait_for_sync(Duration::ZERO).await;
    let error = error.unwrap_err();
    assert_eq!(error.reflector_error().unwrap().kind(), cause, "{error}");
    error
}
