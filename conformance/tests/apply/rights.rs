//! The rights that the manual lists for `apply` are enough on the strictest server, and are needed.

use kinformer::client::Config;
use kinformer_conformance::{Cluster, Flavor};
use kinformer_testkit::until;

use super::*;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn the_manuals_rights_suffice_where_owner_references_need_permission() {
    let strict = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"];
    let cluster = Cluster::start_with(Flavor::OldEtcd, &strict).await;
    let admin = kinformer_conformance::client(&cluster.kubeconfig());
    let grant = async |name: &str, group: &str, resource: &str, verbs: &[&str]| {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let role = json!({"metadata": {"name": name}, "rules": [rule]});
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": "nobody"}],
        });
        let api = cluster.api();
        api.create(&format!("{rbac}/clusterroles"), &role).await;
        api.create(&format!("{rbac}/clusterrolebindings"), &binding)
            .await;
    };
    let leases = "coordination.k8s.io";
    grant("owners", leases, "leases", &["list", "watch"]).await;
    grant(
        "children",
        "",
        "configmaps",
        &["list", "watch", "create", "patch"],
    )
    .await;
    let config = Config::new(cluster.url()).ca_pem(cluster.ca_pem());
    let context = context(&Client::new(config.token(cluster.unprivileged_token())).unwrap()).await;
    let fails_with = async |owner: &Object<Owner>, cause: Option<&str>| {
        let outcome = context.apply::<Map>(owner, &json!({})).await;
        match (outcome, cause) {
            (Err(error), Some(cause)) => error.to_string().contains(cause),
            (outcome, cause) => outcome.is_ok() && cause.is_none(),
        }
    };

    // The server takes a moment to learn of a grant.
    let owner = create_owner(&admin, "a").await;
    until("it is forbidden", async || {
        fails_with(&owner, Some("finalizers")).await
    })
    .await;
    grant("finalizers", leases, "leases/finalizers", &["update"]).await;
    until("it creates", async || fails_with(&owner, None).await).await;

    owners(&admin)
        .delete("a", &Default::default())
        .await
        .unwrap();
    let owner = create_owner(&admin, "a").await;
    assert!(fails_with(&owner, Some("can't delete")).await);
    grant("adoption", "", "configmaps", &["delete"]).await;
    until("it adopts", async || fails_with(&owner, None).await).await;
}
