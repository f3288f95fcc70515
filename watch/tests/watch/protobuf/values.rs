//! Protobuf decodes to the value that JSON would give, or else fails with `NeedsJson`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kinformer_watch::ErrorKind;
use kinformer_watch::protobuf::check_body;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::*;

#[derive(Debug, Deserialize, PartialEq)]
struct Spec<T> {
    spec: T,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Scheduled {
    node_name: String,
}

fn same_as_json<T: Cacheable + Debug + PartialEq>() -> Object<T> {
    let (protobuf, json) = (
        decode::<T>(POD).unwrap(),
        Object::<T>::from_json(POD_JSON).unwrap(),
    );
    assert_eq!(protobuf.header(), json.header());
    assert_eq!(*protobuf, *json);
    protobuf
}

fn pod_with_spec(fields: &[Vec<u8>]) -> Vec<u8> {
    envelope("v1", "Pod", &[named("a"), message(2, fields)])
}

#[track_caller]
fn needs_json<T: Cacheable>(body: &[u8]) -> String {
    let error = decode::<T>(body).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NeedsJson, "{error}");
    error.to_string()
}

#[test]
fn a_pod_is_the_same_as_from_json() {
    same_as_json::<Value>();
    let pod = same_as_json::<Pod>();
    assert!(pod.header().controller().is_some());
    let containers = &pod.spec.as_ref().unwrap().containers;
    assert_eq!(containers.capacity(), containers.len());
    check_body(POD).unwrap();
}

#[test]
fn serde_attributes_work_as_with_json() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct View {
        kind: Kind,
        metadata: Metadata,
        spec: PodSpec,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    enum Kind {
        Node,
        Pod,
    }
    #[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
    struct Name(String);
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        #[serde(alias = "name")]
        title: Name,
        labels: Labels,
        annotations: HashMap<Name, Box<str>>,
        generation: f64,
        owner_references: (Owner,),
        deletion_timestamp: Option<String>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Labels {
        #[serde(rename = "pod-template-hash")]
        hash: String,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(tag = "kind")]
    enum Owner {
        ReplicaSet { name: String },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct PodSpec {
        volumes: Vec<Volume>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(untagged)]
    enum Volume {
        Projected { projected: Projected },
        Other { name: String },
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Projected {
        sources: Vec<Source>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    enum Source {
        ServiceAccountToken {
            path: String,
        },
        ConfigMap {
            name: String,
        },
        #[serde(rename = "downwardAPI")]
        DownwardApi(Value),
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Volumes {
        volumes: Vec<MaybeProjected>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct MaybeProjected {
        projected: Option<Projected>,
    }

    assert!(same_as_json::<View>().rest.contains_key("status"));
    let pod = same_as_json::<Spec<Volumes>>();
    assert!(
        pod.spec
            .volumes
            .iter()
            .any(|volume| volume.projected.is_some())
    );
}

#[test]
fn protobuf_is_for_built_in_versions_past_alpha() {
    use kinformer_watch::{Codec, Packed, Resource};
    let knows = |version| {
        let resource = Resource::new(version, "any");
        let best = Codec::<Pod>::default().best_encoding(&resource);
        assert_eq!(
            Codec::<Packed<Pod>>::default().best_encoding(&resource),
            best
        );
        assert_eq!(
            Codec::<Value>::default().best_encoding(&resource),
            Encoding::Json
        );
        best == Encoding::Protobuf
    };
    for known in ["v1", "apps/v1", "resource.k8s.io/v1beta2", "meta.k8s.io/v1"] {
        assert!(knows(known), "{known}");
    }
    for unknown in [
        "",
        "apps/v9",
        "example.com/v1",
        "apiextensions.k8s.io/v1",
        "scheduling.k8s.io/v1alpha3",
    ] {
        assert!(!knows(unknown), "{unknown}");
    }
}

#[test]
fn managed_fields_can_be_cut() {
    let mut expected: Value = serde_json::from_slice(POD_JSON).unwrap();
    let metadata = expected["metadata"].as_object_mut().unwrap();
    metadata.remove("managedFields").unwrap();
    let lean = with_raw(POD, |raw| raw.without_managed_fields().decode::<Value>());
    assert_eq!(*lean.unwrap(), expected);
}

#[test]
fn zero_is_absent_null_or_kept_as_in_go() {
    let metadata = [
        field(1, "a"),
        field(3, ""),
        int(7, 0),
        field(8, ""),
        field(9, ""),
    ];
    let spec = [
        field(3, ""),
        int(4, 0),
        int(11, 0),
        field(14, ""),
        int(25, -1),
    ];
    let pod = envelope("v1", "Pod", &[message(1, &metadata), message(2, &spec)]);
    let pod = decode::<Value>(&pod).unwrap();
    assert!(!pod.header().is_deleting());
    let expected = json!({
        "kind": "Pod", "apiVersion": "v1", "metadata": {"name": "a", "deletionTimestamp": null},
        "spec": {"containers": null, "terminationGracePeriodSeconds": 0, "securityContext": {}, "priority": -1},
    });
    assert_eq!(*pod, expected);
}

#[test]
fn each_byte_that_is_not_utf8_is_replaced_as_in_go() {
    let pod = decode::<Spec<Scheduled>>(&pod_with_spec(&[field(10, b"a\xe6\x97b")])).unwrap();
    assert_eq!(pod.spec.node_name, "a\u{fffd}\u{fffd}b");
}

#[test]
fn times_agree_with_a_calendar() {
    let deleted_at = |seconds| {
        let metadata = [field(1, "a"), message(9, &[int(1, seconds), int(2, 0)])];
        envelope("v1", "Pod", &[message(1, &metadata)])
    };
    let (year_0, year_10000) = (-62_167_219_200, 253_402_300_800);
    let leap_days = [
        951_782_400,
        951_868_799,
        951_868_800,
        4_107_542_399,
        4_107_542_400,
    ];
    let spread = (year_0..year_10000 - 200_000).step_by(86_400 * 997 + 3661);
    for seconds in spread.chain(leap_days).chain([-1, 0]) {
        let pod = decode::<Value>(&deleted_at(seconds)).unwrap();
        let expected = Timestamp::from_second(seconds).unwrap().to_string();
        assert_eq!(pod["metadata"]["deletionTimestamp"], expected);
        assert!(pod.header().is_deleting());
    }
    for seconds in [year_0 - 1, year_10000, i64::MIN, i64::MAX] {
        needs_json::<Value>(&deleted_at(seconds));
    }
}

#[test]
fn a_newer_field_needs_json_exactly_when_the_type_could_take_it() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Newer {
        teleport: Option<String>,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Flat {
        #[serde(flatten)]
        scheduled: Scheduled,
    }
    let newer = pod_with_spec(&[field(10, "n"), field(99, "")]);
    for _ in 0..2 {
        assert_eq!(
            decode::<Spec<Scheduled>>(&newer).unwrap().spec.node_name,
            "n"
        );
        decode::<Pod>(&newer).unwrap();
        decode::<Spec<IgnoredAny>>(&newer).unwrap();
        needs_json::<Spec<Newer>>(&newer);
        needs_json::<Spec<Flat>>(&newer);
        let message = needs_json::<Value>(&newer);
        assert!(
            message.contains("spec: protobuf field 99 is unknown"),
            "{message}"
        );
    }
    assert_eq!(check_body(&newer).unwrap_err().kind(), ErrorKind::NeedsJson);
    decode::<Spec<Newer>>(&pod_with_spec(&[field(10, "n")])).unwrap();

    // A volume's source is inline, so its fields are the volume's.
    let volume = message(1, &[field(1, "v"), message(2, &[field(99, "")])]);
    let newer = pod_with_spec(&[volume]);
    decode::<Pod>(&newer).unwrap();
    needs_json::<Spec<HashMap<String, Option<Vec<Newer>>>>>(&newer);
    check_body(&newer).unwrap_err();
}

#[test]
fn a_type_that_swallows_errors_cannot_hide_a_lost_field() {
    struct Lenient;
    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let _ = Value::deserialize(deserializer);
            Ok(Self)
        }
    }
    needs_json::<Spec<Lenient>>(&pod_with_spec(&[field(99, "")]));
}

#[test]
fn bytes_that_go_would_not_write_need_json() {
    let container = || message(2, &[field(1, "c")]);
    let quantity = message(
        32,
        &[field(1, "cpu"), message(2, &[field(1, "1"), int(2, 1)])],
    );
    for fields in [
        vec![container(), field(10, "n"), container()],
        vec![field(10, "n"), field(10, "m")],
        vec![int(10, 1)],
        vec![vec![0x52, 0x09, b'n']],
        vec![quantity],
    ] {
        let pod = pod_with_spec(&fields);
        needs_json::<Pod>(&pod);
        check_body(&pod).unwrap_err();
    }
}

#[test]
fn what_only_json_text_can_give_needs_json() {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code)]
    struct Numbered {
        node_selector: HashMap<u32, String>,
    }
    let selector = message(7, &[field(1, "1"), field(2, "x")]);
    needs_json::<Spec<Numbered>>(&pod_with_spec(&[selector]));
    needs_json::<Box<serde_json::value::RawValue>>(POD);
    needs_json::<Spec<Box<serde_json::value::RawValue>>>(POD);

    let revision = |data: &[u8]| {
        envelope(
            "apps/v1",
            "ControllerRevision",
            &[named("a"), message(2, &[field(1, data)])],
        )
    };
    assert_eq!(
        decode::<Value>(&revision(b"{\"a\":1}")).unwrap()["data"]["a"],
        1
    );
    let deep = format!("{}1{}", "{\"a\":".repeat(200), "}".repeat(200));
    for data in [
        &b"\xd9\xd9\xf7\xa0"[..],
        b"{\"a\":",
        b"{} x",
        deep.as_bytes(),
    ] {
        needs_json::<Value>(&revision(data));
    }
}

#[test]
fn a_message_that_contains_itself_cannot_exhaust_the_stack() {
    let workload = |depth| {
        let nested = (0..depth).fold(Vec::new(), |inner, _| field(9, inner));
        let spec = message(2, &[field(3, nested)]);
        envelope(
            "scheduling.k8s.io/v1alpha3",
            "Workload",
            &[named("a"), spec],
        )
    };
    decode::<Value>(&workload(20)).unwrap();
    check_body(&workload(20)).unwrap();
    assert!(needs_json::<Value>(&workload(5000)).contains("too deeply"));
    check_body(&workload(5000)).unwrap_err();
}

#[test]
fn a_wrong_type_is_named_without_its_value() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Containers {
        containers: Vec<HashMap<String, u8>>,
    }
    let pod = pod_with_spec(&[message(2, &[]), message(2, &[field(2, "secret")])]);
    let error = decode::<Spec<Containers>>(&pod).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Undecodable);
    let message = error.to_string();
    assert!(
        message.ends_with("spec.containers[1].image: invalid type: string, expected u8"),
        "{message}"
    );
}
