//! An optional kind is followed when its CRD changes, and is not called absent on old news.

use super::*;

const DEFINITIONS: &str = "customresourcedefinitions";

#[derive(Debug, Deserialize)]
struct Thing {}

fn install(server: &Server, plural: &str, scope: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": scope,
            "names": {"kind": "Thing", "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    server.create(DEFINITIONS, definition).unwrap();
}

fn with_things(server: &Server) -> Manager {
    manager(server).register::<Thing>("example.com/v1", "Thing")
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_comes_back_at_once_with_another_scope_or_plural_is_followed() {
    let narrowings: [fn(Manager) -> Manager; 2] = [|all| all, |all| all.namespaces(["default"])];
    for narrow in narrowings {
        let (server, log) = (Server::new(), Log::default());
        create(&server, "replicasets", "default/set");
        let calls = log.clone();
        let own = Controller::new("own", move |thing: Object<Thing>, context: Context| {
            let calls = calls.clone();
            async move {
                context.get::<Thing>(thing.key()).await?;
                context
                    .api::<Thing>()
                    .await?
                    .get(thing.key().name())
                    .await?;
                calls.push(format!("reconciled {}", thing.key()));
                Ok(Next::Done)
            }
        });
        let calls = log.clone();
        let watching = Log::default()
            .controller()
            .watches::<Thing>(move |thing, _| {
                calls.push(format!("watched {}", thing.key()));
                Vec::new()
            });
        let manager = narrow(with_things(&server)).controller(own.optional());
        start(manager.controller(watching.optional_watch::<Thing>())).await;

        for (plural, scope, key) in [
            ("things", "Cluster", "one"),
            ("things", "Namespaced", "default/two"),
            ("stuff", "Namespaced", "default/three"),
            ("stuff", "Cluster", "four"),
        ] {
            install(&server, plural, scope);
            sleep(11 * SECOND).await;
            log.take().await;
            let name = key.trim_start_matches("default/");
            server
                .create(plural, json!({"metadata": {"name": name}}))
                .unwrap();
            let expected = [format!("reconciled {key}"), format!("watched {key}")];
            assert_eq!(log.take().await, expected);
            let definition = format!("{plural}.example.com");
            server.delete(DEFINITIONS, &definition).unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_asks_the_server_before_it_calls_a_kind_absent_but_not_every_time() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let (send, mut contexts) = tokio::sync::mpsc::unbounded_channel();
    let controller = Controller::new("c", move |_: Object<Set>, context: Context| {
        drop(send.send(context));
        async { Ok(Next::Done) }
    });
    let controller = controller.owns::<Thing>().optional_watch::<Thing>();
    start(with_things(&server).controller(controller)).await;
    let context = contexts.recv().await.unwrap();
    let read = async || context.get::<Thing>("a/one").await.map_err(|e| e.kind());
    sleep(2 * SECOND).await;

    server.clear_requests();
    let began = tokio::time::Instant::now();
    for _ in 0..1000 {
        assert_eq!(read().await.unwrap_err(), ErrorKind::Discovery);
    }
    assert_eq!(
        (server.requests().len(), began.elapsed()),
        (5, Duration::ZERO)
    );

    sleep(SECOND).await;
    install(&server, "things", "Namespaced");
    create(&server, "things", "a/one");
    assert!(read().await.unwrap().is_some());
}
