//! The decoder on JSON: a real server's responses, and what no server should send.

use k8s_openapi::api::core::v1::Pod;
use kinformer_watch::*;
use serde_json::{Value, json};

const POD: &str = include_str!("../fixtures/pod-mesh.json");
const WATCH_LIST: &str = include_str!("../fixtures/watchlist-success.json");
const LIST: &str = include_str!("../fixtures/list-paginated.json");
const CUSTOM_LIST: &str = include_str!("../fixtures/crd-list.json");

fn watch() -> Decoder {
    Decoder::watch(Encoding::Json)
}

fn list() -> Decoder {
    Decoder::list(Encoding::Json)
}

fn added(object: &str) -> String {
    format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", object.trim())
}

/// Every frame as a value, and how the response ended.
fn frames(mut decoder: Decoder, body: &str, size: usize) -> (Vec<Value>, Result<(), ErrorKind>) {
    let mut frames = Vec::new();
    let object = |raw: RawObject<'_>| match raw.decode::<Value>() {
        Ok(object) => (*object).clone(),
        Err(error) => json!(format!("{:?}", error.kind())),
    };
    for mut chunk in body.as_bytes().chunks(size) {
        while let Ok(Some(frame)) = decoder.decode(&mut chunk) {
            frames.push(match frame {
                Frame::Added(raw) => object(raw),
                Frame::Modified(raw) => json!({"modified": object(raw)}),
                Frame::Nameless(error) => json!(error.to_string()),
                other => json!(format!("{other:?}")),
            });
        }
    }
    (frames, decoder.finish().map_err(|error| error.kind()))
}

fn with_first<R>(mut decoder: Decoder, body: &str, read: impl FnOnce(RawObject<'_>) -> R) -> R {
    match decoder.decode(&mut body.as_bytes()) {
        Ok(Some(Frame::Added(raw))) => read(raw),
        other => panic!("{other:?}"),
    }
}

#[test]
fn any_chunking_key_order_and_whitespace_give_the_same_frames() {
    for (decoder, body) in [
        (watch as fn() -> _, WATCH_LIST),
        (list, CUSTOM_LIST),
        (watch, &added(POD)),
    ] {
        let expected = frames(decoder(), body, usize::MAX);
        assert!(expected.1.is_ok() && expected.0[0]["metadata"]["name"].is_string());
        // A `Value` sorts its keys, so `object` comes before `type`.
        let pretty: String = body
            .lines()
            .map(|line| format!("\r\n {:#}", line.parse::<Value>().unwrap()))
            .collect();
        for size in (1..70).chain([1000, 4096, usize::MAX]) {
            assert_eq!(frames(decoder(), body, size), expected);
            assert_eq!(frames(decoder(), &pretty, size), expected);
        }
    }
}

#[test]
fn a_watch_list_ends_at_its_annotated_bookmark() {
    let (mut decoder, mut body, mut marks) = (watch(), WATCH_LIST.as_bytes(), Vec::new());
    while let Some(frame) = decoder.decode(&mut body).unwrap() {
        if let Frame::Bookmark(mark) = frame {
            marks.push(format!(
                "{} {}",
                mark.resource_version(),
                mark.ends_initial_events()
            ));
        }
    }
    assert_eq!(marks, ["209 true", "210 false"]);
}

#[test]
fn bookmarks_and_errors_need_not_fit_the_type() {
    let (frames, end) = frames(
        watch(),
        include_str!("../fixtures/watch-pod-bookmark.json"),
        7,
    );
    assert!(
        end.is_ok()
            && frames
                .last()
                .unwrap()
                .as_str()
                .unwrap()
                .starts_with("Bookmark")
    );
    let mut body = &include_bytes!("../fixtures/watch-too-old-rv.json")[..];
    assert!(matches!(watch().decode(&mut body), Ok(Some(Frame::Error(s))) if s.is_expired()));
}

#[test]
fn a_list_item_equals_the_same_object_in_a_watch() {
    let item = POD.replacen(r#""kind":"Pod","apiVersion":"v1","#, "", 1);
    let body = format!(r#"{{"kind":"PodList","apiVersion":"v1","items":[{item}]}}"#);
    let read = |raw: RawObject<'_>| (raw.digest(), raw.decode::<Value>().unwrap());
    let listed = with_first(list(), &body, read);
    assert_eq!(listed, with_first(watch(), &added(POD), read));
    let changed = added(&POD.replacen("Running", "Runninh", 1));
    assert_ne!(listed.0, with_first(watch(), &changed, read).0);
}

#[test]
fn a_list_ends_with_its_version_and_token() {
    let (mut decoder, mut body) = (list(), LIST.as_bytes());
    let meta = loop {
        if let Frame::ListEnd(meta) = decoder.decode(&mut body).unwrap().unwrap() {
            break meta;
        }
    };
    let expected = &LIST.parse::<Value>().unwrap()["metadata"];
    assert_eq!(
        meta.resource_version().unwrap().as_str(),
        expected["resourceVersion"]
    );
    assert_eq!(meta.continue_token().unwrap(), expected["continue"]);
}

#[test]
fn only_a_list_is_an_empty_list() {
    for body in [
        r#"{"items":null}"#,
        r#"{"items":[ ]}"#,
        r#"{"kind":"PodList"}"#,
    ] {
        assert_eq!(frames(list(), body, 3).1, Ok(()), "{body}");
    }
    for body in [
        "{}",
        r#"{"kind":"Status"}"#,
        r#"{"kind":"Table","metadata":{},"rows":[]}"#,
        r#"{"items":[{"id":1}]}"#,
        r#"{"items":{}}"#,
        r#"{"items":[]}x"#,
        "<html>",
    ] {
        assert_eq!(
            frames(list(), body, 3).1,
            Err(ErrorKind::Malformed),
            "{body}"
        );
    }
}

#[test]
fn the_header_agrees_with_a_full_decode() {
    let pod = Object::<Pod>::from_json(POD.as_bytes()).unwrap();
    let (header, metadata) = (pod.header(), &pod.metadata);
    assert_eq!(header.key().namespace(), metadata.namespace.as_deref());
    assert_eq!(Some(header.uid()), metadata.uid.as_deref());
    assert_eq!(*header.labels(), metadata.labels.iter().flatten().collect());
    assert_eq!(Some(header.generation()), metadata.generation);
    let owner = &metadata.owner_references.as_ref().unwrap()[0];
    assert_eq!(
        header.controller().map(|o| (o.name(), o.uid())),
        Some((&*owner.name, &*owner.uid))
    );
    assert!(!header.is_deleting());
}

#[test]
fn identity_is_unescaped_and_never_taken_from_a_nested_object() {
    let json = br#"{"a":{"metadata":{"name":"no"}},"b":"\"metadata\":{\\","metad\u0061ta":
        {"annotations":{"name":"no"},"name":"caf\u00e9","deletionTimestamp":"2026-01-01T00:00:00Z"}}"#;
    let object = Object::<Value>::from_json(json).unwrap();
    assert_eq!(object.key().to_string(), "café");
    assert!(object.header().is_deleting());
}

#[test]
fn managed_fields_are_cut_wherever_they_stand() {
    let fields = r#""managedFields" : [{"k:{\"a\":1}":{}}]"#;
    for metadata in [
        format!(r#"{{ {fields} , "name":"a","uid":"u"}}"#),
        format!(r#"{{"name":"a" , {fields},"uid":"u"}}"#),
        format!(r#"{{"name":"a","uid":"u",{fields} }}"#),
    ] {
        let event = added(&format!(r#"{{"metadata":{metadata},"managedFields":1}}"#));
        let cut = with_first(watch(), &event, |raw| {
            raw.without_managed_fields().decode::<Value>()
        });
        assert_eq!(
            *cut.unwrap(),
            json!({"metadata": {"name": "a", "uid": "u"}, "managedFields": 1})
        );
    }
}

#[test]
fn a_response_cut_anywhere_is_truncated() {
    let event = WATCH_LIST.lines().next().unwrap();
    for (decoder, body) in [(watch as fn() -> _, event), (list, LIST.trim())] {
        for end in 1..body.len() {
            assert_eq!(
                frames(decoder(), &body[..end], 50).1,
                Err(ErrorKind::Truncated)
            );
        }
    }
}

#[test]
fn an_event_cut_short_does_not_swallow_the_next_ones() {
    let event = WATCH_LIST.lines().next().unwrap();
    for end in 1..event.len() {
        let body = format!("{}\n{event}\n{event}\n", &event[..end]);
        assert_eq!(
            frames(watch(), &body, 50),
            (vec![], Err(ErrorKind::Malformed)),
            "{end}"
        );
    }
}

#[test]
fn garbage_is_malformed() {
    for body in [
        "404 page not found",
        "[]",
        r#"{"type":"ADDED"}"#,
        r#"{"type":"RENAMED","object":{}}"#,
        &added("null"),
        &added("7"),
        &added(r#"{"error":"no route"}"#),
        &added(r#"{"kind":"Status","metadata":{},"code":500}"#),
        &added(r#"{"metadata":{"resourceVersion":"7"},"rows":[],"kind":"Table"}"#),
        &added(r#"{"metadata":{"name":7}}"#),
    ] {
        assert_eq!(
            frames(watch(), body, 5),
            (vec![], Err(ErrorKind::Malformed)),
            "{body}"
        );
    }
}

#[test]
fn an_object_without_a_name_is_reported_and_the_rest_is_read() {
    let named = r#"{"metadata":{"name":"a"}}"#;
    for (nameless, identity) in [
        (r#"{"metadata":{}}"#, ""),
        (r#"{"kind":"Pod"}"#, ""),
        (
            r#"{"metadata":{"name":"","namespace":"shop","uid":"u","resourceVersion":"7"}}"#,
            r#" (namespace "shop", uid "u", resourceVersion "7")"#,
        ),
    ] {
        let mut bodies = vec![(
            list as fn() -> _,
            format!(r#"{{"items":[{nameless},{named}]}}"#),
        )];
        for verb in ["ADDED", "MODIFIED", "DELETED"] {
            bodies.push((
                watch,
                added(nameless).replace("ADDED", verb) + &added(named),
            ));
        }
        for (decoder, body) in bodies {
            let (frames, end) = frames(decoder(), &body, 5);
            assert_eq!(end, Ok(()), "{body}");
            let message = format!("malformed response: an object has no metadata.name{identity}");
            assert_eq!(frames[0], message);
            assert_eq!(frames[1]["metadata"]["name"], "a");
        }
    }
}

#[test]
fn the_size_limit_is_exact_and_needs_no_end() {
    let size = POD.trim().len();
    for chunk in [100, usize::MAX] {
        assert_eq!(
            frames(watch().max_object_size(size), &added(POD), chunk).1,
            Ok(())
        );
        let end = frames(watch().max_object_size(size - 1), &added(POD), chunk).1;
        assert_eq!(end, Err(ErrorKind::TooLarge));
    }
    for endless in ["[", "1", "\"\\"] {
        let body = format!("{{\"other\":{}", endless.replace('\\', "\\\\")) + &"1".repeat(2000);
        assert_eq!(
            frames(list().max_object_size(1000), &body, 64).1,
            Err(ErrorKind::TooLarge)
        );
    }
}

#[test]
fn nesting_past_the_limit_fails_that_object_alone() {
    let nested = |depth: usize| {
        let spec = "[".repeat(depth - 1) + &"]".repeat(depth - 1);
        added(&format!(r#"{{"metadata":{{"name":"a"}},"spec":{spec}}}"#))
    };
    let body = nested(1_000_000) + &nested(Decoder::MAX_DEPTH + 1) + &nested(Decoder::MAX_DEPTH);
    let (frames, end) = frames(watch(), &body, 4096);
    assert_eq!(
        (&frames[0], &frames[1], end),
        (&json!("TooDeep"), &json!("TooDeep"), Ok(()))
    );
    assert!(frames[2]["spec"].is_array());
}

#[test]
fn the_deepest_allowed_schema_fits_a_small_stack() {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
    let levels = Decoder::MAX_DEPTH - 2;
    let schema = r#"{"not":"#.repeat(levels) + "{}" + &"}".repeat(levels);
    let json = format!(r#"{{"metadata":{{"name":"a"}},"not":{schema}}}"#);
    let decode = move || Object::<JSONSchemaProps>::from_json(json.as_bytes()).unwrap();
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let has_not = thread.spawn(move || decode().not.is_some()).unwrap();
    assert!(has_not.join().unwrap());
}

#[test]
fn a_wrong_type_names_the_field_but_not_the_value() {
    let decode = |object: &str| {
        with_first(watch(), &added(object), |raw| {
            Codec::<Pod>::default().decode(&raw)
        })
    };
    let rejected =
        decode(r#"{"metadata":{"name":"a"},"spec":{"priority":"hunter2, expected \"x"}}"#);
    assert_eq!(
        rejected.unwrap().unwrap_err().error().to_string(),
        "spec.priority: invalid type: string, expected i32"
    );
    let rejected = decode(r#"{"metadata":{"name":"a","labels":[]}}"#)
        .unwrap()
        .unwrap_err();
    assert_eq!(rejected.header().key().name(), "a");

    for broken in [
        r#"{"metadata":{"name":"a"},"spec":{"hostPID":tru}}"#,
        r#"{"metadata":{"name":"a"},"metadata":{}}"#,
    ] {
        assert_eq!(decode(broken).unwrap_err().kind(), ErrorKind::Malformed);
    }
}

#[test]
fn finalizers_of_the_wrong_type_do_not_keep_an_object_out_of_the_cache() {
    for (finalizers, names) in [
        (json!(["a", "b"]), &["a", "b"][..]),
        (json!([0.5, "a", true, {"b": ["c"]}, "d"]), &["a", "d"]),
        (json!("a"), &[]),
        (json!({"a": "b"}), &[]),
        (json!(7), &[]),
        (json!(null), &[]),
    ] {
        let sent = json!({"metadata": {"finalizers": finalizers, "generation": 3, "name": "x"}});
        let object = Object::<Value>::from_json(sent.to_string().as_bytes()).unwrap();
        assert_eq!(*object, sent);
        assert_eq!(object.header().finalizers().collect::<Vec<_>>(), names);
        assert_eq!(object.header().generation(), 3);
    }
}
