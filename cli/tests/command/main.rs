//! The command, run as a user would run it. Here are its flags and failures; the modules take one topic each.

mod cluster;
mod group;
#[cfg(unix)]
mod plugins;
#[cfg(unix)]
mod screen;
mod size;
#[cfg(unix)]
mod terminal;
#[cfg(unix)]
mod top;
mod watch;

use kinformer_testkit::{Fault, Verb};
use serde_json::{Value, json};

use crate::cluster::{Cluster, finish, lines, next};

#[tokio::test]
async fn flags_select_as_kubectls_do() {
    let cluster = Cluster::start().await;
    cluster.create("default", "a");
    cluster.create("shop", "b");
    cluster
        .server
        .create("nodes", json!({"metadata": {"name": "n"}}))
        .unwrap();
    assert_eq!(cluster.names("cm").await, ["a"]);
    assert_eq!(cluster.names("configmaps -n shop").await, ["b"]);
    assert_eq!(cluster.names("ConfigMap -A").await, ["a", "b"]);
    assert_eq!(cluster.names("cm -A -l app!=a").await, ["b"]);
    assert_eq!(
        cluster
            .names("cm -A --field-selector metadata.name=a")
            .await,
        ["a"]
    );
    assert_eq!(cluster.names("nodes -n shop").await, ["n"]);
}

#[tokio::test]
async fn json_follows_changes_and_a_closed_pipe_ends_it_quietly() {
    let cluster = Cluster::start().await;
    let mut child = cluster.spawn("watch cm -o json");
    let mut lines = lines(&mut child);
    assert_eq!(next(&mut lines).await, r#"{"type":"SYNCED"}"#);
    let created = cluster.create("default", "a");
    let patched = cluster
        .server
        .patch("configmaps", "default/a", json!({"data": {"k": "v"}}))
        .unwrap();
    cluster.server.delete("configmaps", "default/a").unwrap();
    assert_eq!(
        next(&mut lines).await.parse::<Value>().unwrap(),
        json!({"type": "ADDED", "object": created})
    );
    assert_eq!(
        next(&mut lines).await.parse::<Value>().unwrap(),
        json!({"type": "MODIFIED", "object": patched})
    );
    assert!(next(&mut lines).await.starts_with(r#"{"type":"DELETED""#));
    drop(lines);
    assert_eq!(finish(child).await, (Some(0), String::new(), String::new()));
}

#[cfg(unix)]
#[tokio::test]
async fn the_demo_changes_and_ctrl_c_prints_a_summary() {
    let mut child = Cluster::start().await.spawn("watch pods -A --demo");
    let mut lines = lines(&mut child);
    while !next(&mut lines).await.contains(" MODIFIED ") {}
    cluster::signal(&child, "INT").await;
    let (code, _, stderr) = finish(child).await;
    assert!(
        code == Some(0) && stderr.contains("pods cached after"),
        "{stderr}"
    );
}

#[tokio::test]
async fn a_failure_is_not_zero_and_names_its_cause() {
    let cluster = Cluster::start().await;
    cluster.create("default", "a");
    cluster.forbid("secrets");
    cluster
        .server
        .inject(Verb::Watch, Fault::hang().on("pods").times(usize::MAX));
    for (args, cause) in [
        ("secrets --once", "grant list and watch on secrets"),
        ("pods --once --timeout 3s", "has not synced in time"),
        (
            "cm --once --timeout 5s --max-object-size 50",
            "larger than the limit",
        ),
        ("cm --field-selector data.k=v", "data.k"),
        ("widgets", "widgets"),
        ("cm -l a===b", "offset 3"),
        ("cm --shard 4/4", "--shard"),
        (
            "cm --shard-selector shardRange(object.metadata.uid,'0x0','0x1')",
            "0x0000000000000000",
        ),
    ] {
        let (code, stdout, stderr) = cluster.run(&format!("watch {args}")).await;
        assert!(
            code > Some(0) && stdout.is_empty() && stderr.contains(cause),
            "{args}: {stderr}"
        );
    }
}

#[tokio::test]
async fn the_selectors_that_shards_prints_split_the_objects_evenly() {
    let cluster = Cluster::start().await;
    (0..100).for_each(|n| _ = cluster.create(&format!("team-{n}"), &n.to_string()));
    let (_, chart, _) = cluster.run("shards cm --count 4 --by namespace").await;
    let counts = chart.lines().filter(|line| line.ends_with('%'));
    let counts: Vec<_> = counts
        .map(|line| line.split_whitespace().nth_back(1).unwrap())
        .collect();
    assert_eq!(counts, ["0", "90", "0", "10", "25", "25", "25", "25"]);

    let (mut by_namespace, mut by_uid) = (Vec::new(), Vec::new());
    for (index, selector) in chart
        .lines()
        .filter(|line| line.starts_with("shardRange"))
        .enumerate()
    {
        by_namespace.extend(
            cluster
                .names(&format!(
                    "cm -A --shard-selector {}",
                    selector.replace(' ', "")
                ))
                .await,
        );
        assert_eq!(by_namespace.len(), 25 * (index + 1));
        by_uid.extend(cluster.names(&format!("cm -A --shard {index}/4")).await);
    }
    by_namespace.sort();
    by_uid.sort();
    assert_eq!((by_uid.len(), by_uid), (100, by_namespace));
}

#[tokio::test]
async fn completions_cover_the_subcommands_and_their_flags() {
    let cluster = Cluster::start().await;
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let (code, script, _) = cluster.run(&format!("completions {shell}")).await;
        assert_eq!(code, Some(0));
        assert!(script.contains("duration") && script.contains("watch-only"));
    }
}

#[tokio::test]
async fn watch_needs_a_resource_and_shards_exactly_one() {
    let cluster = Cluster::start().await;
    for (args, code) in [
        ("watch -A", 2),
        ("shards --count 2", 2),
        ("shards cm pods --count 2", 2),
        ("shards cm,pods --count 2", 1),
    ] {
        assert_eq!(cluster.run(args).await.0, Some(code), "{args}");
    }
}
