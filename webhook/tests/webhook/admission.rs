//! What a handler is told, and what becomes of its verdict.

use std::sync::Arc;

use super::*;

#[derive(Debug, Deserialize, Serialize)]
struct Counted {
    counts: Vec<u8>,
}

#[tokio::test]
async fn a_handler_sees_the_whole_request_and_its_state() {
    let captured = Arc::new("captured");
    let hooks = Webhooks::new()
        .with_state(7_u8)
        .validate("/", async move |r: Request<Counted>| {
            let (old, user) = (r.old_object()?, r.user());
            let seen = (
                r.operation(),
                r.namespace(),
                r.name(),
                r.subresource(),
                r.is_dry_run(),
            );
            let objects = (
                r.object(),
                old,
                &user.name,
                &user.groups,
                r.state::<u8>()?,
                &captured,
            );
            Ok(Verdict::allow().warn(format!("{seen:?}\n{objects:?}")))
        });
    let request = json!({
        "operation": "UPDATE", "namespace": "a", "name": "b", "subResource": "status", "dryRun": true,
        "object": {"counts": [1]}, "oldObject": {"counts": [2]}, "userInfo": {"username": "me", "groups": ["g"]},
    });
    let expected = r#"(Update, Some("a"), "b", Some("status"), true) (Some(Counted { counts: [1] }), Some(Counted { counts: [2] }), "me", ["g"], 7, "captured")"#;
    assert_eq!(
        response(&hooks, request).await.unwrap(),
        json!({"uid": "u", "allowed": true, "warnings": [expected]})
    );
}

#[tokio::test]
async fn a_denial_has_its_fields_and_no_patch() {
    let hooks = Webhooks::new().mutate("/", async |object: &mut Counted, _| {
        object.counts.push(0);
        Ok(match object.counts[0] {
            1 => Verdict::deny("no"),
            _ => Verdict::allow().invalid("a", "odd").invalid("b", "even"),
        })
    });
    for (count, code, message) in [
        (json!(1), 403, "no"),
        (json!(2), 422, "a: odd; b: even"),
        (
            json!("x"),
            422,
            r#"counts[0]: invalid type: string, expected u8"#,
        ),
    ] {
        let answer = response(&hooks, json!({"object": {"counts": [count]}}))
            .await
            .unwrap();
        assert_eq!(
            (&answer["allowed"], answer.get("patch")),
            (&json!(false), None)
        );
        assert_eq!(
            (&answer["status"]["code"], &answer["status"]["message"]),
            (&json!(code), &json!(message))
        );
        assert_eq!(
            answer["status"]["details"]["causes"][0]["field"].is_string(),
            code == 422
        );
    }
    let deleted = response(&hooks, json!({"operation": "DELETE", "object": null})).await;
    assert_eq!(deleted.unwrap(), json!({"uid": "u", "allowed": true}));
}

#[tokio::test]
async fn an_error_or_a_panic_is_no_verdict_and_quotes_no_old_value() {
    let hooks = Webhooks::new().validate("/", async |request: Request<Counted>| {
        request.old_object()?;
        panic!("on purpose")
    });
    for (old, expected) in [
        (json!(null), "has panicked (500)"),
        (json!({"counts": "hunter2"}), r#"at "counts" (500)"#),
    ] {
        let error = response(&hooks, json!({"oldObject": old}))
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.ends_with(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
    for wrong in [
        "{",
        "{}",
        &review(json!({})).replace("/v1", "/v1beta1"),
        &review(json!({"operation": "X"})),
    ] {
        assert!(
            hooks
                .review("/", wrong)
                .await
                .unwrap_err()
                .to_string()
                .ends_with("(400)")
        );
    }
}
