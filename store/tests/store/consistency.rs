//! Reading one's own writes.

use std::time::Duration;

use kinformer_store::*;
use kinformer_watch::{Key, Resource, ResourceVersion, Sink};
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
    for version in ["20", "100", "30", "opaque"] {
        consistency.wrote_at(&owner, "u", &pods(), at(version));
    }
    writer.push(Change::Progress("99".into()));
    assert_eq!(
        consistency.ensure_ready(&owner).unwrap_err().to_string(),
        "the cache of pods is at version 99, and has not seen the write at version 100"
    );
    assert_eq!(consistency.ensure_ready(&"a/other".into()), Ok(()));
    writer.push(Change::Progress("100".into()));
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[test]
fn a_recreated_owner_starts_clean_and_survives_the_old_uids_clear() {
    let (consistency, owner, _writer) = setup();
    consistency.wrote_at(&owner, "old", &pods(), at("99"));
    consistency.wrote_at(&owner, "new", &pods(), at("20"));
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
    consistency.wrote_at(&owner, "u", &pods(), at("11"));
    consistency.wrote_at(
        &owner,
        "u",
        &Resource::new("example.com/v1", "pods"),
        at("99"),
    );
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
    consistency.wrote_at(&owner, "u", &pods(), object("b/x", "1", 20).header());
    consistency.wrote_at(&owner, "u", &pods(), object("uncached/x", "2", 99).header());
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
        consistency.wrote_at(
            &owner,
            "u",
            &pods(),
            Write::deletion(&"a/x".into(), "1", Some(&"11".into())),
        );
        assert!(consistency.ensure_ready(&owner).is_err());
        writer.push(Change::Put(object("a/x", "1", 11)));
        assert!(
            consistency
                .ensure_ready(&owner)
                .unwrap_err()
                .to_string()
                .ends_with("deletion of a/x")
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
    consistency.wrote_at(&owner, "u", &pods(), at("20"));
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
        (Err(ErrorKind::Rewound), 1)
    );
    assert_eq!(
        wait(MINUTE, |_, w| w.push(replace(&[], 19))).await,
        (Err(ErrorKind::Stale), 60)
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_never_seen_expires() {
    assert_eq!(wait(Duration::MAX, |_, _| ()).await, (Ok(()), 300));
}

#[test]
fn a_rewind_forgets_earlier_writes_but_not_later_ones() {
    let (consistency, owner, mut writer) = setup();
    consistency.wrote_at(&owner, "u", &pods(), at("20"));
    writer.push(replace(&[], 5));
    consistency.wrote_at(&owner, "u", &pods(), at("6"));
    assert!(consistency.ensure_ready(&owner).is_err());
    writer.push(Change::Progress("6".into()));
    assert_eq!(consistency.ensure_ready(&owner), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn later_writes_do_not_prolong_a_delete_that_is_never_seen() {
    let (consistency, owner, mut writer) = setup();
    let json = br#"{"metadata": {"name": "p", "uid": "p", "resourceVersion": "11"}}"#;
    let pod = kinformer_watch::Object::<Value>::from_json(json).unwrap();
    consistency.wrote_at(&owner, "u", &pods(), Write::deletion(pod.key(), "p", None));
    writer.push(Change::Put(pod));
    for minute in 0..7 {
        consistency.wrote_at(&owner, "u", &pods(), at("11"));
        assert_eq!(consistency.ensure_ready(&owner).is_ok(), minute >= 5);
        sleep(MINUTE).await;
    }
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
    for (position, [other, earlier, written, later]) in
        [("", ["30", "5", "20", "21"]), ("o", ["p", "q", "r", "s"])]
    {
        for comes_and_goes in [false, true] {
            let (consistency, owner, mut writer) = setup();
            writer.push(Change::Progress(position.into()));
            consistency.wrote_at(&owner, "u", &pods(), versioned("x", written).header());
            writer.push(Change::Put(versioned("other", other)));
            writer.push(Change::Put(versioned("x", earlier)));
            assert!(consistency.ensure_ready(&owner).is_err());
            writer.push(Change::Put(versioned("x", written)));
            writer.push(match comes_and_goes {
                true => Change::Delete(versioned("x", later).into()),
                false => Change::Put(versioned("x", later)),
            });
            assert_eq!(consistency.ensure_ready(&owner), Ok(()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_cannot_show_in_a_cache_without_a_version_waits_half_a_minute() {
    let withdraw =
        |_: &ConsistencyStore, w: &mut Writer<Value>| w.push(Change::Progress("".into()));
    assert_eq!(wait(Duration::MAX, withdraw).await, (Ok(()), 30));
}
