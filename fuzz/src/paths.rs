//! A path reads the same from protobuf as from JSON, and the same as a plain walk of the tree.

use std::collections::BTreeSet;
use std::fmt;

use kinformer_watch::{Decoder, Encoding, FieldPath, Object, Packed};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::assert_printable;
use crate::object::RESERVED;
use crate::protobuf::as_event;
use crate::stream::read;

type Subject = Object<Packed<Value>>;

/// The first line is read as a path, and the rest as a protobuf object.
pub fn paths(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let path = text.parse::<FieldPath>().inspect_err(assert_printable).ok();
    if let Some(path) = &path {
        assert!(!path.to_string().contains(char::is_control));
        assert_eq!(path.to_string().parse().as_ref(), Ok(path));
    }
    let event = as_event(parts.next().unwrap_or_default());
    read(Decoder::watch(Encoding::Protobuf), &event, |raw| {
        let Ok(packed) = raw.decode::<Packed<Value>>() else {
            return;
        };
        let from_protobuf = path.as_ref().map(|path| path.get_all::<Value>(&packed));
        let Ok(Distinct(true)) = packed.view() else {
            return;
        };
        let json = packed.decode().expect("it has been read").to_string();
        let twin = compare_paths(&packed, json.as_bytes());
        let from_json = path.as_ref().map(|path| path.get_all::<Value>(&twin));
        // That JSON has its keys sorted, which can change the order of a map's values.
        let [ours, theirs] = [from_protobuf, from_json].map(|found| {
            found.map(|found| {
                found.map(|all| all.iter().map(Value::to_string).collect::<BTreeSet<_>>())
            })
        });
        assert_eq!(ours, theirs);
    });
}

/// Checks every path that `json` has, in it and in the same object as protobuf. Returns it packed.
pub fn compare_paths(protobuf: &Subject, json: &[u8]) -> Subject {
    let twin = Subject::from_json(json).expect("the JSON of an object");
    assert_eq!(FieldPath::differences(protobuf, &twin), Ok(Vec::new()));
    let check = |path: &str, expected: Vec<&Value>| {
        let parsed: FieldPath = path.parse().expect("a valid path");
        for object in [protobuf, &twin] {
            let found = parsed.get_all::<Value>(object).expect(path);
            assert!(found.iter().eq(expected.clone()), "{path}");
        }
    };
    walk("", &twin.decode().expect("JSON"), 0, &check);
    twin
}

fn walk(path: &str, value: &Value, depth: usize, check: &dyn Fn(&str, Vec<&Value>)) {
    fn present<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
        values.into_iter().filter(|v| !v.is_null()).collect()
    }
    if depth > 0 {
        check(path, present([value]));
    }
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                let key = Value::from(&**key);
                walk(&format!("{path}[{key}]"), member, depth + 1, check);
            }
        }
        Value::Array(elements) => {
            check(&format!("{path}[*]"), present(elements));
            check(&format!("{path}[{}]", elements.len()), Vec::new());
            for (position, element) in elements.iter().enumerate() {
                walk(&format!("{path}[{position}]"), element, depth + 1, check);
            }
            let fields = elements.first().and_then(Value::as_object);
            for (key, wanted) in fields.into_iter().flatten().filter(|f| f.1.is_string()) {
                let text = |v: &Value| v.as_str().map_or_else(|| v.to_string(), String::from);
                let has = |e: &&Value| !e[key].is_null() && text(&e[key]) == text(wanted);
                let path = format!("{path}[{}={wanted}]", Value::from(&**key));
                check(&path, elements.iter().filter(has).collect());
            }
        }
        _ => {}
    }
}

/// Whether every object's keys are distinct, and none is reserved. A `Value` keeps the last of two
/// equal keys where a path finds the first, and may be refused a reserved one.
struct Distinct(bool);

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(true))
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Distinct {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    scalars! {
        visit_unit() visit_bool(bool) visit_str(&str) visit_i64(i64) visit_u64(u64) visit_f64(f64)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(Self(is_distinct)) = elements.next_element()? {
            self.0 &= is_distinct;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        let mut keys = BTreeSet::new();
        while let Some((key, Self(is_distinct))) = members.next_entry::<String, _>()? {
            self.0 &= !key.starts_with(RESERVED) && keys.insert(key) && is_distinct;
        }
        Ok(self)
    }
}
