//! Reading one's own writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kinformer_store::*;
use kinformer_watch::{CacheState, CatchUp, Header, Key, Resource, ResourceVersion, Sink, Source};
use tokio::time::{Instant, sleep};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn pods() -> Resource {
    Resource::new("v1", "pods")
}

fn at(version: &str) -> Write {
    Write::from(&ResourceVersion::from(version))
}

fn setup() -> (ConsistencyStore, Key, Writer<Value>) {
    let (store, mut writer) = Store::new();
    writer.push(replace(&[], 10));
    let consistency = ConsistencyStore::new();
    consistency.track(&pods(), &store);
    (consistency, "a/owner".into(), writer)
}

#[test]
fn the_highest_write_wins_and_the_error_names_both_versions() {
    let (consistency, owner, mut writer) = setup();
    for version in ["20", "100", "30"] {
        consistency
            .wrote_at(&owner, "u", &pods(), at(version))
            .unwrap();
    }
    writer.push(Change::Progress("99".into()));
    assert_eq!(
        consistency.ensure_ready(&owner).unwrap_err().to_string(),
        "the cache of pods has not seen the write at version 100, and is live at version 99"
    );
    assert_eq!(consistency.ensure_ready(&"a/other".into()), Ok(()));
    writer.push(Change::Progress("100".into()));
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[test]
fn a_recreated_owner_starts_clean_and_survives_the_old_uids_clear() {
    let (consistency, owner, _writer) = setup();
    consistency
        .wrote_at(&owner, "old", &pods(), at("99"))
        .unwrap();
    consistency
        .wrote_at(&owner, "new", &pods(), at("20"))
        .unwrap();
    consistency.clear(&owner, "old");
    assert_eq!(
        consistency
            .ensure_ready(&owner)
            .unwrap_err()
            .written_version(),
        Some(&"20".into())
    );
    consistency.clear(&owner, "new");
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[test]
fn every_store_of_a_written_resource_must_catch_up() {
    let (consistency, owner, mut first) = setup();
    let (store, mut second) = Store::<Value>::new();
    consistency.track(&Resource::new("v2", "pods"), &store);
    consistency
        .wrote_at(&owner, "u", &pods(), at("11"))
        .unwrap();
    first.push(Change::Progress("11".into()));
    assert_eq!(
        consistency.ensure_ready(&owner).unwrap_err().read_version(),
        None
    );
    second.push(replace(&[], 11));
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[test]
fn a_write_is_checked_against_its_own_namespace() {
    let (store, mut writers) = Store::for_namespaces(["a", "b"]);
    let (consistency, owner) = (ConsistencyStore::new(), Key::from("a/owner"));
    consistency.track(&pods(), &store);
    consistency
        .wrote_at(&owner, "u", &pods(), object("b/x", "1", 20).header())
        .unwrap();
    consistency
        .wrote_at(&owner, "u", &pods(), object("uncached/x", "2", 99).header())
        .unwrap();
    writers[0].push(replace(&[], 50));
    assert!(consistency.ensure_ready(&owner).is_err());
    writers[1].push(replace(&[], 20));
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[test]
fn a_delete_is_seen_once_its_uid_has_come_and_is_gone_or_terminating() {
    let terminating = with(
        "a/x",
        "1",
        12,
        json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    );
    for end in [
        Change::Delete(object("a/x", "1", 12).into()),
        Change::Put(object("a/x", "2", 12)),
        Change::Undecodable(undecodable(&terminating)),
        Change::Put(terminating),
    ] {
        let (consistency, owner, mut writer) = setup();
        consistency
            .wrote_at(
                &owner,
                "u",
                &pods(),
                Write::deletion(&"a/x".into(), "1", Some(&"11".into())),
            )
            .unwrap();
        assert!(consistency.ensure_ready(&owner).is_err());
        writer.push(Change::Put(object("a/x", "1", 11)));
        assert!(
            consistency
                .ensure_ready(&owner)
                .unwrap_err()
                .to_string()
                .contains("deletion of a/x")
        );
        writer.push(end);
        assert_eq!(consistency.ensure_ready(&owner), Ok(()));
    }
}

/// Waits for a write at version 20, while `meanwhile` happens one second in.
async fn wait(
    timeout: Duration,
    meanwhile: fn(&ConsistencyStore, &mut Writer<Value>),
) -> (Result<(), ErrorKind>, u64) {
    let (consistency, owner, mut writer) = setup();
    consistency
        .wrote_at(&owner, "u", &pods(), at("20"))
        .unwrap();
    let start = Instant::now();
    let (result, ()) = tokio::join!(consistency.wait_ready(&owner, timeout), async {
        sleep(Duration::from_secs(1)).await;
        meanwhile(&consistency, &mut writer);
    });
    (
        result.map_err(|error| error.kind()),
        start.elapsed().as_secs(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_the_moment_its_outcome_is_known() {
    assert_eq!(
        wait(MINUTE, |_, w| w.push(Change::Progress("20".into()))).await,
        (Ok(()), 1)
    );
    assert_eq!(
        wait(MINUTE, |c, _| c.clear(&"a/owner".into(), "")).await,
        (Ok(()), 1)
    );
    assert_eq!(
        wait(MINUTE, |_, w| w.push(replace(&[], 5))).await,
        (Err(ErrorKind::Stale), 60)
    );
    assert_eq!(
        wait(MINUTE, |_, w| w.push(replace(&[], 19))).await,
        (Err(ErrorKind::Stale), 60)
    );
}

#[tokio::test(start_paused = true)]
async fn neither_time_nor_a_loss_of_trust_passes_a_write() {
    let day = 24 * 60 * MINUTE;
    let stale = (Err(ErrorKind::Stale), day.as_secs());
    assert_eq!(wait(day, |_, _| ()).await, stale);
    assert_eq!(
        wait(day, |_, w| w.push(Change::Progress("".into()))).await,
        stale
    );
    assert_eq!(wait(day, |_, w| w.push(replace(&[], 5))).await, stale);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_get_the_write_fails_the_wait_at_once() {
    let unavailable = (Err(ErrorKind::Unavailable), 1);
    let refuse = |_: &_, writer: &mut Writer<Value>| {
        let refused = writer.status().turned(CacheState::Refused, None);
        writer.push(Change::Progress(refused));
    };
    assert_eq!(wait(MINUTE, refuse).await, unavailable);
    assert_eq!(
        wait(MINUTE, |_, w| *w = Store::new().1).await,
        (Ok(()), 1),
        "the store is gone"
    );

    let ((store, writer), consistency) = (Store::<Value>::new(), ConsistencyStore::new());
    consistency.track(&pods(), &store);
    consistency
        .wrote_at(&"a/owner".into(), "u", &pods(), at("20"))
        .unwrap();
    drop(writer);
    let error = consistency
        .wait_ready(&"a/owner".into(), MINUTE)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}

#[test]
fn a_write_to_a_resource_that_is_not_tracked_is_an_error() {
    let (consistency, owner, _writer) = setup();
    let misspelt = Resource::new("core/v1", "pods");
    let error = consistency
        .wrote_at(&owner, "u", &misspelt, at("20"))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Untracked);
    assert!(error.to_string().contains("core/v1"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_fed_out_of_order_passes_what_it_holds_and_refuses_the_rest_at_once() {
    let ((store, mut writer), consistency) = (Store::new(), ConsistencyStore::new());
    let (owner, start) = (Key::from("a/owner"), Instant::now());
    consistency.track(&pods(), &store);
    let written = versioned("x", "20");
    consistency
        .wrote_at(&owner, "u", &pods(), written.header())
        .unwrap();
    writer.insert(versioned("other", "30"));
    let error = consistency.wait_ready(&owner, MINUTE).await.unwrap_err();
    assert!(
        error.to_string().contains("DeltaFifo") && start.elapsed().is_zero(),
        "{error}"
    );
    writer.insert(written);
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

fn versioned(name: &str, version: &str) -> kinformer_watch::Object<Value> {
    let metadata = json!({"namespace": "a", "name": name, "uid": name, "resourceVersion": version});
    Object::from_json(json!({"metadata": metadata}).to_string().as_bytes()).unwrap()
}

#[test]
fn a_withdrawn_version_stays_absent_until_it_is_given_again() {
    let (store, mut writer) = Store::new();
    writer.push(replace(&[], 10));
    writer.push(Change::Progress("".into()));
    writer.push(Change::Put(versioned("x", "30")));
    assert_eq!(store.last_store_sync_resource_version(), None);
    writer.push(Change::Progress("31".into()));
    writer.push(Change::Put(versioned("x", "32")));
    assert_eq!(store.last_store_sync_resource_version(), Some("32".into()));
}

#[test]
fn without_an_ordered_version_a_write_is_met_by_its_own_object() {
    for (position, [other, earlier, written]) in [("", ["30", "5", "20"]), ("o", ["p", "q", "r"])] {
        let (consistency, owner, mut writer) = setup();
        writer.push(Change::Progress(position.into()));
        consistency
            .wrote_at(&owner, "u", &pods(), versioned("x", written).header())
            .unwrap();
        writer.push(Change::Put(versioned("other", other)));
        writer.push(Change::Put(versioned("x", earlier)));
        assert!(consistency.ensure_ready(&owner).is_err());
        writer.push(Change::Put(versioned("x", written)));
        assert_eq!(consistency.ensure_ready(&owner), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn many_writes_that_cannot_be_merged_are_asked_about_one_by_one() {
    #[derive(Default)]
    struct Elsewhere(AtomicUsize);

    impl Source for Elsewhere {
        fn may_hold(&self, _: &str) -> bool {
            false
        }

        fn selects(&self, _: &Header) -> Option<bool> {
            None
        }

        fn catch_up(&self, _: &Arc<CatchUp>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    let source = Arc::new(Elsewhere::default());
    let (store, writers) = Store::with_config(StoreConfig::default().source(source.clone()));
    let mut writer = writers.add(None);
    writer.push(replace(&[], 10));
    let (consistency, owner) = (ConsistencyStore::new(), Key::from("a/owner"));
    consistency.track(&pods(), &store);
    for n in 0..20 {
        let write = at(&format!("opaque-{n}"));
        consistency.wrote_at(&owner, "u", &pods(), write).unwrap();
    }
    sleep(MINUTE).await;
    assert!(consistency.ensure_ready(&owner).is_err());
    assert_eq!(source.0.load(Ordering::Relaxed), 1);
}
