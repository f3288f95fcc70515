//! The `null` that Go writes for an unset field fits a type that lets the field be absent.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use kinformer_watch::{Codec, ErrorKind, Packed};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::*;

/// A line of the table.
#[derive(Clone, Copy, Debug)]
struct Step {
    number: u64,
    name: &'static str,
    ty: &'static str,
    flag: &'static str,
}

/// The fields of each message, by `apiVersion:Name`.
type Table = BTreeMap<&'static str, Vec<Step>>;

fn table() -> Table {
    let blocks = include_str!("../../../src/protobuf/table.txt").split("\n\n");
    let step = |line: &'static str| {
        let words: Vec<_> = line.split(' ').chain([""]).collect();
        Step {
            number: words[0].parse().unwrap(),
            name: words[1],
            ty: words[2],
            flag: words[3],
        }
    };
    let messages = blocks.skip(1).map(str::lines);
    (messages.map(|mut lines| (lines.next().unwrap(), lines.map(step).collect()))).collect()
}

/// Adds every way from a message to a list or map that is `null` when empty.
fn find_nullable(table: &Table, message: &str, way: &[Step], found: &mut Vec<Vec<Step>>) {
    for step in &table[message] {
        let inner = step.ty.trim_start_matches(['[', ']', '{', '}', '+']);
        let inner = match inner.contains(':') {
            true => inner.to_owned(),
            false => format!("{}:{inner}", message.split_once(':').unwrap().0),
        };
        let longer = [way, &[*step]].concat();
        if step.flag == "nullable" && step.ty.starts_with(['[', '{']) {
            found.push(longer.clone());
        }
        if table.contains_key(&*inner) && way.iter().all(|outer| outer.ty != step.ty) {
            find_nullable(table, &inner, &longer, found);
        }
    }
}

/// An object that has nothing but the way to an empty field, as Go writes it in each encoding.
fn encode(way: &[Step]) -> (Value, Vec<u8>) {
    let (last, outer) = way.split_last().unwrap();
    let innermost = (json!({last.name: null}), Vec::new());
    outer.iter().rev().fold(innermost, |(json, bytes), step| {
        let (json, bytes) = match &step.ty[..2] {
            "[]" => (json!({step.name: [json]}), bytes),
            "{}" => (
                json!({step.name: {"k": json}}),
                [field(1, "k"), field(2, bytes)].concat(),
            ),
            _ if step.flag == "inline" => (json, bytes),
            _ => (json!({step.name: json}), bytes),
        };
        (json, field(step.number, bytes))
    })
}

thread_local! {
    /// What is left of the way that `Follower` reads.
    static WAY: RefCell<Vec<Step>> = const { RefCell::new(Vec::new()) };
}

/// Reads as nested structs would whose last field is a `#[serde(default)]` list or map. It holds
/// whether it got as far as that field's struct, and found the field empty.
struct Follower(bool);

impl<'de> Deserialize<'de> for Follower {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let way = WAY.take();
        WAY.set(way[1..].to_vec());
        let result = deserializer.deserialize_struct("", &[], Level(way[0], way.len() == 1));
        WAY.set(way);
        result
    }
}

/// The field to read, and whether it is the last.
struct Level(Step, bool);

impl<'de> Visitor<'de> for Level {
    type Value = Follower;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a struct")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Follower, A::Error> {
        let (Self(step, is_last), mut found) = (self, None);
        while let Some(key) = map.next_key::<String>()? {
            if key != step.name {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            found = Some(match (&step.ty[..2], is_last) {
                ("[]", true) => map.next_value::<Vec<Value>>()?.is_empty(),
                (_, true) => map.next_value::<BTreeMap<String, Value>>()?.is_empty(),
                ("[]", _) => map.next_value::<Vec<Follower>>()?[0].0,
                ("{}", _) => map.next_value::<BTreeMap<String, Follower>>()?["k"].0,
                _ => map.next_value::<Follower>()?.0,
            });
        }
        Ok(Follower(found.unwrap_or(is_last)))
    }
}

/// Hides from the deserializer which type a value is for, as `flatten` does.
#[derive(Deserialize)]
#[serde(untagged)]
enum Buffered<T> {
    Only(T),
}

/// Gives `check` the object from each encoding, both whole and packed in each way.
fn in_every_form<T>(json: &Value, protobuf: &[u8], check: impl Fn(Result<&T, &Error>))
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    let json = json!({"type": "ADDED", "object": json}).to_string();
    let protobuf = event("ADDED", protobuf);
    for (encoding, mut body) in [
        (Encoding::Json, json.as_bytes()),
        (Encoding::Protobuf, &protobuf),
    ] {
        let mut decoder = Decoder::watch(encoding);
        let Ok(Some(Frame::Added(raw))) = decoder.decode(&mut body) else {
            panic!("no object in {json}");
        };
        check(raw.decode::<T>().as_deref());
        check(raw.decode::<Packed<T>>().unwrap().decode().as_ref());
        match Codec::<T>::default().packed().decode(&raw).unwrap() {
            Ok(object) => check(Ok(&Object::undecoded(&object))),
            Err(undecodable) => check(Err(undecodable.error())),
        }
    }
}

#[test]
fn null_fits_every_list_and_map_of_every_built_in_kind() {
    let (table, mut count) = (table(), 0);
    for (title, fields) in &table {
        if !fields
            .first()
            .is_some_and(|first| first.ty.ends_with("ObjectMeta"))
        {
            continue;
        }
        let ((api_version, kind), mut ways) = (title.split_once(':').unwrap(), Vec::new());
        find_nullable(&table, title, &[], &mut ways);
        for mut way in ways {
            let (mut json, bytes) = encode(&way);
            json["metadata"] = json!({"name": "a"});
            json["apiVersion"] = api_version.into();
            json["kind"] = kind.into();
            let protobuf = envelope(api_version, kind, &[named("a"), bytes]);
            way.retain(|step| step.flag != "inline");
            WAY.set(way);
            in_every_form(&json, &protobuf, |read| {
                assert_eq!(read.map(|Follower(fits)| *fits), Ok(true), "{json}");
            });
            in_every_form(&json, &protobuf, |read| {
                let fits = read.map(|Buffered::Only(Follower(fits))| *fits);
                assert_eq!(fits, Ok(true), "{json}");
            });
            count += 1;
        }
    }
    assert!(count > 200, "{count}");
}

#[test]
fn any_other_field_that_is_null_gets_its_default_and_is_never_made_up() {
    #[derive(Debug, Deserialize)]
    struct Pod<T> {
        status: Status<T>,
    }
    #[derive(Debug, Deserialize)]
    struct Status<T> {
        conditions: Vec<T>,
    }
    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Defaulted {
        #[serde(default = "never")]
        last_probe_time: String,
    }
    #[derive(Debug, Deserialize)]
    struct Required {
        #[serde(rename = "lastProbeTime")]
        _time: String,
    }
    fn never() -> String {
        "never".into()
    }
    let json = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"},
        "status": {"conditions": [{"lastProbeTime": null}]}});
    let status = message(3, &[message(2, &[field(3, "")])]);
    let protobuf = envelope("v1", "Pod", &[named("a"), status]);
    in_every_form::<Pod<Defaulted>>(&json, &protobuf, |pod| {
        assert_eq!(pod.unwrap().status.conditions[0].last_probe_time, "never");
    });
    in_every_form::<Pod<Required>>(&json, &protobuf, |pod| {
        let expected = "status.conditions[0]: missing field `lastProbeTime`";
        assert_eq!(pod.unwrap_err().to_string(), expected);
    });
}

#[test]
fn embedded_json_keeps_its_nulls_and_floats_and_is_never_misread() {
    #[derive(Debug, Deserialize)]
    struct Revision {
        metadata: Metadata,
        data: Value,
    }
    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        #[serde(default)]
        deletion_timestamp: String,
    }
    let encode = |data: &Value| {
        let json = json!({"apiVersion": "apps/v1", "kind": "ControllerRevision",
            "metadata": {"name": "a", "deletionTimestamp": null}, "data": data});
        let metadata = message(1, &[field(1, "a"), field(9, "")]);
        let data = message(2, &[field(1, data.to_string())]);
        (
            json,
            envelope("apps/v1", "ControllerRevision", &[metadata, data]),
        )
    };
    let data = json!({"name": null, "ratio": 1.0 / 11.0});
    let (json, protobuf) = encode(&data);
    in_every_form::<Revision>(&json, &protobuf, |revision| {
        let revision = revision.unwrap();
        assert_eq!(
            (&*revision.metadata.deletion_timestamp, &revision.data),
            ("", &data)
        );
    });
    let (json, protobuf) = encode(&json!({"$serde_json::private::RawValue": "{}"}));
    in_every_form::<Revision>(&json, &protobuf, |revision| {
        assert_eq!(revision.unwrap_err().kind(), ErrorKind::Undecodable);
    });
}

#[test]
fn a_reserved_key_in_a_protobuf_map_is_never_misread() {
    let key = "$serde_json::private::RawValue";
    let json = json!({"metadata": {"name": "a"}, "data": {key: "{}"}});
    let entry = message(2, &[field(1, key), field(2, "{}")]);
    let protobuf = envelope("v1", "ConfigMap", &[named("a"), entry]);
    in_every_form::<Value>(&json, &protobuf, |map| {
        assert_eq!(map.unwrap_err().kind(), ErrorKind::Undecodable);
    });
    in_every_form::<k8s_openapi::api::core::v1::ConfigMap>(&json, &protobuf, |map| {
        assert_eq!(map.unwrap().data.as_ref().unwrap()[key], "{}");
    });
}
