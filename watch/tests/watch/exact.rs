//! Decoding changes no value. `conformance/install` also runs this file from a crate outside the
//! workspace, with none of serde_json's features and with all that change what it reads.

use std::collections::BTreeMap;

use kinformer_watch::{Decoder, ErrorKind, FieldPath, Object, Packed, from_json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

#[derive(Debug, Deserialize)]
struct Field<T> {
    value: T,
}

#[derive(Debug, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Only(T),
}

#[derive(Debug, Deserialize)]
enum Tagged<T> {
    #[serde(rename = "value")]
    Only(T),
}

/// Reads `value` as a `T` in each place where a type can be, and by each way to decode.
fn everywhere<T: DeserializeOwned + Send + Sync + 'static>(value: &str) -> [Result<T, String>; 8] {
    let member = format!(r#"{{"value":{value}}}"#).into_bytes();
    let object = format!(r#"{{"metadata":{{"name":"a"}},"value":{value}}}"#);
    let packed = Object::<Packed<Field<T>>>::from_json(object.as_bytes()).unwrap();
    let path: FieldPath = "value".parse().unwrap();
    [
        from_json(value.as_bytes()),
        from_json::<Field<T>>(&member).map(|field| field.value),
        from_json::<Flattened<Field<T>>>(&member).map(|flat| flat.inner.value),
        from_json::<Untagged<Field<T>>>(&member).map(|Untagged::Only(field)| field.value),
        from_json::<Tagged<T>>(&member).map(|Tagged::Only(value)| value),
        from_json::<BTreeMap<u8, T>>(format!(r#"{{"1":{value}}}"#).as_bytes())
            .map(|mut map| map.remove(&1).unwrap()),
        packed.decode().map(|field| field.value),
        path.get(&packed).map(Option::unwrap),
    ]
    .map(|result| result.map_err(|error| error.to_string()))
}

#[test]
fn a_float_is_read_to_its_last_bit() {
    // A fixed sequence of bit patterns, so that the outside crate needs no generator.
    let bits = (1..1000_u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let any = bits.map(f64::from_bits).filter(|float| float.is_finite());
    let ratios = (1..1000).map(|n| 1.0 / f64::from(n));
    for float in any.chain(ratios).chain([-0.0, 5e-324, f64::MAX, 1e21]) {
        // Go writes either form, depending on the exponent.
        for text in [format!("{float}"), format!("{float:e}")] {
            for read in everywhere::<f64>(&text) {
                assert_eq!(read.map(f64::to_bits), Ok(float.to_bits()), "{text}");
            }
            for read in everywhere::<Value>(&text) {
                let written = read.unwrap().to_string();
                assert_eq!(written.parse().map(f64::to_bits), Ok(float.to_bits()));
            }
        }
    }
    // By way of an `f64`, this would be rounded twice.
    assert_eq!(from_json(b"7.038531e-26"), Ok(7.038_531e-26_f32));
}

#[test]
fn an_integer_is_exact_or_refused() {
    for integer in [i64::MIN, -(1 << 53) - 1, (1 << 53) + 1, i64::MAX] {
        let text = integer.to_string();
        assert_eq!(everywhere(&text), [(); 8].map(|()| Ok(integer)));
        assert_eq!(everywhere(&text), [(); 8].map(|()| Ok(json!(integer))));
    }
    let largest = u64::MAX.to_string();
    assert_eq!(everywhere(&largest), [(); 8].map(|()| Ok(u64::MAX)));

    let wide = "123456789012345678901234567891";
    assert_eq!(
        from_json(wide.as_bytes()),
        Ok(wide.parse::<i128>().unwrap())
    );
    assert_eq!(from_json(wide.as_bytes()), Ok(wide.parse::<f64>().unwrap()));
    for read in everywhere::<Value>(wide) {
        assert!(read.unwrap_err().ends_with("would be rounded"));
    }
    for read in everywhere::<Value>("1e999") {
        assert!(read.unwrap_err().ends_with("number out of range"));
    }
    assert!(from_json::<f32>(b"1e39").is_err());
}

const RESERVED: [&str; 4] = [
    "$serde_json::private::RawValue",
    "$serde_json::private::Number",
    r"\u0024serde_json::private::RawValue",
    r"$serde_json:\u003aprivate::Numbe\u0072",
];

#[test]
fn a_map_is_never_read_as_the_json_inside_one_of_its_strings() {
    for key in RESERVED {
        let map = format!(r#"{{"{key}":"7"}}"#);
        for read in everywhere::<Value>(&map) {
            assert!(read.unwrap_err().contains("a key starts with $serde_json"));
        }
        let numbers = everywhere::<serde_json::Number>(&map);
        assert!(numbers.iter().all(Result::is_err));
        let flattened = everywhere::<Flattened<Value>>(&map);
        assert!(flattened.iter().all(Result::is_err));
        // serde_json looks only at a map's first key, but a buffer may give them in any order.
        for read in everywhere::<Value>(&format!(r#"{{"a":1,"{key}":"7"}}"#)) {
            assert!(read.is_err() || read.unwrap().as_object().unwrap().len() == 2);
        }
        let nested = format!(r#"{{"metadata":{{"name":"a"}},"spec":[{{"{key}":"7"}}]}}"#);
        let error = Object::<Value>::from_json(nested.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Undecodable);
        assert!(error.to_string().starts_with("spec[0]: "), "{error}");
    }
}

#[test]
fn a_reserved_key_is_data_to_a_map_of_strings_and_nothing_to_a_struct() {
    for key in RESERVED {
        let map = format!(r#"{{"{key}":"7","value":"8"}}"#).into_bytes();
        let strings: BTreeMap<String, String> = from_json(&map).unwrap();
        assert!(
            strings
                .keys()
                .next()
                .unwrap()
                .starts_with("$serde_json::private::")
        );
        assert_eq!(from_json::<Field<String>>(&map).unwrap().value, "8");
    }
}

#[test]
fn loose_json_may_have_space_around_it_and_nothing_else() {
    assert_eq!(from_json(b" \n-1.5e1\t"), Ok(-15.0));
    assert_eq!(from_json(b" null "), Ok(None::<bool>));
    for broken in [
        "", " ", "1 2", "{} {}", "tru", "truer", "-", "1e", "+1", "[", "\"a",
    ] {
        let error = from_json::<Value>(broken.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed, "{broken}");
    }
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    from_json::<Value>(nested(Decoder::MAX_DEPTH).as_bytes()).unwrap();
    for deep in [nested(Decoder::MAX_DEPTH + 1), "[".repeat(100_000)] {
        let error = from_json::<Value>(deep.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooDeep);
    }
}
