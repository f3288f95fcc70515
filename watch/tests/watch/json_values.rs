//! JSON decodes to what serde_json gives, whichever way a type asks for it.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use kinformer_watch::{Object, from_json};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "0", "-7", "1.5e3", "18446744073709551615", "1e999",
    r#""""#, r#""A""#, r#""a longer string é""#, r#""\u0041""#, r#""\ud83d\ude00\n""#, r#""\ud83d""#,
    r#""\"é\\\/\b\f\n\r\t""#, r#""\\""#, r#""\né\u0041""#, r#"{"k:{\"a\":\"é\"}":1}"#,
    "[]", "[ 1 , 2 ]", "[1,2,3]", r#"[1,"a"]"#, "[[1],[],[2,3]]", r#"["]",null]"#,
    "{}", r#"{"A":null}"#, r#"{"B":1}"#, r#"{"C":{"x":1}}"#, r#"{"B":1,"A":null}"#,
    r#"{"1":2}"#, r#"{"true":2}"#, r#"{"\u0078" : 1}"#, r#"{"x":1,"x":2}"#, r#"{"x":"1","y":2}"#,
    r#"{"x":1,"y":[{"z":"}"}]}"#, r#"{"type":"C","x":1}"#,
];

const BROKEN: &[&str] = &[
    "nul",
    "nullx",
    "01",
    "1.",
    "\"\t\"",
    r#""\x""#,
    r#""\né\é""#,
    "\"\\n\t\"",
    "[1,]",
    "[,1]",
    "[1 2]",
    "[1}",
    r#"{"x"}"#,
    r#"{"x" 1}"#,
    r#"{"x":1,}"#,
    "{1:2}",
    r#"{"x":1 "y":2}"#,
];

#[derive(Debug, Deserialize)]
struct Holder<T> {
    value: T,
}

fn document(value: &str) -> String {
    format!(r#"{{"metadata":{{"name":"a"}},"value":{value},"after":1}}"#)
}

/// `null` is what that value must be read as, if not as serde_json reads it.
fn agree<T: DeserializeOwned + Debug + Send + Sync + 'static>(null: Option<&str>) {
    let mut accepted = 0;
    for value in VALUES {
        let text = document(value);
        let ours = Object::<Holder<T>>::from_json(text.as_bytes()).ok();
        let read = |text: &str| serde_json::from_str::<Holder<T>>(text).ok();
        let theirs = match (*value, null) {
            ("null", Some(empty)) => read(&document(empty)),
            _ => read(&text),
        };
        accepted += usize::from(theirs.is_some());
        assert_eq!(
            format!("{:?}", ours.as_ref().map(|holder| &holder.value)),
            format!("{:?}", theirs.map(|holder| holder.value)),
            "{value} as {}",
            std::any::type_name::<T>()
        );
    }
    assert!(accepted > 0, "{}", std::any::type_name::<T>());
}

#[test]
#[expect(dead_code, reason = "the fields are compared through Debug")]
fn every_shape_of_type_gets_what_serde_json_gives() {
    #[derive(Debug, Deserialize)]
    struct Plain {
        x: u8,
    }
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        x: u8,
    }
    #[derive(Debug, Deserialize)]
    struct Flat {
        x: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    enum External {
        A,
        B(u8),
        C { x: u8 },
    }
    #[derive(Debug, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        C { x: u8 },
    }
    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(i64),
        Text(String),
        List(Vec<u8>),
    }
    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
    struct Newtype(String);

    macro_rules! check {
        ($null:expr; $($type:ty),* $(,)?) => {$(agree::<$type>($null);)*};
    }
    check!(
        None; Value, IgnoredAny, Box<RawValue>, Option<Box<RawValue>>,
        (), bool, u8, i64, u64, i128, f64, char, String, Option<String>, Newtype,
        [u8; 2], (u8, String), Plain, Option<Plain>, Strict, Flat, External, Internal, Untagged,
    );
    check!(Some("[]"); Vec<Box<RawValue>>, Vec<u8>, Vec<Vec<u8>>, Vec<Option<String>>);
    check!(
        Some("{}"); BTreeMap<String, u8>, BTreeMap<u8, u8>, BTreeMap<bool, u8>, BTreeMap<char, u8>,
        BTreeMap<Newtype, u8>, BTreeMap<External, Value>, BTreeMap<Option<String>, u8>,
    );
}

#[test]
fn a_type_that_swallows_errors_goes_on_after_the_value() {
    /// As `serde_with::DefaultOnError` does.
    #[derive(Debug)]
    struct Lenient<T>(Option<T>);
    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lenient<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Ok(Self(T::deserialize(deserializer).ok()))
        }
    }
    fn check<T: DeserializeOwned + Debug + PartialEq>() {
        // Half a surrogate pair is broken text, which no type can swallow.
        for value in VALUES.iter().filter(|value| **value != r#""\ud83d""#) {
            let alone = from_json::<T>(value.as_bytes()).ok();
            let (lenient, after): (Lenient<T>, u8) =
                from_json(format!("[{value},7]").as_bytes()).unwrap();
            assert_eq!((lenient.0, after), (alone, 7), "{value}");
        }
    }
    check::<u8>();
    check::<String>();
    check::<(u8, u8)>();
    check::<Vec<Vec<u8>>>();
    check::<BTreeMap<u8, u8>>();
    for broken in ["[1,]", "[,1]", "[nul]", "[1.]"] {
        assert!(from_json::<Vec<Lenient<u8>>>(broken.as_bytes()).is_err());
    }
}

#[test]
fn a_value_that_is_taken_must_be_valid_json() {
    for value in BROKEN {
        let decoded = Object::<Holder<Value>>::from_json(document(value).as_bytes());
        assert!(decoded.is_err(), "{value}");
    }
}

#[test]
fn vectors_have_no_spare_capacity() {
    let pod = Object::<Pod>::from_json(include_bytes!("../fixtures/pod-mesh.json")).unwrap();
    let containers = &pod.spec.as_ref().unwrap().containers;
    assert_eq!(containers.capacity(), containers.len());
    for variables in containers.iter().filter_map(|c| c.env.as_ref()) {
        assert_eq!(variables.capacity(), variables.len());
    }
}
