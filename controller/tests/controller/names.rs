//! A name that the server would refuse, or never match, stops the manager at its start.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_bad_name_is_refused_at_the_start_and_is_quoted() {
    let server = Server::new();
    let named = |name: &str| Manager::new(&server.client(), name);
    let finalizing = |controller: &str, names: &[&str]| {
        let plain = Controller::new(controller, async |_: Object<Set>, _| Ok(Next::Done));
        (names.iter()).fold(plain, |c, name| c.finalizer(name, async |_, _| Ok(())))
    };
    let with_finalizers = |names| manager(&server).controller(finalizing("c", names));
    let electing = |election| manager(&server).leader_election(election);
    let long = format!("{}.io/{}", "a".repeat(60), "b".repeat(60));
    let mut cases = vec![
        (named("my operator"), r#""my operator""#),
        (named(""), r#""""#),
        (named(&long), "longer than"),
        (electing(LeaderElection::new("My_Lease")), r#""My_Lease""#),
        (
            electing(LeaderElection::new("a").namespace("Kube")),
            r#""Kube""#,
        ),
        (
            manager(&server).namespaces([""; 0]),
            "nothing would be cached",
        ),
        (with_finalizers(&["x.io/clean up"]), r#""x.io/clean up""#),
        (with_finalizers(&["cleanup"]), "needs a domain"),
        (with_finalizers(&["x.io/a", "x.io/a"]), "twice"),
        (
            with_finalizers(&["x.io/a"]).controller(finalizing("d", &["x.io/a"])),
            "both put the finalizer",
        ),
    ];
    let namespaces = ["shop,blog", "*", " shop ", "SHOP", "", "shop.example"];
    let quoted = namespaces.map(|namespace| format!("{namespace:?}"));
    for (namespace, quoted) in namespaces.iter().zip(&quoted) {
        let settings = serde_json::from_value(json!({"namespaces": ["blog", namespace]}));
        cases.push((manager(&server).settings(settings.unwrap()), quoted));
        cases.push((manager(&server).namespaces([*namespace]), quoted));
    }
    for (manager, expected) in cases {
        let error = manager.run_until(sleep(MINUTE)).await.expect_err(expected);
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
}

/// Field managers are stored in users' objects, so these must stay as they are.
#[tokio::test(start_paused = true)]
async fn every_controller_has_a_field_manager_that_the_server_takes() {
    for (name, expected) in [
        ("web".to_owned(), "test:web"),
        ("a\n".to_owned(), "test:089bdc07b544e7b2"),
        ("a".repeat(200), "test:96245ce14f7a5b0d"),
    ] {
        let server = Server::new();
        create(&server, "replicasets", "a/one");
        let controller = Controller::new(name, async |set: Object<Set>, context: Context| {
            context.apply::<Map>(&set, &json!({})).await?;
            Ok(Next::Done)
        });
        start(manager(&server).controller(controller)).await;
        let child = server.get("configmaps", "a/one").unwrap();
        assert_eq!(child["metadata"]["managedFields"][0]["manager"], expected);
    }
}
