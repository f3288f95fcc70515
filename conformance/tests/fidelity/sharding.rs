use kinformer::sharding::{ShardField, ShardSelector};
use serde_json::{Value, json};

use crate::client::{after, names};
use crate::custom::define;
use crate::target::{METADATA_LIST, Target, WATCH_LIST, named};

fn parameter(selector: &str) -> String {
    format!(
        "shardSelector={}",
        selector
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect::<String>()
    )
}

pub(crate) async fn a_shard_selector_is_ignored_even_if_malformed(t: &Target) {
    t.add_map("a").await;
    let sliver = ShardSelector::nth(ShardField::Namespace, 0, u32::MAX).unwrap();
    for selector in [&sliver.to_string(), "nonsense"] {
        let list = t.list_maps(&parameter(selector)).await.expect(200);
        assert_eq!(
            (names(&list), list["metadata"].get("shardInfo")),
            (vec!["a"], None)
        );
    }
}

pub(crate) async fn lists_and_watches_hold_exactly_the_shard(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    hold_exactly_the_shard(t, &widgets.path, |name| widgets.object(name, json!({}))).await;
    hold_exactly_the_shard(t, &t.maps, named).await;
}

async fn hold_exactly_the_shard(t: &Target, path: &str, object: impl Fn(&str) -> Value) {
    let empty = t.get(path).await.expect(200);
    let mut all = Vec::new();
    for name in (10..40).map(|n| format!("w{n}")) {
        let created = t.create(path, &object(&name)).await;
        let uid = created["metadata"]["uid"].as_str().unwrap().to_owned();
        all.push((name, uid));
    }
    for (field, index) in [ShardField::Uid, ShardField::Namespace]
        .into_iter()
        .flat_map(|f| [(f, 0), (f, 1), (f, 2)])
    {
        let shard = ShardSelector::nth(field, index, 3).unwrap();
        let held = all
            .iter()
            .filter(|(_, uid)| shard.matches(&t.namespace, uid));
        let expected: Vec<&str> = held.map(|(name, _)| name.as_str()).collect();
        let query = parameter(&shard.to_string());
        assert_eq!(
            names(&t.get(&format!("{path}?{query}")).await.expect(200)),
            expected
        );

        let mut initial = t.watch(path, &format!("{WATCH_LIST}&{query}")).await;
        let mut replay = t.watch(path, &format!("{}&{query}", after(&empty))).await;
        for name in expected {
            initial.expect("ADDED", name).await;
            replay.expect("ADDED", name).await;
        }
        assert_eq!(
            initial.expect("BOOKMARK", "").await["metadata"].get("shardInfo"),
            None
        );
    }
}

pub(crate) async fn only_whole_built_in_lists_echo_the_selector(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    t.add_map("a").await;
    t.add_map("b").await;
    let [low, high] = [0, 1].map(|index| ShardSelector::nth(ShardField::Uid, index, 2).unwrap());
    let echo = format!("{high} || {low}");
    let query = format!(
        "limit=1&{}",
        parameter(&echo.replace(' ', "").replace('\'', "\""))
    );

    let page = t.list_maps(&query).await.expect(200)["metadata"].take();
    assert_eq!(page["shardInfo"], json!({"selector": echo}));
    assert!(
        page["continue"].is_string() && page.get("remainingItemCount").is_none(),
        "{page}"
    );
    let partial = t
        .with("accept", METADATA_LIST)
        .get(&format!("{}?{query}", t.maps))
        .await;
    let custom = t.get(&format!("{}?{query}", widgets.path)).await;
    for list in [partial, custom] {
        assert_eq!(list.expect(200)["metadata"].get("shardInfo"), None);
    }
}

pub(crate) async fn a_malformed_shard_selector_is_a_500(t: &Target) {
    let query = parameter("shardRange(object.metadata.uid, '0x0', '0x8000000000000000')");
    for watch in [false, true] {
        let status = t
            .list_maps(&format!("watch={watch}&{query}"))
            .await
            .refused(500, "");
        assert!(
            status["message"]
                .as_str()
                .unwrap()
                .starts_with("invalid shard selector"),
            "{status}"
        );
    }
}
