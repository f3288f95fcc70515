//! Kubernetes' own serialization fixtures: every kind with every field set, in both encodings.
//! They come from the Go module k8s.io/api, at the version that `peers/go.mod` requires.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kinformer_watch::Error;
use kinformer_watch::protobuf::{check_body, decode_body};
use serde_json::Value;

use crate::difference;

/// Decodes each pair in a folder, and returns the pair's name with the first difference, if any.
fn compare(folder: &Path) -> Vec<(String, Result<Option<String>, Error>)> {
    let paths = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("read {}: {error}", folder.display()))
        .map(|entry| entry.unwrap().path());
    let pairs = paths.filter_map(|path| {
        let name = path.file_name()?.to_str()?.strip_suffix(".pb")?.to_owned();
        let json = fs::read(path.with_extension("json")).ok()?;
        let mut expected: Value = serde_json::from_slice(&json).unwrap();
        // A server sets these on the way out; the fixtures never went through one.
        let claims = expected.pointer_mut("/spec/volumeClaimTemplates");
        for claim in claims.and_then(Value::as_array_mut).into_iter().flatten() {
            claim["kind"] = "PersistentVolumeClaim".into();
            claim["apiVersion"] = "v1".into();
        }
        let mut body = fs::read(path).unwrap();
        if name == "core.v1.WatchEvent" {
            // It names no kind in either encoding. Of two types in an envelope, the last counts.
            body.extend(b"\x0a\x10\x0a\x02v1\x12\x0aWatchEvent");
            expected["kind"] = "WatchEvent".into();
            expected["apiVersion"] = "v1".into();
        }
        let decoded = decode_body(&body);
        assert_eq!(check_body(&body).is_ok(), decoded.is_ok(), "{name}");
        Some((name, decoded.map(|value| difference(&value, &expected))))
    });
    pairs.collect()
}

/// The `testdata` folder of the k8s.io/api module that the table was made from. Go downloads the
/// module if it is not in its cache.
fn testdata() -> PathBuf {
    let output = Command::new("go")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/peers"))
        .env("GOTOOLCHAIN", "auto")
        .args(["mod", "download", "-json", "k8s.io/api"])
        .output()
        .expect("run go; is Go installed?");
    let module: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let Some(folder) = module["Dir"].as_str() else {
        let errors = String::from_utf8_lossy(&output.stderr);
        panic!("download k8s.io/api: {}\n{errors}", module["Error"]);
    };
    Path::new(folder).join("testdata")
}

#[test]
#[ignore = "needs conformance/run"]
fn the_fixtures_of_the_tables_release_agree() {
    let mut results = compare(&testdata().join("HEAD"));
    assert!(results.len() >= 193, "only {} pairs", results.len());
    results.retain(|(_, result)| *result != Ok(None));
    assert!(results.is_empty(), "{results:#?}");
}

#[test]
#[ignore = "needs conformance/run"]
fn the_fixtures_of_older_releases_agree_without_json() {
    // No server of these releases serves them.
    let unserved = ["autoscaling.v2beta", "core.v1.PodStatusResult"];
    let (mut agree, mut wrong) = (0, Vec::new());
    for release in ["v1.34.0", "v1.35.0", "v1.36.0", "v1.37.0"] {
        for (name, result) in compare(&testdata().join(release)) {
            match result {
                Ok(None) => agree += 1,
                // An informer reads it as JSON.
                _ if name.contains("alpha") => {}
                _ if unserved.iter().any(|prefix| name.starts_with(prefix)) => {}
                other => wrong.push(format!("{release} {name}: {other:?}")),
            }
        }
    }
    println!("{agree} pairs agree");
    // The bytes cannot tell a field that is nil from one that the server does not have yet.
    let only_an_extra_null = "v1.35.0 certificates.k8s.io.v1beta1.PodCertificateRequest: \
        Ok(Some(\".spec.stubPKCS10Request: protobuf has Some(Null), JSON has None\"))";
    assert_eq!(wrong, [only_an_extra_null]);
    assert!(agree > 600);
}
