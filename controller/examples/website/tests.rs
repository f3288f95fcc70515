//! The first test is the explorer's. Each other runs on testkit, and with `--ignored` on a real server from `KUBEBUILDER_ASSETS`.

use kinformer::client::{Api, DeleteOptions, ErrorKind};
use kinformer::watch::Resource;
use kinformer_controller::Harness;
use kinformer_testkit::Explorer;

use super::*;

type Outcome = Result<(), BoxError>;

#[tokio::test]
async fn no_crash_late_watch_or_lost_answer_changes_the_outcome() -> Outcome {
    let hello = json!({"metadata": {"name": "hello"}, "spec": {"html": "Hi", "secret": "hello"}});
    let running = json!({"status": {"replicas": 1, "readyReplicas": 1}});
    let report = Explorer::new(|client| manager(&client).run_until(std::future::pending()))
        .given(|server| server.create("customresourcedefinitions", json!(Website::crd())))
        .given(|server| server.create("configmaps", named("websites")))
        .given(|server| server.create("secrets", named("hello")))
        .step(move |server| server.create("websites", hello.clone()))
        .step(move |server| server.patch("deployments", "hello", running.clone()))
        .step(|server| server.delete("websites", "hello"))
        .run()
        .await?;
    println!("{report:?}");
    Ok(())
}

macro_rules! on_both_servers {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test]
            async fn on_testkit() -> super::Outcome {
                let server = kinformer_testkit::Server::new();
                super::$test(super::Scene::on(server.client()).await?).await
            }

            #[cfg(unix)]
            #[tokio::test]
            #[ignore = "needs KUBEBUILDER_ASSETS"]
            async fn on_a_real_server() -> super::Outcome {
                let server = kinformer_testkit::RealServer::start().await?;
                super::$test(super::Scene::on(server.client()).await?).await
            }
        }
    )*};
}

on_both_servers! {
    a_site_waits_for_its_secret_and_is_ready_with_its_pods,
    drift_is_repaired_and_then_nothing_is_written,
    a_deleted_site_leaves_the_directory,
}

async fn a_site_waits_for_its_secret_and_is_ready_with_its_pods(mut scene: Scene) -> Outcome {
    scene
        .api("v1", "secrets")
        .delete("hello", &DeleteOptions::default())
        .await?;
    assert_eq!(
        scene.harness.reconcile("website", "default/hello").await?,
        Next::Done
    );
    assert_eq!(scene.ready().await?["reason"], "NoSecret");

    scene.api("v1", "secrets").create(&named("hello")).await?;
    scene.harness.settle().await?;
    assert_eq!(scene.ready().await?["message"], "0 of 2 pods are ready");

    let running = Patch::merge(&json!({"status": {"replicas": 2, "readyReplicas": 2}}));
    scene
        .api("apps/v1", "deployments")
        .patch_status("hello", &running)
        .await?;
    scene.harness.settle().await?;
    assert_eq!(scene.ready().await?["status"], "True");
    Ok(())
}

async fn drift_is_repaired_and_then_nothing_is_written(mut scene: Scene) -> Outcome {
    scene.harness.settle().await?;
    scene.harness.take_writes();
    let deployments = scene.api("apps/v1", "deployments");
    let drift = json!({"spec": {"replicas": 7, "minReadySeconds": 5}});
    deployments.patch("hello", &Patch::merge(&drift)).await?;

    scene.harness.settle().await?;
    assert_eq!(
        scene.harness.take_writes(),
        ["apply deployments default/hello"]
    );
    let spec = &deployments.get("hello").await?["spec"];
    assert_eq!([&spec["replicas"], &spec["minReadySeconds"]], [2, 5]);

    scene.harness.reconcile("website", "default/hello").await?;
    assert!(scene.harness.take_writes().is_empty());
    Ok(())
}

async fn a_deleted_site_leaves_the_directory(mut scene: Scene) -> Outcome {
    let (maps, sites) = (
        scene.api("v1", "configmaps"),
        scene.api("example.com/v1", "websites"),
    );
    scene.harness.settle().await?;
    assert_eq!(
        maps.get("websites").await?["data"]["hello.default"],
        "http://hello.default"
    );

    sites.delete("hello", &DeleteOptions::default()).await?;
    scene.harness.settle().await?;
    assert_eq!(maps.get("websites").await?["data"], Value::Null);
    assert_eq!(
        sites.get("hello").await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
    Ok(())
}

/// The operator, and one Website with its Secret that it has yet to reconcile.
struct Scene {
    client: Client,
    harness: Harness,
}

impl Scene {
    async fn on(client: Client) -> Result<Self, BoxError> {
        let definitions = Resource::new("apiextensions.k8s.io/v1", "customresourcedefinitions");
        client
            .api::<Value>(definitions)
            .create(&Website::crd())
            .await?;
        let harness = manager(&client).harness().await?;
        let scene = Self { client, harness };
        scene
            .api("v1", "configmaps")
            .create(&named("websites"))
            .await?;
        scene.api("v1", "secrets").create(&named("hello")).await?;
        let (html, secret) = ("<h1>Hello</h1>".into(), "hello".into());
        let site = Website::new(
            "hello",
            Spec {
                html,
                replicas: Some(2),
                secret,
            },
        );
        scene
            .api("example.com/v1", "websites")
            .create(&site)
            .await?;
        Ok(scene)
    }

    fn api(&self, api_version: &str, plural: &str) -> Api<Value> {
        self.client
            .api(Resource::new(api_version, plural))
            .namespace("default")
    }

    async fn ready(&self) -> Result<Value, BoxError> {
        let site = self.api("example.com/v1", "websites").get("hello").await?;
        Ok(site["status"]["conditions"][0].clone())
    }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}
