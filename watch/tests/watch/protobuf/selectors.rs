//! Label selectors from their structure, in either encoding.

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kinformer_watch::{ErrorKind, FindingKind, LabelSelector, Labels, check_type, from_json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

#[derive(Deserialize)]
struct Owner {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    selector: LabelSelector,
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn a_structure_gives_the_selector_that_its_text_does() {
    for (spec, text) in [
        (
            json!({"matchLabels": {"b": "", "x.io/a": "1"}}),
            "x.io/a=1,b=",
        ),
        (expression("a", "In", &["y", "x", "y"]), "a in (x,y)"),
        (expression("a", "NotIn", &["x", ""]), "a notin (,x)"),
        (expression("a", "Exists", &[]), "a"),
        (expression("a", "DoesNotExist", &[]), "!a"),
    ] {
        let typed: meta::LabelSelector = serde_json::from_value(spec.clone()).unwrap();
        assert_eq!(LabelSelector::from_spec(&typed), text.parse());
        assert_eq!(
            from_json(spec.to_string().as_bytes()),
            text.parse::<LabelSelector>()
        );
    }
}

#[test]
fn no_text_in_a_structure_changes_the_query_or_reaches_the_error() {
    for (spec, cause) in [
        (
            json!({"matchLabels": {"app": "secret,!b"}}),
            "matchLabels.app, expected a value",
        ),
        (json!({"matchLabels": {"a,b": "secret"}}), "expected a key"),
        (json!({"matchLabels": "secret"}), "expected a map"),
        (json!({"app": "secret"}), "unknown field `app`"),
        (
            expression("secret,b", "Exists", &[]),
            "matchExpressions[0], expected a key",
        ),
        (
            expression("a", "In", &["secret),b in (c"]),
            "expected a value",
        ),
        (expression("a", "NotIn", &[]), "expected values"),
        (expression("a", "Exists", &["secret"]), "expected no values"),
        (expression("a", "Gt", &["1"]), "expected the operator"),
    ] {
        let converted = LabelSelector::from_spec(&spec).unwrap_err();
        assert_eq!(converted.kind(), ErrorKind::InvalidSelector);
        let decoded = from_json::<LabelSelector>(spec.to_string().as_bytes()).unwrap_err();
        for message in [converted.to_string(), decoded.to_string()] {
            assert!(
                message.contains(cause) && !message.contains("secret"),
                "{message}"
            );
        }
    }
}

#[test]
fn an_absent_selector_selects_nothing_and_an_empty_one_everything() {
    let in_protobuf = |kind: [&str; 2], spec: &[Vec<u8>]| {
        let body = envelope(kind[0], kind[1], &[named("a"), message(2, spec)]);
        decode::<Owner>(&body).map(|owner| owner.spec.selector.clone())
    };
    let in_json = |json: &str| from_json::<Spec>(json.as_bytes()).map(|spec| spec.selector);
    let (budget, set) = (
        ["policy/v1", "PodDisruptionBudget"],
        ["apps/v1", "ReplicaSet"],
    );
    for absent in [
        in_json("{}"),
        in_json(r#"{"selector": null}"#),
        in_protobuf(budget, &[]),
        in_protobuf(set, &[]),
        LabelSelector::from_spec(&None::<meta::LabelSelector>),
    ] {
        // As a server would get it.
        let sent: LabelSelector = absent.unwrap().to_string().parse().unwrap();
        assert!(!sent.matches(&Labels::default()));
        assert!(!sent.matches(&Labels::from_iter([("nothing", "")])));
    }
    for empty in [
        in_json(r#"{"selector": {"matchLabels": null}}"#),
        in_protobuf(budget, &[message(2, &[])]),
        LabelSelector::from_spec(&Some(meta::LabelSelector::default())),
    ] {
        assert!(empty.unwrap().is_empty());
    }
    let pair = [field(1, "app"), field(2, "web")];
    let labels = [message(2, &[message(1, &pair)])];
    assert_eq!(in_protobuf(set, &labels), "app=web".parse());
    assert!(in_protobuf(["v1", "Service"], &[message(2, &pair)]).is_err());
}

#[test]
fn a_type_with_a_selector_passes_the_check_of_types() {
    let findings = check_type::<Owner>("apps/v1", "ReplicaSet");
    let is_harmless = |kind| kind == FindingKind::HidesAbsence;
    assert!(
        findings.iter().all(|f| is_harmless(f.kind())),
        "{findings:?}"
    );
}
