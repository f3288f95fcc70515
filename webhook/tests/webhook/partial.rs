//! The parts of objects that the API server sends during an apply are converted with types that
//! require what they lack. The result has the fields that were there, and no others.

use std::net::IpAddr;

use kinformer_webhook::Conversions;

use super::carrying::{answer, converted};
use super::*;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    host_port: String,
    timeout: String,
    minutes: u32,
    policy: Policy,
    address: IpAddr,
    is_public: bool,
    mirrors: Vec<Mirror>,
    note: Option<String>,
}

#[derive(Deserialize, Serialize)]
enum Policy {
    Always,
    Never,
}

#[derive(Deserialize, Serialize)]
struct Mirror {
    name: String,
    weight: u8,
}

#[derive(Deserialize, Serialize)]
struct Named {
    name: String,
}

#[derive(Deserialize, Serialize)]
struct V1 {
    metadata: Named,
    spec: Spec,
}

fn steps() -> Conversions {
    Conversions::new().step("x/v1", "x/v2", |V1 { spec, .. }| {
        let (host, port) = spec.host_port.split_once(':').ok_or("it has no port")?;
        let timeout: u32 = spec.timeout.trim_end_matches(['s', 'm']).parse()?;
        Ok(json!({"spec": {
            "server": {"host": host, "port": port.parse::<u16>()?, "address": spec.address},
            "timeoutSeconds": timeout, "seconds": spec.minutes * 60, "restart": spec.policy, "protocol": "TCP",
            "isPrivate": !spec.is_public, "mirrors": spec.mirrors, "comment": spec.note,
        }}))
    })
}

#[tokio::test]
async fn each_subset_of_an_object_gives_just_what_its_fields_become() {
    let mirrors = json!({"mirrors": [{"name": "a"}, {"name": "b", "weight": 1}]});
    let fields = [
        (
            json!({"hostPort": "h:80"}),
            json!({"server": {"host": "h", "port": 80}}),
        ),
        (json!({"timeout": "5s"}), json!({"timeoutSeconds": 5})),
        (json!({"minutes": 1}), json!({"seconds": 60})),
        (json!({"policy": "Always"}), json!({"restart": "Always"})),
        (
            json!({"isPublic": false, "note": "1"}),
            json!({"isPrivate": true, "comment": "1"}),
        ),
        (mirrors.clone(), mirrors),
    ];
    for subset in 0..1 << fields.len() {
        let (mut old, mut new) = (json!({}), json!({}));
        for (_, (from, to)) in (fields.iter().enumerate()).filter(|(bit, _)| subset >> bit & 1 == 1)
        {
            json_patch::merge(&mut old, from);
            json_patch::merge(&mut new, to);
        }
        let result = converted(steps(), json!({"spec": old})).await;
        assert_eq!(result, Ok(json!({"spec": new})));
    }
}

#[tokio::test]
async fn a_part_may_lack_its_spec_or_its_metadata_and_have_null_for_a_list() {
    assert_eq!(converted(steps(), json!({})).await, Ok(json!({})));
    let status = json!({"status": {"ready": true}});
    assert_eq!(converted(steps(), status.clone()).await, Ok(status));
    assert_eq!(
        answer(steps(), json!({"spec": {"mirrors": null, "note": "n"}})).await,
        Ok(json!({"apiVersion": "x/v2", "kind": "Box", "metadata": {}, "spec": {"comment": "n"}}))
    );
}

#[tokio::test]
async fn a_value_that_would_be_half_made_up_fails_the_conversion() {
    #[derive(Deserialize, Serialize)]
    struct Apart {
        host: String,
        port: u16,
    }
    let join = |old: Apart| Ok(json!({"hostPort": format!("{}:{}", old.host, old.port)}));
    let steps = || Conversions::new().step("x/v1", "x/v2", join);
    let error = converted(steps(), json!({"host": "h"})).await.unwrap_err();
    assert!(
        error.contains("missing field `port`") && error.contains("hostPort may be made of it"),
        "{error}"
    );
    let other = json!({"other": 1});
    assert_eq!(converted(steps(), other.clone()).await, Ok(other));
}

#[tokio::test]
async fn a_wrong_value_in_a_part_still_fails() {
    for (spec, why) in [
        (json!({"minutes": "x"}), "spec.minutes: invalid type"),
        (json!({"hostPort": "x"}), "it has no port"),
    ] {
        let error = converted(steps(), json!({"spec": spec})).await.unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}
