//! Small operators, each with one well-known bug. The explorer must find each with its default settings,
//! and pass the corrected twin. Nothing tells it where to look.

use std::collections::{BTreeSet, HashMap};
use std::future::pending;
use std::sync::Arc;

use kinformer::client::{DeleteOptions, ErrorKind, Patch};
use kinformer::predicate::generation_changed;
use kinformer::watch::{Cacheable, Key};
use kinformer::{Client, Object};
use kinformer_controller::{
    BoxError, Context, Controller, LeaderElection, Manager, Next, terminal,
};
use kinformer_testkit::{Error, Explorer, FailureKind, Server};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

type App = Object<Value>;
type Outcome<T = Next> = Result<T, BoxError>;

#[derive(Deserialize)]
struct Map {
    data: Option<HashMap<String, String>>,
}
#[derive(Deserialize)]
struct Pod {}
#[derive(Deserialize)]
struct Volume {}

/// Each line names an operator, how it fails, and the faults of which one shows it.
macro_rules! gallery {
    ($($operator:ident: $kind:ident, $fault:literal;)*) => {$(
        #[tokio::test]
        async fn $operator() {
            let failure = operators::$operator(false).run().await.unwrap_err();
            assert_eq!(failure.kind(), FailureKind::$kind, "{failure}");
            let faults = failure.schedule().unwrap_or("none");
            assert!($fault.split('|').any(|fault| faults.contains(fault)), "{failure}");
            if let Some(line) = failure.schedule() {
                let again = operators::$operator(false).replay(line).run().await.unwrap_err();
                assert_eq!(again.kind(), failure.kind(), "{again}");
            }
            println!("{failure}");
            operators::$operator(true).run().await.unwrap();
        }
    )*};
}

gallery! {
    the_first_write_is_taken_for_both: Differs, "crash-after #1 create configmaps";
    a_phase_is_recorded_after_its_act: Repeats, "crash-after #1 create pods";
    cleanup_depends_on_seeing_the_deletion: Differs, "2 crash-before";
    cleanup_depends_on_seeing_each_scale_down: Differs, "3 early";
    a_stale_cache_condemns_a_new_objects_volume: Differs, "late apps|unseen";
    state_is_kept_in_memory: Differs, "2 crash";
    a_generated_child_is_made_twice: Differs, "late pods|unseen";
    a_create_without_an_answer_is_sent_again: Differs, "lost-answer";
    the_finalizer_comes_after_the_resource: Differs, "2 early";
    a_conflict_is_taken_for_success: Differs, "conflict";
    already_exists_is_taken_for_a_final_failure: Differs, "crash-after #1 create pods";
    a_predicate_hides_the_change: Differs, "2 restart";
    the_status_always_differs: Unsettled, "none";
    a_watch_is_forgotten: Differs, "2 restart";
}

/// Each takes whether it is the corrected twin.
mod operators {
    use super::*;

    pub(super) fn the_first_write_is_taken_for_both(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            let is_new = context.get::<Map>(app.key()).await?.is_none();
            if is_new {
                create::<Map>(&context, &app, json!({"name": "web"})).await?;
            }
            if is_new || is_fixed && context.get::<Pod>(app.key()).await?.is_none() {
                create::<Pod>(&context, &app, json!({"name": "web"})).await?;
            }
            Ok(Next::Done)
        };
        explore(move || Controller::new("c", reconcile)).step(create_app)
    }

    /// Replaces the pod for each new size, and then notes that it has.
    pub(super) fn a_phase_is_recorded_after_its_act(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            let (pod, size) = (context.get::<Pod>(app.key()).await?, size(&app));
            let label = pod
                .as_ref()
                .and_then(|pod| pod.header().labels().get("size"));
            let is_replaced = match is_fixed {
                true => label == Some(&size.to_string()),
                false => app["status"]["size"] == size,
            };
            if !is_replaced {
                delete::<Pod>(&context, "web").await?;
                let metadata = json!({"name": "web", "labels": {"size": size.to_string()}});
                create::<Pod>(&context, &app, metadata).await?;
            }
            set_status(&context, &app, json!({"size": size})).await
        };
        explore(move || Controller::new("c", reconcile))
            .step(create_app)
            .step(resize(2))
    }

    pub(super) fn cleanup_depends_on_seeing_the_deletion(is_fixed: bool) -> Explorer {
        let reconcile = async |app: App, context: Context| {
            if context.get::<Volume>(app.key()).await?.is_none() {
                let volume = json!({"metadata": {"name": "web"}});
                context.api::<Volume>().await?.create(&volume).await?;
            }
            Ok(Next::Done)
        };
        let cleanup = async |_, context: Context| delete::<Volume>(&context, "web").await;
        let controller = move || match is_fixed {
            true => Controller::new("c", reconcile).finalizer("example.com/volume", cleanup),
            false => Controller::new("c", reconcile).on_deleted(cleanup),
        };
        explore(controller).step(create_app).step(delete_app)
    }

    /// Takes it for granted that the size only ever falls by one.
    pub(super) fn cleanup_depends_on_seeing_each_scale_down(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            for n in 0..3 {
                let name = format!("web-{n}");
                match context.get::<Volume>(("default", &*name)).await? {
                    None if n < size(&app) => {
                        create::<Volume>(&context, &app, json!({"name": name})).await?
                    }
                    Some(_) if n == size(&app) || is_fixed && n > size(&app) => {
                        delete::<Volume>(&context, &name).await?;
                    }
                    _ => {}
                }
            }
            Ok(Next::Done)
        };
        explore(move || Controller::new("c", reconcile))
            .step(create_app)
            .step(resize(2))
            .step(resize(1))
    }

    /// Deletes each volume whose App is gone. The user makes an App and then its volume.
    pub(super) fn a_stale_cache_condemns_a_new_objects_volume(is_fixed: bool) -> Explorer {
        let reconcile = move |volume: Object<Volume>, context: Context| async move {
            let name = volume.key().name();
            let mut is_gone = context.get::<Value>(volume.key()).await?.is_none();
            if is_gone && is_fixed {
                is_gone = match context.api::<Value>().await?.get(name).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => true,
                    outcome => outcome.map(|_| false)?,
                };
            }
            if is_gone {
                let this_one = DeleteOptions::default().if_uid(volume.header().uid());
                context
                    .api::<Volume>()
                    .await?
                    .delete(name, &this_one)
                    .await?;
            }
            Ok(Next::Done)
        };
        let create_both = |server: &Server| {
            create_app(server)?;
            server.create(
                "persistentvolumeclaims",
                json!({"metadata": {"name": "web"}}),
            )
        };
        let controller = move || {
            Controller::new("c", reconcile).watches::<Value>(|app, _| vec![app.key().clone()])
        };
        explore(controller)
            .step(create_both)
            .step(delete_app)
            .step(create_both)
    }

    /// The map's name has the size in it, so the old one must go.
    pub(super) fn state_is_kept_in_memory(is_fixed: bool) -> Explorer {
        let controller = move || {
            let last = Arc::new(Mutex::new(None::<String>));
            Controller::new("c", move |app: App, context: Context| {
                let (last, name) = (Arc::clone(&last), format!("web-{}", size(&app)));
                async move {
                    context
                        .apply::<Map>(&app, &json!({"metadata": {"name": name}}))
                        .await?;
                    let mut old = Vec::from_iter(last.lock().clone());
                    if is_fixed {
                        let maps = context.owned::<Map>(&app).await?;
                        old = maps.iter().map(|map| map.key().name().into()).collect();
                    }
                    for old in old.iter().filter(|old| **old != name) {
                        delete::<Map>(&context, old).await?;
                    }
                    *last.lock() = Some(name);
                    Ok(Next::Done)
                }
            })
        };
        explore(controller).step(create_app).step(resize(2))
    }

    /// It has an election, so that its twin also shows that a new leader sees the last one's pod.
    pub(super) fn a_generated_child_is_made_twice(is_fixed: bool) -> Explorer {
        let reconcile = async |app: App, context: Context| {
            if context.owned::<Pod>(&app).await?.is_empty() {
                create::<Pod>(&context, &app, json!({"generateName": "web-"})).await?;
            }
            Ok(Next::Done)
        };
        let operator = move |client| {
            let controller = Controller::new("c", reconcile).owns::<Pod>();
            let controller = if is_fixed {
                controller
            } else {
                controller.read_your_writes(false)
            };
            let manager = manager(&client).leader_election(LeaderElection::new("apps"));
            manager.controller(controller).run_until(pending())
        };
        Explorer::new(operator).given(define_apps).step(create_app)
    }

    pub(super) fn a_create_without_an_answer_is_sent_again(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            let create = || create::<Pod>(&context, &app, json!({"generateName": "web-"}));
            if context.owned::<Pod>(&app).await?.is_empty() {
                match create().await {
                    Err(_) if !is_fixed => create().await?,
                    outcome => outcome?,
                }
            }
            Ok(Next::Done)
        };
        explore(move || Controller::new("c", reconcile).owns::<Pod>()).step(create_app)
    }

    /// Keeps a bucket in a cloud, under a finalizer that it handles by itself.
    pub(super) fn the_finalizer_comes_after_the_resource(is_fixed: bool) -> Explorer {
        let cloud = Arc::new(Mutex::new(BTreeSet::<String>::new()));
        let (buckets, reset) = (Arc::clone(&cloud), Arc::clone(&cloud));
        let reconcile = move |app: App, context: Context| {
            let cloud = Arc::clone(&cloud);
            async move {
                let (is_deleting, has_ours) = (
                    app.header().is_deleting(),
                    app.header().finalizers().count() > 0,
                );
                if is_deleting {
                    cloud.lock().remove("web");
                } else if has_ours || !is_fixed {
                    cloud.lock().insert("web".into());
                }
                if is_deleting == has_ours {
                    let finalizers = (!is_deleting).then_some(["example.com/bucket"]);
                    let patch = Patch::merge(&json!({"metadata": {"finalizers": finalizers}}));
                    context.api::<Value>().await?.patch("web", &patch).await?;
                }
                Ok(Next::Done)
            }
        };
        explore(move || Controller::new("c", reconcile.clone()))
            .given(move |_| Ok(std::mem::take(&mut *reset.lock())))
            .outside(move || json!({"buckets": *buckets.lock()}))
            .step(create_app)
            .step(delete_app)
    }

    /// Copies the size into a map that others write too.
    pub(super) fn a_conflict_is_taken_for_success(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            let map = context.get::<Map>("default/sizes").await?.ok_or("no map")?;
            let patch = Patch::merge(&json!({
                "metadata": {"resourceVersion": map.header().resource_version().as_str()},
                "data": {"web": size(&app).to_string()},
            }));
            match context.api::<Map>().await?.patch("sizes", &patch).await {
                Err(error) if is_fixed || error.kind() != ErrorKind::Conflict => Err(error.into()),
                _ => Ok(Next::Done),
            }
        };
        explore(move || Controller::new("c", reconcile))
            .given(create_sizes)
            .step(create_app)
    }

    pub(super) fn already_exists_is_taken_for_a_final_failure(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            if app["status"]["size"].is_null() {
                let pod = json!({"metadata": {"name": "web"}});
                match context.api::<Pod>().await?.create(&pod).await {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                        return Err(error.into());
                    }
                    Err(error) if !is_fixed => return Err(terminal(error)),
                    _ => {}
                }
            }
            set_status(&context, &app, json!({"size": 1})).await
        };
        explore(move || Controller::new("c", reconcile)).step(create_app)
    }

    /// Passes a label on, and labels do not move the generation.
    pub(super) fn a_predicate_hides_the_change(is_fixed: bool) -> Explorer {
        let reconcile = async |app: App, context: Context| {
            let data = json!({"data": {"team": app["metadata"]["labels"]["team"]}});
            context.apply::<Map>(&app, &data).await?;
            Ok(Next::Done)
        };
        let controller = move || {
            Controller::new("c", reconcile)
                .predicate::<Value>(move |event| is_fixed || generation_changed(event))
        };
        let label = json!({"metadata": {"labels": {"team": "red"}}});
        explore(controller)
            .step(create_app)
            .step(move |server| server.patch("apps", "web", label.clone()))
    }

    pub(super) fn the_status_always_differs(is_fixed: bool) -> Explorer {
        let reconcile = move |app: App, context: Context| async move {
            let seen = match is_fixed {
                true => json!(app.header().generation()),
                false => json!(app.header().resource_version().as_str()),
            };
            set_status(&context, &app, json!({"seen": seen})).await
        };
        explore(move || Controller::new("c", reconcile)).step(create_app)
    }

    /// Reports what a shared map says.
    pub(super) fn a_watch_is_forgotten(is_fixed: bool) -> Explorer {
        let reconcile = async |app: App, context: Context| {
            let map = context.get::<Map>("default/sizes").await?.ok_or("no map")?;
            let limit = map.data.as_ref().and_then(|data| data.get("limit"));
            set_status(
                &context,
                &app,
                json!({"limit": limit.map_or("none", |limit| limit)}),
            )
            .await
        };
        let controller = move || match is_fixed {
            true => Controller::new("c", reconcile)
                .references::<Map>(|_| vec![Key::new("default", "sizes")]),
            false => Controller::new("c", reconcile),
        };
        let limit =
            |server: &Server| server.patch("configmaps", "sizes", json!({"data": {"limit": "5"}}));
        explore(controller)
            .given(create_sizes)
            .step(create_app)
            .step(limit)
    }
}

fn manager(client: &Client) -> Manager {
    Manager::new(client, "apps")
        .register::<Value>("example.com/v1", "App")
        .register::<Map>("v1", "ConfigMap")
        .register::<Pod>("v1", "Pod")
        .register::<Volume>("v1", "PersistentVolumeClaim")
}

fn explore<T: Cacheable>(
    controller: impl Fn() -> Controller<T> + Send + Sync + 'static,
) -> Explorer {
    Explorer::new(move |client| {
        manager(&client)
            .controller(controller())
            .run_until(pending())
    })
    .given(define_apps)
}

fn define_apps(server: &Server) -> Result<Value, Error> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "apps.example.com"}, "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "App", "plural": "apps"},
        "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
    }});
    server.create("customresourcedefinitions", definition)
}

fn create_sizes(server: &Server) -> Result<Value, Error> {
    server.create("configmaps", json!({"metadata": {"name": "sizes"}}))
}

fn create_app(server: &Server) -> Result<Value, Error> {
    server.create(
        "apps",
        json!({"metadata": {"name": "web"}, "spec": {"size": 3}}),
    )
}

fn resize(size: u64) -> impl Fn(&Server) -> Result<Value, Error> {
    move |server| server.patch("apps", "web", json!({"spec": {"size": size}}))
}

fn delete_app(server: &Server) -> Result<Value, Error> {
    server.delete("apps", "web")
}

fn size(app: &App) -> u64 {
    app["spec"]["size"].as_u64().unwrap()
}

async fn create<T: Cacheable>(context: &Context, owner: &App, mut metadata: Value) -> Outcome<()> {
    metadata["ownerReferences"] = json!([context.controller_reference(owner)?]);
    context
        .api::<T>()
        .await?
        .create(&json!({"metadata": metadata}))
        .await?;
    Ok(())
}

async fn delete<T: Cacheable>(context: &Context, name: &str) -> Outcome<()> {
    match context
        .api::<T>()
        .await?
        .delete(name, &DeleteOptions::default())
        .await
    {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

async fn set_status(context: &Context, app: &App, status: Value) -> Outcome {
    if app["status"] != status {
        let patch = Patch::merge(&json!({"status": status}));
        context
            .api::<Value>()
            .await?
            .patch_status("web", &patch)
            .await?;
    }
    Ok(Next::Done)
}
