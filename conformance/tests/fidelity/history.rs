//! Scenarios that disturb the whole server.

use serde_json::json;

use crate::client::{after, continue_token, names, version};
use crate::target::{Target, WATCH_LIST, named};

async fn expect_expired(t: &Target, query: &str) {
    let mut watch = t.watch(&t.maps, query).await;
    let status = watch.expect("ERROR", "").await;
    assert!(
        status["code"] == 410 && status["reason"] == "Expired",
        "{status}"
    );
    watch.expect_end().await;
}

pub(crate) async fn expired_history_is_refused_with_410(t: &Target) {
    t.add_map("a").await;
    t.add_map("b").await;
    let page = t.list_maps("limit=1").await.expect(200);
    t.add_map("c").await;
    t.expire_history().await;

    let old = after(&page);
    expect_expired(t, &old).await;
    t.list_maps(&format!("{old}&limit=5"))
        .await
        .refused(410, "Expired");
    assert_eq!(names(&t.list_maps(&old).await.expect(200)), ["a", "b", "c"]);
    t.watch(&t.maps, &format!("{WATCH_LIST}&{old}"))
        .await
        .expect("ADDED", "a")
        .await;

    let status = t
        .list_maps(&format!("continue={}", continue_token(&page)))
        .await
        .refused(410, "Expired");
    let rest = t
        .list_maps(&format!("continue={}", continue_token(&status)))
        .await
        .expect(200);
    assert!(
        names(&rest) == ["b", "c"] && version(&rest) > version(&page),
        "{rest}"
    );
}

pub(crate) async fn after_a_restart_only_the_newest_version_resumes(t: &Target) {
    t.add_map("a").await;
    t.add_map("b").await;
    let page = t.list_maps("limit=1").await.expect(200);
    t.create(&t.path("/api/v1", "secrets"), &named("unrelated"))
        .await;
    t.restart().await;

    expect_expired(t, &after(&page)).await;
    let rest = t
        .list_maps(&format!("continue={}", continue_token(&page)))
        .await
        .expect(200);
    assert_eq!(
        (names(&rest), version(&rest)),
        (vec!["b"], version(&page)),
        "etcd keeps its history"
    );
    let mut watch = t
        .watch(&t.maps, &after(&t.list_maps("").await.expect(200)))
        .await;
    t.add_map("c").await;
    watch.expect("ADDED", "c").await;
}

pub(crate) async fn after_a_restore_a_watch_skips_changes_silently(t: &Target) {
    t.add_map("kept").await;
    let touch = async |n: u32| {
        t.merge(&t.map("kept"), &json!({"data": {"n": n.to_string()}}))
            .await
            .expect(200)
    };
    // Enough writes that those of a restarting server do not make up for them.
    let lost = t.lose(async {
        for n in 0..100 {
            touch(n).await;
        }
        t.add_map("lost").await
    });
    let lost = lost.await;

    let list = t.list_maps("").await.expect(200);
    assert!(
        names(&list) == ["kept"] && version(&list) < version(&lost),
        "{list}"
    );
    t.list_maps(&after(&lost)).await.refused(504, "Timeout");
    let mut watch = t.watch(&t.maps, &after(&lost)).await;
    t.add_map("missed").await;
    for n in 0.. {
        let written = touch(n).await;
        if version(&written) > version(&lost) {
            assert_eq!(watch.expect("MODIFIED", "kept").await, written);
            break;
        }
    }
}
