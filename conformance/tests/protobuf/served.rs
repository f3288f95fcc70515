//! A real server converts and defaults objects on their way out, which k8s.io/api alone does not.

use std::collections::BTreeMap;

use bytes::Bytes;
use kinformer_client::{Client, Config};
use kinformer_conformance::{Api, Cluster, Flavor};
use kinformer_watch::{Decoder, Encoding, ErrorKind, Frame, Key, Object};
use serde_json::Value;

use crate::difference;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn every_resource_of_1_34_lists_the_same_in_both_encodings() {
    compare_encodings(Cluster::start(Flavor::WatchList).await).await;
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn every_resource_of_1_37_lists_the_same_in_both_encodings() {
    let flags = ["--runtime-config=api/beta=true"];
    compare_encodings(Cluster::start_with(Flavor::Sharded, &flags).await).await;
}

async fn compare_encodings(cluster: Cluster) {
    let config = Config::from_kubeconfig(Some(&cluster.kubeconfig()), None).unwrap();
    let client = Client::new(config).unwrap();
    // Sparse, and with explicit empty lists: that is where the encodings could part.
    let objects: Vec<(String, Value)> = serde_json::from_str(include_str!("served.json")).unwrap();
    for (collection, object) in &objects {
        cluster.api().create(collection, object).await;
    }

    let (mut compared, mut need_json, mut wrong) = (0, Vec::new(), Vec::new());
    for collection in collections(cluster.api()).await {
        // Waits for the server's cache of this resource to start.
        cluster.api().get(&collection).await;
        let json = list(&client, &collection, Encoding::Json).await.unwrap();
        let protobuf = match list(&client, &collection, Encoding::Protobuf).await {
            Err(error) if error.kind() == ErrorKind::NeedsJson => {
                need_json.push(collection);
                continue;
            }
            result => result.unwrap(),
        };
        for (key, object) in protobuf {
            // The server writes to a few objects itself, between the two lists.
            let version = object.header().resource_version();
            let Some(expected) = json
                .get(&key)
                .filter(|o| o.header().resource_version() == version)
            else {
                continue;
            };
            assert_eq!(object.header(), expected.header());
            wrong
                .extend(difference(&object, expected).map(|at| format!("{collection} {key} {at}")));
            compared += 1;
        }
    }
    println!("{compared} objects compared");
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(compared > 100 + objects.len());
    need_json.sort();
    assert_eq!(
        need_json,
        [
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            "/apis/apiregistration.k8s.io/v1/apiservices"
        ]
    );
}

/// The path of every resource that can be watched, in every version.
async fn collections(api: &Api) -> Vec<String> {
    let each = |value: &Value| value.as_array().unwrap().clone();
    let mut roots = vec!["/api/v1".to_owned()];
    for group in each(&api.get("/apis").await["groups"]) {
        for version in each(&group["versions"]) {
            roots.push(format!(
                "/apis/{}",
                version["groupVersion"].as_str().unwrap()
            ));
        }
    }
    let mut paths = Vec::new();
    for root in roots {
        for resource in each(&api.get(&root).await["resources"]) {
            if each(&resource["verbs"]).contains(&"watch".into()) {
                paths.push(format!("{root}/{}", resource["name"].as_str().unwrap()));
            }
        }
    }
    paths
}

async fn list(
    client: &Client,
    collection: &str,
    encoding: Encoding,
) -> Result<BTreeMap<Key, Object<Value>>, kinformer_watch::Error> {
    let accept = match encoding {
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf",
        _ => "application/json",
    };
    let request = http::Request::get(collection).header("accept", accept);
    let response = client.send(request.body(Bytes::new()).unwrap()).await;
    let mut body = response.unwrap().into_body();
    let (mut decoder, mut objects) = (Decoder::list(encoding), BTreeMap::new());
    while let Some(chunk) = body.chunk().await.unwrap() {
        let mut chunk = &chunk[..];
        while let Some(frame) = decoder.decode(&mut chunk)? {
            if let Frame::Added(raw) = frame {
                objects.insert(raw.key().into(), raw.decode()?);
            }
        }
    }
    decoder.finish().map(|()| objects)
}
