//! Settings from a file.
#![cfg(feature = "settings-file")]

use kinformer_controller::Settings;

use super::*;

const TEXT: &str = "# Tuned für production
enable: ['*', -idle]
controllers:
  slow: {workers: 3, resync: 1h30m}
leaderElection: {leaseDuration: 1m}
namespaces: [a]
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Settings, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Settings::from_file(&file)
}

fn configured(server: &Server, log: &Log, settings: Settings) -> Manager {
    let calls = log.clone();
    let slow = Controller::new("slow", move |set: Object<Set>, _| {
        calls.push(set.key());
        async {
            sleep(MINUTE).await;
            Ok(Next::Done)
        }
    });
    let idle = Controller::new("idle", async |_: Object<Set>, _| Err("it ran".into()));
    let manager = manager(server).settings(settings).namespaces(["b"]);
    manager.controller(slow.workers(1)).controller(idle)
}

#[tokio::test(start_paused = true)]
async fn settings_overrule_the_program() {
    let (server, log, (traced, _guard)) = (Server::new(), Log::default(), Log::traced());
    ["a/1", "a/2", "a/3", "b/4"]
        .iter()
        .for_each(|key| _ = create(&server, "replicasets", key));
    let manager = configured(&server, &log, read(TEXT).unwrap());
    start(manager.leader_election(LeaderElection::new("lease"))).await;
    assert_eq!(log.take().await, ["a/1", "a/2", "a/3"]);
    assert_eq!(
        server.get("leases", "lease").unwrap()["spec"]["leaseDurationSeconds"],
        60
    );
    sleep(91 * MINUTE).await;
    assert_eq!(log.take().await.len(), 3);
    assert!(traced.with("it ran").is_empty());
}

#[test]
fn a_file_may_be_saved_as_editors_do() {
    let utf16: Vec<u8> = format!("\u{feff}{TEXT}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        format!("\u{feff}{}", TEXT.replace('\n', "\r\n")).into_bytes(),
        format!("---\n{TEXT}").into_bytes(),
        format!("{TEXT}---\n").into_bytes(),
        format!("---\n---\n{TEXT}---\n# The end\n...\n").into_bytes(),
        utf16,
    ] {
        assert_eq!(read(bytes).unwrap(), read(TEXT).unwrap());
    }
    for blank in [
        "",
        "---",
        "# nothing yet\n",
        "{}",
        "controllers:\nnamespaces:\n",
    ] {
        assert_eq!(read(blank).unwrap(), Settings::default(), "{blank}");
    }
}

#[test]
fn a_wrong_encoding_is_named() {
    let error = read(b"# caf\xe9\nnamespaces: [a]").unwrap_err();
    assert!(error.to_string().contains("invalid utf-8"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_a_file_is_named() {
    for (text, expected) in [
        ("controlers: {}", "controlers"),
        ("controllers: {slow: {worker: 2}}", "`worker`"),
        ("controllers: {slow: {resync: 10}}", "with its unit"),
        ("controllers: {slow: {resync: -1s}}", "with its unit"),
        ("controllers: {slow: {workers: 0}}", "at least one worker"),
        ("controllers:\n  slwo:", r#"no controller is named "slwo""#),
        ("enable: [slwo]", r#"no controller is named "slwo""#),
        (
            "leaderElection: {retryPeriod: 1s}",
            "has no leader election",
        ),
        ("enable: [slow]\n---\nenable: [idle]", "several documents"),
        ("enable: []", "turns no controller on"),
        ("enable: [-slow]", "turns no controller on"),
        ("namespaces: []", "nothing would be cached"),
    ] {
        let run = async {
            configured(&Server::new(), &Log::default(), read(text)?)
                .run_until(sleep(MINUTE))
                .await
        };
        let error = run.await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
