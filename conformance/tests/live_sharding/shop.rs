//! The objects that the operator works on, and a user who keeps changing them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kinformer_conformance::Api;
use kinformer_testkit::until;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub(crate) const OWNERS: &str = "/api/v1/namespaces/shop/configmaps";

/// How many children each owner wants.
type Wanted = Arc<Mutex<Vec<usize>>>;

/// Has children wanted all the time, so each hand-over has writes that a cache could miss.
pub(crate) struct Churn {
    wanted: Wanted,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Churn {
    pub(crate) fn start(api: &Api, owners: usize) -> Self {
        let (wanted, (stop, stopped)) = (Arc::new(Mutex::new(vec![1; owners])), oneshot::channel());
        let task = tokio::spawn(want_more(api.clone(), Arc::clone(&wanted), stopped));
        Self { wanted, stop, task }
    }

    /// Stops, and returns how many children each owner wants.
    pub(crate) async fn stop(self) -> Vec<usize> {
        drop(self.stop);
        self.task.await.unwrap();
        self.wanted.lock().clone()
    }

    /// Stops, and checks that each owner gets just its children. Returns how many there are.
    pub(crate) async fn settle(self, api: &Api) -> usize {
        let wanted = self.stop().await;
        let limit = Duration::from_secs(240) * wanted.len().div_ceil(3000) as u32;
        let all_made = timeout(limit, until_every_child_exists(api, &wanted));
        all_made.await.expect("gave up waiting for every child");
        assert_eq!(
            children(api, wanted.len()).await,
            wanted,
            "a child was made twice"
        );
        println!("{} children, none twice", wanted.iter().sum::<usize>());
        wanted.iter().sum()
    }
}

/// Creates the RBAC, the pulses, and owners with `padding` random characters each.
pub(crate) async fn set_up(api: &Api, owners: usize, padding: usize) {
    let named = |name: &str| json!({"metadata": {"name": name}});
    api.create("/api/v1/namespaces", &named("shop")).await;
    (api.create(
        "/api/v1/namespaces/default/serviceaccounts",
        &named("sharded"),
    ))
    .await;
    let leases = manifest(include_str!("../../../docs/sharding.md"), "Role")["rules"].take();
    let priority = include_str!("../../../docs/controllers.md").replace("greeter", "sharded");
    let schemas = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas";
    api.create(schemas, &manifest(&priority, "FlowSchema"))
        .await;
    let objects = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch", "create"]},
    ]);
    for (namespace, rules) in [("default", leases), ("shop", objects)] {
        let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}");
        let (mut role, mut binding) = (named("sharded"), named("sharded"));
        role["rules"] = rules;
        binding["roleRef"] = json!({"kind": "Role", "name": "sharded"});
        binding["subjects"] =
            json!([{"kind": "ServiceAccount", "name": "sharded", "namespace": "default"}]);
        api.create(&format!("{rbac}/roles"), &role).await;
        api.create(&format!("{rbac}/rolebindings"), &binding).await;
    }
    let pulses = (0..32).map(|n| (format!("pulse-{n}"), "0"));
    let all = pulses.chain((0..owners).map(|n| (format!("owner-{n}"), "1")));
    let create = async |(name, children): (String, &str)| {
        let padding = String::from_iter((0..padding).map(|_| fastrand::alphanumeric()));
        let data = json!({"children": children, "padding": padding});
        let owner = json!({"metadata": {"name": name}, "data": data});
        api.create(OWNERS, &owner).await;
    };
    stream::iter(all).for_each_concurrent(16, create).await;
}

fn manifest(page: &str, kind: &str) -> Value {
    let mut blocks = page
        .split("```")
        .filter_map(|part| part.strip_prefix("yaml"));
    let yaml = blocks.find(|yaml| yaml.contains(&format!("kind: {kind}\n")));
    serde_saphyr::from_str(yaml.unwrap()).unwrap()
}

/// Has some owner want one more child, 20 times a second.
async fn want_more(api: Api, wanted: Wanted, mut stop: oneshot::Receiver<()>) {
    let mut rng = fastrand::Rng::with_seed(1);
    while timeout(Duration::from_millis(50), &mut stop).await.is_err() {
        let (owner, children) = {
            let mut wanted = wanted.lock();
            let owner = rng.usize(..wanted.len());
            wanted[owner] += 1;
            (owner, wanted[owner].to_string())
        };
        let patch = json!({"data": {"children": children}});
        api.patch(&format!("{OWNERS}/owner-{owner}"), &patch).await;
    }
}

async fn children(api: &Api, owners: usize) -> Vec<usize> {
    let (list, mut counts) = (
        api.get("/api/v1/namespaces/shop/secrets").await,
        vec![0; owners],
    );
    for child in list["items"].as_array().unwrap() {
        let owner = child["metadata"]["ownerReferences"][0]["name"]
            .as_str()
            .unwrap();
        counts[owner["owner-".len()..].parse::<usize>().unwrap()] += 1;
    }
    counts
}

/// Fails early if no more children appear.
async fn until_every_child_exists(api: &Api, wanted: &[usize]) {
    let count_missing = async || -> usize {
        let children = children(api, wanted.len()).await;
        (wanted.iter().zip(children))
            .map(|(wants, has)| wants.saturating_sub(has))
            .sum()
    };
    let mut missing = count_missing().await;
    while missing > 0 {
        let before = missing;
        until(
            &format!("one of {before} missing children appears"),
            async || {
                // Listing every child without a pause would take the server's time from the replicas.
                sleep(Duration::from_millis(wanted.len() as u64 / 4)).await;
                missing = count_missing().await;
                missing < before
            },
        )
        .await;
    }
}
