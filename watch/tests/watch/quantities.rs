//! Quantities. The oracle in `conformance` compares many more with apimachinery.

use kinformer_watch::{ErrorKind, Quantity, from_json};

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn values_are_rounded_away_from_zero_and_saturate() {
    for (text, value, milli, float) in [
        ("-0.0Ki", 0, 0, 0.0),
        ("100m", 1, 100, 0.1),
        ("-1001u", -1, -2, -0.001001),
        ("1e-400", 1, 1, 1e-9),
        ("+.5Ki", 512, 512_000, 512.0),
        ("0.1Ki", 103, 102_400, 102.4),
        ("12E3", 12_000, 12_000_000, 12e3),
        ("1E", 1_000_000_000_000_000_000, i64::MAX, 1e18),
        ("-16Ei", -i64::MAX, i64::MIN, -(i64::MAX as f64)),
        (
            "9.99999999999999999999999999999e40",
            i64::MAX,
            i64::MAX,
            1e41,
        ),
        ("1e9223372036854775807", i64::MAX, i64::MAX, f64::INFINITY),
    ] {
        let q = quantity(text);
        assert_eq!(
            (q.value(), q.milli_value(), q.as_f64()),
            (value, milli, float),
            "{text}"
        );
    }
}

#[test]
fn quantities_compare_by_value_however_they_are_written() {
    let rising = [
        "-1e40", "-2", "-1", "-1n", "0", "1n", "999m", "1k", "1Ki", "8Ei", "1e30", "1e31",
    ];
    assert!(rising.map(quantity).is_sorted_by(|a, b| a < b));
    for (a, b) in [
        ("1.5Gi", "1536Mi"),
        ("1e3", "001000.0"),
        ("0.1n", "1n"),
        ("8Ei", "9Ei"),
    ] {
        assert_eq!(quantity(a), quantity(b));
    }
}

#[test]
fn text_and_numbers_deserialize_and_an_error_hides_the_value() {
    let read: Vec<Quantity> = from_json(br#"[" 2Ki ", 2048, -3, 0.1]"#).unwrap();
    assert_eq!(read, ["2Ki", "2Ki", "-3", "100m"].map(quantity));
    for bad in [
        "", "Mi", "1K", "1ki", "1.2.3", "1e", "1e1.5", "--1", "1 m", "٣",
    ] {
        let error = bad.parse::<Quantity>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidQuantity, "{bad}");
    }
    let error = from_json::<Vec<Quantity>>(br#"["secret"]"#)
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("[0]: invalid quantity") && !error.contains("secret"));
}
