//! A conversion keeps order and identity, and names the object that fails.

use kinformer_webhook::Conversions;

use super::*;

#[derive(Deserialize, Serialize)]
struct Size {
    size: u8,
}

async fn convert(to: &str, objects: &[Value]) -> Value {
    let double = |old: Size| {
        Ok(Size {
            size: old.size.checked_mul(2).ok_or("too large")?,
        })
    };
    let note = |old: Size| {
        Ok(
            json!({"size": old.size + 1, "metadata": {"name": "other", "annotations": {"was": old.size.to_string()}}}),
        )
    };
    let hooks = Webhooks::new().convert(
        "/",
        Conversions::new()
            .step("x/v1", "x/v2", double)
            .step("x/v2", "x/v3", note),
    );
    let request = json!({"uid": "u", "desiredAPIVersion": to, "objects": objects});
    let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
    hooks.review("/", review.to_string()).await.unwrap()["response"].take()
}

fn object(version: &str, name: &str, size: impl Serialize) -> Value {
    let metadata =
        json!({"namespace": "a", "name": name, "uid": name, "annotations": {"kept": "yes"}});
    json!({"apiVersion": version, "kind": "Box", "metadata": metadata, "size": size})
}

#[tokio::test]
async fn mixed_versions_are_chained_and_keep_their_order_and_metadata() {
    let answer = convert(
        "x/v3",
        &[
            object("x/v2", "b", 1),
            object("x/v3", "c", 1),
            object("x/v1", "a", 2),
        ],
    )
    .await;
    let mut expected = [
        object("x/v3", "b", 2),
        object("x/v3", "c", 1),
        object("x/v3", "a", 5),
    ];
    expected[0]["metadata"]["annotations"]["was"] = "1".into();
    expected[2]["metadata"]["annotations"]["was"] = "4".into();
    assert_eq!(
        answer,
        json!({"uid": "u", "result": {"status": "Success"}, "convertedObjects": expected})
    );
}

#[tokio::test]
async fn a_failure_names_its_object_and_gives_no_other() {
    for (bad, why) in [
        (object("x/v1", "bad", 200), "too large"),
        (
            object("x/v1", "bad", true),
            "size: invalid type: boolean, expected u8",
        ),
        (object("x/v3", "bad", 1), "there is no conversion from x/v3"),
    ] {
        let answer = convert("x/v2", &[object("x/v1", "good", 1), bad]).await;
        assert_eq!(
            answer["result"],
            json!({"status": "Failure", "message": format!("cannot convert Box a/bad to x/v2: {why}")})
        );
        assert_eq!(answer["convertedObjects"], json!([]));
    }
}

#[tokio::test]
async fn a_copied_f32_and_labels_that_are_none_stay_as_they_were() {
    #[derive(Deserialize, Serialize)]
    struct Ratio {
        size: f32,
        metadata: Value,
    }
    let copy = |mut ratio: Ratio| {
        ratio.metadata["labels"] = Value::Null;
        ratio.metadata["annotations"]["unset"] = Value::Null;
        Ok(ratio)
    };
    let labelled = |version| {
        let mut object = object(version, "a", 0.1);
        object["metadata"]["labels"] = json!({"app": "web"});
        object
    };
    let hooks = Webhooks::new().convert("/", Conversions::new().step("x/v1", "x/v2", copy));
    let request = json!({"uid": "u", "desiredAPIVersion": "x/v2", "objects": [labelled("x/v1")]});
    let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
    let answer = hooks.review("/", review.to_string()).await.unwrap();
    assert_eq!(
        answer["response"]["convertedObjects"],
        json!([labelled("x/v2")])
    );
}
