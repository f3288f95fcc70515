//! What the server writes is read without change.

use kinformer::Query;
use kinformer::client::Patch;
use kinformer::watch::{Encoding, Resource};
use kinformer_conformance::{Collection, Follower};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::stage::Stage;

pub(crate) async fn numbers_survive_a_read_and_a_write(stage: &mut Stage) {
    let mut widgets = stage.widgets().await;
    widgets.create("north/numbers").await;
    let resource = Resource::new(widgets.api_version, &widgets.plural);
    let api = stage.client().api::<Value>(resource).namespace("north");

    let floats = (3..1000).map(|n| 1.0 / f64::from(n));
    let floats: Vec<_> = floats
        .chain([1.234_567_890_123_456_7e20, 1e21, 5e-324])
        .collect();
    let spec = json!({"floats": floats, "integers": [i64::MIN, (1_i64 << 53) + 1, i64::MAX]});
    let patched = api
        .patch("numbers", &Patch::merge(&json!({"spec": spec})))
        .await
        .unwrap();
    for numbers in ["floats", "integers"] {
        assert_eq!(patched["spec"][numbers], spec[numbers]);
    }
    // An update that changes nothing gets no new version.
    let updated = api.update("numbers", &patched).await.unwrap();
    assert_eq!(updated.header(), patched.header());
}

pub(crate) async fn an_endpoint_slice_that_loses_its_last_endpoint_is_cached_empty(
    stage: &mut Stage,
) {
    #[derive(Deserialize)]
    struct Slice {
        #[serde(default)]
        endpoints: Vec<Endpoint>,
    }
    #[derive(Deserialize)]
    struct Endpoint {}

    let resource = Resource::new("discovery.k8s.io/v1", "endpointslices");
    let api = stage
        .client()
        .api::<Slice>(resource.clone())
        .namespace("default");
    let slice = json!({"metadata": {"name": "web", "labels": {"app": "web"}},
        "addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.1"]}]});
    api.create(&slice).await.unwrap();

    let query = Query::from(resource).labels("app=web".parse().unwrap());
    let mut followers = Vec::new();
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        for query in [query.clone(), query.clone().packed()] {
            let mut follower = Follower::<Slice>::start(&stage.client(), query.encoding(encoding));
            follower.wait_for(|stats| stats.lists == 1).await;
            followers.push(follower);
        }
    }
    let emptied = api
        .patch("web", &Patch::merge(&json!({"endpoints": null})))
        .await;
    assert!(emptied.unwrap().endpoints.is_empty());
    let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/web";
    let all = Collection::versions_of(&[stage.api.get(path).await]);
    for follower in &mut followers {
        follower.reach(&all).await;
        assert!(follower.informer.store().list()[0].endpoints.is_empty());
    }
}
