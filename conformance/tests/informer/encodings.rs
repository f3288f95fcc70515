//! Protobuf and JSON give the same cache.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kinformer::watch::{Cacheable, Encoding, Packed};
use kinformer::{Metadata, Query, reflector};
use kinformer_conformance::{Collection, Follower, Versions};
use serde::Deserialize;

use crate::stage::{DEFINITIONS, Stage, query};
use crate::tap::Tap;

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct SlimPod {
    spec: SlimSpec,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimSpec {
    /// Protobuf has an empty string where JSON has nothing.
    node_name: Option<String>,
    termination_grace_period_seconds: i64,
}

pub(crate) async fn protobuf_and_json_informers_agree(stage: &mut Stage) {
    let mut pods = Collection::pods(&stage.api).await;
    pods.populate(9).await;
    let mut typed = Pair::<Pod>::start(stage, query(&pods));
    let mut paged = Pair::<Pod>::start(stage, query(&pods).without_watch_list().page_size(4));
    let mut slim = Pair::<SlimPod>::start(stage, query(&pods));
    let mut metadata = Pair::<Metadata>::start(stage, query(&pods).metadata_only());
    let mut packed = Pair::<Packed<Pod>>::start(stage, query(&pods));
    let mut cut = Pair::<Pod>::start(stage, query(&pods).without_managed_fields());

    // After the first list, after events, and after a relist.
    for (round, lists) in [1, 1, 2].into_iter().enumerate() {
        match round {
            1 => pods.churn(3).await,
            2 => stage.expire_history(&pods).await,
            _ => {}
        }
        let all = pods.versions().await;
        let whole = typed.agree(&all, lists, Pod::clone).await;
        assert_eq!(paged.agree(&all, lists, Pod::clone).await, whole);
        let unpack = |pod: &Packed<Pod>| pod.decode().unwrap();
        assert_eq!(packed.agree(&all, lists, unpack).await, whole);
        slim.agree(&all, lists, SlimPod::clone).await;
        metadata.agree(&all, lists, Metadata::clone).await;
        let lean = cut.agree(&all, lists, Pod::clone).await;
        assert!(lean.values().all(|p| p.metadata.managed_fields.is_none()));
    }
}

pub(crate) async fn custom_resources_and_their_definitions_come_as_json(stage: &mut Stage) {
    #[derive(Deserialize)]
    struct Widget {
        spec: BTreeMap<String, u32>,
    }

    let mut widgets = stage.widgets().await;
    widgets.create("north/one").await;
    let mut follower = Follower::<Widget>::start(&stage.client(), query(&widgets));
    follower.reach(&widgets.versions().await).await;
    assert_eq!(follower.informer.store().list()[0].spec["size"], 3);
    assert_eq!(follower.stats().encoding, Some(Encoding::Json));

    let forced = query(&widgets).encoding(Encoding::Protobuf);
    let mut follower = Follower::<Widget>::start(&stage.client(), forced);
    follower.wait_for(|stats| stats.last_error.is_some()).await;
    let error = follower.stats().last_error.unwrap();
    assert_eq!(error.kind(), reflector::ErrorKind::InvalidQuery, "{error}");

    let list = stage.api.get(DEFINITIONS).await;
    let all = Collection::versions_of(list["items"].as_array().unwrap());
    let definitions = Query::new("apiextensions.k8s.io/v1", "customresourcedefinitions");
    let mut follower = Follower::<CustomResourceDefinition>::start(&stage.client(), definitions);
    follower.reach(&all).await;
    assert_eq!(follower.stats().encoding, Some(Encoding::Json));
}

/// An informer that chooses its format, and one that is held to JSON.
struct Pair<T>([(Follower<T>, Tap, Encoding); 2]);

impl<T: Cacheable> Pair<T> {
    fn start(stage: &Stage, query: Query) -> Self {
        let json = query.clone().encoding(Encoding::Json);
        Self(
            [(query, Encoding::Protobuf), (json, Encoding::Json)].map(|(query, encoding)| {
                let (client, tap) = Tap::client(&stage.api);
                (Follower::start(&client, query), tap, encoding)
            }),
        )
    }

    /// Returns what `read` finds in both caches.
    async fn agree<V: Debug + PartialEq>(
        &mut self,
        all: &Versions,
        lists: u64,
        read: impl Fn(&T) -> V,
    ) -> BTreeMap<String, V> {
        for (follower, tap, encoding) in &mut self.0 {
            follower.wait_for(|stats| stats.lists >= lists).await;
            follower.reach(all).await;
            let stats = follower.stats();
            assert_eq!(stats.encoding, Some(*encoding));
            assert_eq!(stats.reused, (lists - 1) * all.len() as u64);
            for reply in tap.replies() {
                let is_protobuf = reply.content_type.contains("protobuf");
                assert_eq!(is_protobuf, *encoding == Encoding::Protobuf, "{reply:?}");
            }
        }
        let [chosen, json] = self.0.each_ref().map(|(follower, ..)| {
            let objects = follower.informer.store().list();
            let entries = objects.iter().map(|o| (o.key().to_string(), read(o)));
            entries.collect::<BTreeMap<_, _>>()
        });
        assert_eq!(chosen, json);
        chosen
    }
}
