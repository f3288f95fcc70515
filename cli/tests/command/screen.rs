//! The live table of `top`, on a real pseudo-terminal.

use kinformer_testkit::{Fault, Verb, until};
use serde_json::json;
use vt100::{Color, Screen};

use crate::cluster::{Cluster, signal};
use crate::terminal::Terminal;

const ESCAPE: &str = "\x1b";
const DOWN: &str = "\x1b[B";

fn top(cluster: &Cluster, args: &[&str]) -> pty_process::Command {
    let command = Terminal::command(env!("CARGO_BIN_EXE_kinformer"));
    (command.arg("top").args(args)).env("KUBECONFIG", cluster.kubeconfig.path())
}

async fn synced(command: pty_process::Command) -> Terminal {
    let terminal = Terminal::start(command, 80, 24);
    terminal.line(&["Nothing has changed yet"]).await;
    terminal
}

fn has_colors(screen: &Screen) -> bool {
    let mut cells = (0..24 * 80).filter_map(|at| screen.cell(at / 80, at % 80));
    cells.any(|cell| [cell.fgcolor(), cell.bgcolor()] != [Color::Default; 2])
}

#[tokio::test]
async fn a_fight_shows_at_80_by_24_in_every_grouping() {
    let cluster = Cluster::start().await;
    cluster.forbid("pods");
    cluster.create("default", "a");
    cluster.create("default", "b");
    let mut terminal = synced(top(&cluster, &["cm,pods"])).await;
    cluster.fight("a", 6).await;
    let long = format!("{}-end", "k".repeat(100));
    (cluster.write("z", "configmaps", "b", json!({"data": {long: "hidden"}}))).await;

    terminal
        .line(&["› configmaps default/a", "FIGHT", "█"])
        .await;
    let screen = terminal.line(&["6 FIGHT data.mode  by x, y"]).await;
    assert!(has_colors(&screen) && !screen.contents().contains("hidden"));
    terminal.line(&["configmaps default/b"]).await;
    terminal.press(DOWN).await;
    // The path is wrapped, not cut.
    let screen = terminal.line(&["k-end  by z"]).await;
    assert!(screen.contents().matches('k').count() >= 100);

    for (key, row) in [
        ("2", "› configmaps  "),
        ("3", "› default  "),
        ("4", "› x  "),
        ("5", "› configmaps data.mode"),
    ] {
        terminal.press(key).await;
        terminal.line(&[row, "FIGHT"]).await;
    }
    terminal.press("\r").await;
    terminal.line(&["OBJECTS OF configmaps data.mode"]).await;
    terminal.press(ESCAPE).await;
    terminal.line(&["› configmaps data.mode"]).await;
    terminal.press("6").await;
    terminal.line(&["forbidden: pods"]).await;
}

#[tokio::test]
async fn it_follows_a_resize_and_obeys_no_color() {
    let cluster = Cluster::start().await;
    cluster.create("default", "a");
    let terminal = synced(top(&cluster, &["cm"]).env("NO_COLOR", "1")).await;
    cluster.fight("a", 6).await;
    assert!(!has_colors(&terminal.line(&["FIGHT data.mode"]).await));

    terminal.resize(120, 40);
    terminal.line(&["TOTAL", "LAST MINUTE"]).await;
    let last_line = |screen: &Screen| screen.rows(0, 120).last().unwrap();
    terminal.until(|s| last_line(s).contains("q quit")).await;
}

#[tokio::test]
async fn names_cannot_drive_the_terminal() {
    let cluster = Cluster::start().await;
    let terminal = synced(top(&cluster, &["cm"])).await;
    cluster.create("default", "a\x1b[2J\u{202e}b");
    terminal
        .line(&[r"› configmaps default/a\u{1b}[2J\u{202e}b"])
        .await;
}

#[tokio::test]
async fn a_crd_is_watched_while_it_exists() {
    const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
    let cluster = Cluster::start().await;
    let terminal = synced(top(&cluster, &["-n", "default"])).await;
    let status = |screen: &Screen| screen.rows(0, 80).next().unwrap();
    let before = status(&terminal.line(&["resources, 0 objects"]).await);
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let versions = json!([{"name": "v1", "served": true, "storage": true}]);
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    let definition = json!({"metadata": {"name": "widgets.example.com"}, "spec": spec});
    let server = &cluster.server;
    server.create(DEFINITIONS, definition).unwrap();
    (server.create("widgets.example.com", json!({"metadata": {"name": "a"}}))).unwrap();
    terminal.line(&["resources, 1 object ·"]).await;
    (server.patch("widgets.example.com", "a", json!({"spec": {"size": 1}}))).unwrap();
    terminal.line(&["1", "spec.size"]).await;

    server.delete(DEFINITIONS, "widgets.example.com").unwrap();
    let counts = before.split(" · ").nth(1).unwrap();
    let is_as_before =
        |s: &Screen| status(s).contains(counts) && !s.contents().contains("Problems (");
    terminal.until(is_as_before).await;
}

#[tokio::test]
async fn the_first_lists_show_progress_and_take_turns() {
    let cluster = Cluster::start().await;
    cluster
        .server
        .inject(Verb::Watch, Fault::hang().times(usize::MAX));
    let terminal = Terminal::start(top(&cluster, &["--timeout", "10m"]), 80, 24);
    terminal.line(&["listing: 0 of", "resources"]).await;
    let lists = || {
        let requests = cluster.server.requests();
        requests.iter().filter(|r| r.verb() == Verb::Watch).count()
    };
    until("it has listed four times", async || lists() >= 4).await;
    // Another frame gives any further list the time to start.
    terminal.resize(120, 24);
    terminal.line(&["TOTAL"]).await;
    assert_eq!(lists(), 4);
}

#[tokio::test]
async fn every_exit_restores_the_terminal() {
    let cluster = Cluster::start().await;
    for keys in ["q", "\x03"] {
        let mut terminal = synced(top(&cluster, &["cm"])).await;
        terminal.press(keys).await;
        assert_eq!(terminal.ends_restored().await, Some(0));
    }
    for name in ["INT", "TERM", "HUP", "QUIT"] {
        let mut terminal = synced(top(&cluster, &["cm"])).await;
        signal(&terminal.child, name).await;
        assert_eq!(terminal.ends_restored().await, Some(0), "{name}");
    }
    cluster.forbid("pods");
    let mut terminal = Terminal::start(top(&cluster, &["pods"]), 80, 24);
    assert_eq!(terminal.ends_restored().await, Some(1));
    terminal.line(&["error: ", "pods"]).await;
}

#[tokio::test]
async fn the_demo_has_a_fight() {
    let command = Terminal::command(env!("CARGO_BIN_EXE_kinformer"));
    let terminal = Terminal::start(command.args(["top", "--demo"]), 80, 24);
    terminal
        .line(&["FIGHT spec.replicas  by autoscaler, gitops"])
        .await;
}
