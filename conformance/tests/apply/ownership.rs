//! Every combination of what has the child's name, who controls it and who has written it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use kinformer::client::{Body, DeleteOptions, ListOptions, ResponseFuture, Transport};
use kinformer_testkit::until;

use super::*;

on_both_servers! {
    only_what_is_ours_is_taken,
    a_cache_that_lags_never_costs_an_object,
}

/// The existing object's owner reference, compared with the owner that applies.
#[derive(Clone, Copy, Debug)]
enum Reference {
    None,
    /// It names this owner, and not as its controller.
    Plain,
    /// A controller that differs from this owner in these fields. `version` is that of its API.
    Controller(&'static [&'static str]),
}

/// Who has written the existing object.
#[derive(Clone, Copy, Debug)]
enum Writer {
    Creates(&'static str),
    Applies(&'static str),
}

/// With whether each counts as "this manager has applied it".
const WRITERS: [(Writer, bool); 8] = [
    (Writer::Creates("person"), false),
    (Writer::Creates("operator"), false),
    (Writer::Applies("person"), false),
    (Writer::Applies("operator-two"), false),
    (Writer::Applies("operator-two:task"), false),
    (Writer::Applies("operator"), true),
    (Writer::Applies("operator:task"), true),
    (Writer::Applies("operator:other"), true),
];

/// When an object is taken.
#[derive(Clone, Copy)]
enum Taken {
    Always,
    /// By `adopt`, and by `apply` if this manager has applied it.
    IfOursOrAsked,
    Never,
}

const TABLE: [(Reference, Taken); 20] = [
    (Reference::None, Taken::IfOursOrAsked),
    (Reference::Plain, Taken::IfOursOrAsked),
    (Reference::Controller(&[]), Taken::Always),
    (Reference::Controller(&["version"]), Taken::Always),
    (Reference::Controller(&["uid"]), Taken::Always),
    (Reference::Controller(&["version", "uid"]), Taken::Always),
    (Reference::Controller(&["name"]), Taken::Never),
    (Reference::Controller(&["name", "uid"]), Taken::Never),
    (Reference::Controller(&["kind"]), Taken::Never),
    (Reference::Controller(&["kind", "uid"]), Taken::Never),
    (Reference::Controller(&["kind", "name"]), Taken::Never),
    (
        Reference::Controller(&["kind", "name", "uid"]),
        Taken::Never,
    ),
    (Reference::Controller(&["group"]), Taken::Never),
    (Reference::Controller(&["group", "uid"]), Taken::Never),
    (Reference::Controller(&["group", "name"]), Taken::Never),
    (
        Reference::Controller(&["group", "name", "uid"]),
        Taken::Never,
    ),
    (Reference::Controller(&["group", "kind"]), Taken::Never),
    (
        Reference::Controller(&["group", "kind", "uid"]),
        Taken::Never,
    ),
    (
        Reference::Controller(&["group", "kind", "name"]),
        Taken::Never,
    ),
    (
        Reference::Controller(&["group", "kind", "name", "uid"]),
        Taken::Never,
    ),
];

impl Reference {
    fn to(self, owner: &Object<Owner>) -> Vec<Value> {
        let differences = match self {
            Self::None => return Vec::new(),
            Self::Plain => &[],
            Self::Controller(differences) => differences,
        };
        let pick = |field, ours, other| {
            if differences.contains(&field) {
                other
            } else {
                ours
            }
        };
        let group = pick("group", "coordination.k8s.io", "example.com");
        vec![json!({
            "apiVersion": format!("{group}/{}", pick("version", "v1", "v1beta1")),
            "kind": pick("kind", "Lease", "Other"),
            "name": pick("name", owner.key().name(), "other"),
            "uid": pick("uid", owner.header().uid(), "0b5c0b1e-0000-4000-8000-000000000000"),
            "controller": matches!(self, Self::Controller(_)),
        })]
    }
}

async fn plant(
    client: &Client,
    name: &str,
    references: Vec<Value>,
    writer: Writer,
) -> Object<Value> {
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "ownerReferences": references},
        "data": {"key": "theirs"},
    });
    match writer {
        Writer::Creates(who) => maps(client).field_manager(who).create(&map).await,
        Writer::Applies(who) => maps(client).patch(name, &Patch::apply(who, &map)).await,
    }
    .unwrap()
}

fn body(name: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"key": "ours"}})
}

async fn assert_taken(client: &Client, name: &str, owner: &Object<Owner>, case: &str) {
    let map = maps(client).get(name).await.unwrap();
    let owners = map.header().owners().map(|o| (o.uid(), o.is_controller()));
    assert_eq!(
        Vec::from_iter(owners),
        [(owner.header().uid(), true)],
        "{case}"
    );
    assert_eq!(map["data"]["key"], "ours", "{case}");
}

async fn assert_untouched(client: &Client, before: &Object<Value>, case: &str) {
    let after = maps(client).get(before.key().name()).await.unwrap();
    assert_eq!(*after, **before, "{case}");
}

async fn only_what_is_ours_is_taken(client: &Client) {
    let owner = create_owner(client, "owner").await;
    let caches: [fn(Query) -> Query; 3] = [
        |all| all,
        Query::packed,
        |all| all.labels("hidden".parse().unwrap()),
    ];
    let mut names = (0..).map(|n| format!("map-{n}"));
    for (cache, is_asked) in [(0, false), (1, false), (2, false), (0, true)] {
        let mut cases = Vec::new();
        for (reference, taken) in TABLE {
            for (writer, is_ours) in WRITERS {
                let map = plant(client, &names.next().unwrap(), reference.to(&owner), writer).await;
                let is_taken = match taken {
                    Taken::Always => true,
                    Taken::IfOursOrAsked => is_ours || is_asked,
                    Taken::Never => false,
                };
                let case = format!("{reference:?} {writer:?}, cache {cache}, asked: {is_asked}");
                cases.push((map, is_taken, case));
            }
        }
        // The cache starts now, and so shows them all.
        let context = context_of(manager(client, caches[cache]), "task").await;
        let write = async |name: &str| match is_asked {
            true => context.adopt::<Map>(&owner, &body(name)).await,
            false => context.apply::<Map>(&owner, &body(name)).await,
        };
        let absent = names.next().unwrap();
        write(&absent).await.unwrap();
        assert_taken(client, &absent, &owner, "absent").await;
        for (map, is_taken, case) in cases {
            let outcome = write(map.key().name()).await.map(drop);
            if is_taken {
                outcome.expect(&case);
                assert_taken(client, map.key().name(), &owner, &case).await;
            } else {
                assert_eq!(
                    outcome.expect_err(&case).kind(),
                    ErrorKind::NotOurs,
                    "{case}"
                );
                assert_untouched(client, &map, &case).await;
            }
        }
    }
    let events = api(client, "events.k8s.io/v1", "events");
    let is_warned = async || {
        let events = events.list(&ListOptions::default()).await.unwrap();
        events.objects().iter().any(|event| {
            (&event["type"], &event["regarding"]["name"]) == (&json!("Warning"), &json!("owner"))
                && event["note"]
                    .as_str()
                    .unwrap()
                    .contains("default/map-1 already exists")
        })
    };
    until("the owner has a Warning Event", is_warned).await;
}

/// Passes requests on, but no more of any watch once the flag is set.
struct Freezing(Client, Arc<AtomicBool>);

impl Transport for Freezing {
    fn send(&self, request: http::Request<Bytes>) -> ResponseFuture<'_> {
        let is_watch = request
            .uri()
            .query()
            .is_some_and(|query| query.contains("watch="));
        let is_frozen = Arc::clone(&self.1);
        Box::pin(async move {
            let (head, body) = self.0.send(request).await?.into_parts();
            let frames = futures_util::stream::try_unfold(body, move |mut body| {
                let is_frozen = Arc::clone(&is_frozen);
                async move {
                    let chunk = body.chunk().await?;
                    if is_watch && is_frozen.load(Ordering::Relaxed) {
                        pending::<()>().await;
                    }
                    let frame = chunk.map(|chunk| (hyper::body::Frame::data(chunk), body));
                    Ok::<_, kinformer::client::Error>(frame)
                }
            });
            let body = Body::new(http_body_util::StreamBody::new(frames));
            Ok(http::Response::from_parts(head, body))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_has_a_lost_childs_version_after_a_restore_is_left_alone() {
    let server = kinformer_testkit::Server::new();
    let client = &server.client();
    let owner = create_owner(client, "owner").await;
    let backup = server.backup();
    let ours = Reference::Controller(&[]).to(&owner);
    let lost = plant(client, "map", ours, Writer::Applies("operator:task")).await;
    let context = context_of(manager(client, Query::packed), "task").await;
    context.store::<Map>().await.unwrap();
    server.restore(&backup);
    let theirs = plant(client, "map", Vec::new(), Writer::Creates("person")).await;
    assert_eq!(
        theirs.header().resource_version(),
        lost.header().resource_version()
    );
    context
        .apply::<Map>(&owner, &body("map"))
        .await
        .unwrap_err();
    assert_untouched(client, &theirs, "restored").await;
}

async fn a_cache_that_lags_never_costs_an_object(client: &Client) {
    let (owner, other) = (
        create_owner(client, "owner").await,
        create_owner(client, "other").await,
    );
    let (orphaning, replaced) = (
        create_owner(client, "orphaning").await,
        create_owner(client, "replaced").await,
    );
    let ours = Reference::Controller(&[]);
    let (us, person) = (Writer::Applies("operator:task"), Writer::Creates("person"));
    for (name, owner) in [
        ("remade", &owner),
        ("handed-on", &owner),
        ("changed", &owner),
        ("deleted", &owner),
        ("orphan", &orphaning),
        ("inherited", &replaced),
    ] {
        plant(client, name, ours.to(owner), us).await;
    }
    let is_frozen = Arc::new(AtomicBool::new(false));
    let lagging = Client::with_transport(Freezing(client.clone(), Arc::clone(&is_frozen)));
    let context = context_of(manager(&lagging, Query::packed), "task").await;
    context.store::<Map>().await.unwrap();
    is_frozen.store(true, Ordering::Relaxed);

    let delete =
        async |api: Api<Value>, name| api.delete(name, &DeleteOptions::default()).await.unwrap();
    let hand = async |name, references: Vec<Value>| {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "ownerReferences": references},
            "data": {"key": "theirs"},
        });
        let patch = Patch::force_apply("operator:task", &map);
        maps(client).patch(name, &patch).await.unwrap()
    };
    delete(maps(client), "remade").await;
    delete(owners(client), "orphaning").await;
    delete(owners(client), "replaced").await;
    let successor = create_owner(client, "replaced").await;
    for (map, owner, cause) in [
        (
            plant(client, "new", Vec::new(), person).await,
            &owner,
            "someone else made it",
        ),
        (
            plant(client, "remade", Vec::new(), person).await,
            &owner,
            "someone else made it",
        ),
        (
            hand("handed-on", ours.to(&other)).await,
            &owner,
            r#"belongs to the Lease "other""#,
        ),
        (
            hand("orphan", Vec::new()).await,
            &orphaning,
            "the owner has been deleted",
        ),
        (
            hand("inherited", ours.to(&successor)).await,
            &replaced,
            "the owner has been deleted",
        ),
    ] {
        let name = map.key().name();
        let error = context
            .apply::<Map>(owner, &body(name))
            .await
            .expect_err(name);
        assert!(error.to_string().contains(cause), "{name}: {error}");
        assert_untouched(client, &map, name).await;
    }

    // A change that leaves the child ours is no reason to fail.
    let label = Patch::merge(&json!({"metadata": {"labels": {"seen": "yes"}}}));
    maps(client).patch("changed", &label).await.unwrap();
    context
        .apply::<Map>(&owner, &body("changed"))
        .await
        .unwrap();
    assert_taken(client, "changed", &owner, "changed").await;
    delete(maps(client), "deleted").await;
    context
        .apply::<Map>(&owner, &body("deleted"))
        .await
        .unwrap();
    assert_taken(client, "deleted", &owner, "deleted").await;
}
