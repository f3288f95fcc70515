//! `kinformer top` and `kinformer size` on a real server, with every kind that it has.
//!
//! CI runs the short form. The long one is in `conformance/README.md`, and prints the figures given
//! there.
#![cfg(target_os = "linux")]

mod pods;
#[allow(dead_code)]
#[path = "../../../cli/tests/command/terminal.rs"]
mod terminal;

use std::process::Output;

use kinformer::Client;
use kinformer::client::Patch;
use kinformer::watch::Resource;
use kinformer_conformance::{Cluster, Collection, Flavor, client, program};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::pods::Pods;
use crate::terminal::Terminal;

const MEMORY_LIMIT_MB: f64 = 100.0;

/// A real server is slow to start, so one plays every scene.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn top_and_size_on_a_real_server() {
    let count = std::env::var("TOP_PODS").map_or(40, |count| count.parse().unwrap());
    let cluster = Cluster::start(Flavor::OldEtcd).await;
    let mut pods = Pods::new(&client(&cluster.kubeconfig()));
    pods.create(count).await;
    size_counts_every_pod(&cluster, count).await;
    top_finds_a_fight_and_stays_small_while_pods_come_and_go(&cluster, &mut pods, count).await;
    a_fight_over_a_custom_resource_ranks_first_in_the_report(&cluster).await;
    another_user_sees_what_its_roles_allow(&cluster).await;
    the_server_says_what_all_is(&cluster).await;
}

async fn size_counts_every_pod(cluster: &Cluster, count: usize) {
    let lines = run(cluster, "size -A -o json").await;
    let pods: Value = lines.lines().next().unwrap().parse().unwrap();
    println!("size: {} resources, and {pods}", lines.lines().count());
    assert_eq!(
        (&pods["resource"], &pods["objects"]),
        (&json!("pods"), &json!(count))
    );
    let share = |key| pods[key].as_f64().unwrap() / pods["wire_bytes"].as_f64().unwrap();
    assert!(
        (0.2..0.7).contains(&share("managed_fields_bytes")),
        "{pods}"
    );
    assert!(
        share("packed_bytes") < 1.0 && share("metadata_bytes") < 1.0,
        "{pods}"
    );
}

async fn top_finds_a_fight_and_stays_small_while_pods_come_and_go(
    cluster: &Cluster,
    pods: &mut Pods,
    count: usize,
) {
    let command = Terminal::command(program().await).args(["top", "-A"]);
    let mut top = Terminal::start(command.env("KUBECONFIG", cluster.kubeconfig()), 100, 30);
    let pid = top.child.id().unwrap();
    let screen = top.line(&["resources, ", "changes/s"]).await.contents();
    assert!(!screen.contains("Problems ("), "{screen}");
    println!("{}\n  {}", screen.lines().next().unwrap(), usage(pid));

    let client = client(&cluster.kubeconfig());
    for round in 1..=4 {
        pods.replace(count / 4).await;
        // `top` has caught up once it shows a later write to a pod.
        let marker = format!("marker-{round}");
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": marker},
            "spec": {"containers": [{"name": "app", "image": "0"}]}});
        let mut fight = Fight {
            client: &client,
            plural: "pods",
            object: pod,
        };
        // More writes than any one owner's pods have come and gone.
        fight
            .play(10 * round + count / 20, "metadata", "labels")
            .await;
        top.line(&[&format!("› pods default/{marker}"), "FIGHT"])
            .await;
        top.line(&["FIGHT metadata.labels.mode  by x, y"]).await;
        println!("{} pods replaced: {}", round * (count / 4), usage(pid));
    }
    println!("{}", top.line(&["q quit"]).await.contents());
    assert!(megabytes(pid, "VmHWM:") < MEMORY_LIMIT_MB, "{}", usage(pid));
    top.press("q").await;
    assert_eq!(top.ends_restored().await, Some(0));
}

async fn a_fight_over_a_custom_resource_ranks_first_in_the_report(cluster: &Cluster) {
    let mut definition = Collection::definition("Widget");
    definition["spec"]["names"]["categories"] = json!(["all"]);
    cluster.api().create_crd(&definition).await;
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
    let client = client(&cluster.kubeconfig());
    let mut fight = Fight {
        client: &client,
        plural: "widgets",
        object: widget,
    };
    // The object exists before `top` starts, so that all it counts are updates.
    fight.play(1, "spec", "settings").await;
    let report = tokio::select! {
        report = run(cluster, "top --duration 3s -o json") => report,
        () = fight.play(usize::MAX, "spec", "settings") => unreachable!(),
    };
    let report: Value = report.parse().unwrap();
    let first = &report["objects"][0];
    println!("{first}");
    assert_eq!(report["skipped"], json!([]));
    assert_eq!(
        json!([
            first["resource"],
            first["fight"],
            first["managers"],
            first["fields"]
        ]),
        json!(["widgets.example.com", true, ["x", "y"], [{"path": "spec.settings.mode", "changes": first["changes"]}]])
    );
}

async fn another_user_sees_what_its_roles_allow(cluster: &Cluster) {
    const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
    let rule = |resource, verbs: &[&str]| json!({"apiGroups": [""], "resources": [resource], "verbs": verbs});
    let rules = [
        rule("pods", &["list", "watch"]),
        rule("services", &["list"]),
    ];
    let role = json!({"metadata": {"name": "viewer"}, "rules": rules});
    let binding = json!({"metadata": {"name": "viewer"}, "subjects": [{"kind": "Group", "name": "viewers"}],
        "roleRef": {"kind": "ClusterRole", "name": "viewer"}});
    cluster
        .api()
        .create(&format!("{RBAC}/clusterroles"), &role)
        .await;
    cluster
        .api()
        .create(&format!("{RBAC}/clusterrolebindings"), &binding)
        .await;

    // `watch --once` allows a grant the time to spread.
    let flags = "-n default --as jo --as-group viewers";
    assert!(
        run(cluster, &format!("watch pods/marker-1 --once {flags}"))
            .await
            .contains("marker-1")
    );
    let report = run(cluster, &format!("top --duration 100ms {flags}")).await;
    assert!(
        report.contains("over 1 resource ") && report.contains(" secrets, "),
        "{report}"
    );
    let sizes = run(cluster, &format!("size -o json {flags}")).await;
    assert_eq!(sizes.lines().count(), 2, "{sizes}");
}

async fn the_server_says_what_all_is(cluster: &Cluster) {
    let all = run(cluster, "watch all --once").await;
    for resource in [" pods ", " services ", " widgets.example.com "] {
        assert!(all.contains(resource), "{all}");
    }
}

/// Two field managers that want other values for one field of an object in `default`.
struct Fight<'a> {
    client: &'a Client,
    plural: &'a str,
    object: Value,
}

impl Fight<'_> {
    /// The field is `outer.inner.mode`. `x` applies it, and `y` patches it.
    async fn play(&mut self, writes: usize, outer: &str, inner: &str) {
        self.object[outer][inner] = json!({"mode": "on"});
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let resource = Resource::new(&text(&self.object["apiVersion"]), self.plural);
        let api = self
            .client
            .api::<Value>(resource)
            .namespace("default")
            .field_manager("y");
        let patches = [
            Patch::force_apply("x", &self.object),
            Patch::merge(&json!({outer: {inner: {"mode": "off"}}})),
        ];
        for patch in patches.iter().cycle().take(writes) {
            api.patch(&text(&self.object["metadata"]["name"]), patch)
                .await
                .unwrap();
        }
    }
}

/// The output of a command that must succeed.
async fn run(cluster: &Cluster, args: &str) -> String {
    let mut command = Command::new(program().await);
    command
        .args(args.split(' '))
        .env("KUBECONFIG", cluster.kubeconfig());
    let Output {
        status,
        stdout,
        stderr,
    } = command.kill_on_drop(true).output().await.unwrap();
    assert!(
        status.success(),
        "{args}: {}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
}

fn usage(pid: u32) -> String {
    let (now, peak) = (megabytes(pid, "VmRSS:"), megabytes(pid, "VmHWM:"));
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // User and system time, in hundredths of a second.
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2);
    let seconds = ticks
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0;
    format!("{now:.1} MB resident, {peak:.1} MB at the peak, {seconds:.1} s of CPU")
}

fn megabytes(pid: u32, label: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != label);
    words.nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}
