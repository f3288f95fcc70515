//! Keys, versions, selectors and statuses.

use std::cmp::Ordering::*;

use kinformer_watch::*;

#[test]
fn public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Object<()>, Change<()>, Codec<()>, Decoder, Error, Frame<'_>)>();
}

#[test]
fn versions_compare_by_magnitude_or_not_at_all() {
    let compare = |a, b| ResourceVersion::from(a).compare(&ResourceVersion::from(b));
    assert_eq!(compare("9", "10"), Some(Less));
    assert_eq!(compare("10", "10"), Some(Equal));
    assert_eq!(
        compare("100000000000000000000000000001", "18446744073709551615"),
        Some(Greater)
    );
    for odd in ["", "0", "01", "-1", "1a", "١"] {
        assert_eq!(
            (compare(odd, "1"), compare("1", odd)),
            (None, None),
            "{odd}"
        );
    }
}

#[test]
fn a_key_keeps_its_parts_apart() {
    assert_ne!(Key::new("ab", "c"), Key::new("a", "bc"));
    assert_eq!(Key::from("shop/web"), Key::new("shop", "web"));
    assert_eq!(Key::from("node-1").namespace(), None);
    assert_eq!(Key::new("a", "\x1b[2J").to_string(), "a/\\u{1b}[2J");
}

#[test]
fn labels_are_sorted_and_the_last_value_wins() {
    let labels = Labels::from_iter([("b", "1"), ("a", ""), ("b", "2")]);
    assert_eq!(labels.iter().collect::<Vec<_>>(), [("a", ""), ("b", "2")]);
}

#[test]
fn label_selectors_match_as_on_the_server() {
    let labels = Labels::from_iter([("app", "web"), ("n", "5"), ("in", ""), ("a.io/b", "c")]);
    for (text, expected) in [
        ("", true),
        (" app == web , a.io/b ", true),
        ("app!=web", false),
        ("other!=web", true),
        ("other notin (web)", true),
        ("other=", false),
        ("in in ()", true),
        ("app in (db,,web)", true),
        ("!app", false),
        ("n>4,n<6", true),
        ("n>5", false),
        ("app<1", false),
    ] {
        let selector: LabelSelector = text.parse().unwrap();
        assert_eq!(selector.matches(&labels), expected, "{text}");
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
}

#[test]
fn a_bad_label_selector_is_refused_with_its_position() {
    for (text, offset) in [
        ("a===b", 3),
        ("a,", 2),
        ("!a=b", 2),
        ("a in b", 5),
        ("A.io/b", 0),
        ("a>x", 2),
        ("a=-b", 2),
    ] {
        let error = text.parse::<LabelSelector>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSelector);
        assert!(
            error.to_string().contains(&format!("offset {offset},")),
            "{error}"
        );
    }
}

#[test]
fn field_selectors_keep_escaped_values() {
    let selector: FieldSelector = r"b!=x,,a==1\,2\=\\".parse().unwrap();
    assert_eq!(selector.to_string(), r"a=1\,2\=\\,b!=x");
    assert!(selector.matches(|_| r"1,2=\"));
    assert!(!selector.matches(|_| "x"));
    for bad in ["a", "a=b=c", r"a=\n", r"a=\"] {
        assert!(bad.parse::<FieldSelector>().is_err(), "{bad}");
    }
}

#[test]
fn any_error_body_becomes_one_printable_line() {
    let page = Status::from_response(502, b"<html>\n  Bad \x1b[31mgateway\n</html>");
    assert_eq!(
        page.to_string(),
        "<html> Bad \\u{1b}[31mgateway </html> (502)"
    );

    let body = br#"{"message":"Timeout: Too large resource version: 9, current: 2",
        "reason":"Timeout","details":{"retryAfterSeconds":1},"code":504}"#;
    let status = Status::from_response(504, body);
    assert!(status.is_version_too_large() && !status.is_expired());
    assert_eq!(status.retry_after().unwrap().as_secs(), 1);
}
