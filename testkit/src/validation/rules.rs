//! Holds a custom resource to its CRD's schema: types, `required`, `enum`, bounds and patterns.

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::{FieldErrors, lists, member_path};
use crate::json::text;
use crate::schema::{ListType, Schema};

#[derive(Default)]
pub(super) struct Check {
    pub(super) errors: FieldErrors,
}

impl Check {
    /// `old` is what the stored object has in the same place. An update may keep a wrong value as it
    /// is, which Kubernetes calls ratcheting.
    pub(super) fn value(
        &mut self,
        schema: Schema<'_>,
        path: &str,
        old: Option<&Value>,
        new: &Value,
    ) {
        if !schema.is_declared() || old == Some(new) {
            return;
        }
        let types: &[&str] = match schema.get("x-kubernetes-int-or-string") == true {
            true => &["integer", "string"],
            false => &[text(schema.get("type"))],
        };
        let is_nullable = new.is_null() && schema.takes_null();
        if !is_nullable && !types.iter().any(|wanted| has_type(new, wanted)) {
            let types = types.join(" or ");
            return self.refuse(path, format!("Invalid value: must be of type {types}"));
        }
        let allowed = schema.get("enum");
        let is_new = |one: &Value| match (one.as_f64(), new.as_f64()) {
            (Some(one), Some(new)) => one == new,
            _ => one == new && !new.is_null(),
        };
        if allowed
            .as_array()
            .is_some_and(|all| !all.iter().any(is_new))
        {
            self.refuse(
                path,
                format!("Unsupported value: supported values: {allowed}"),
            );
        }
        match new {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::Number(number) => self.number(schema, path, number.as_f64().unwrap_or_default()),
            Value::String(string) => self.string(schema, path, string),
            Value::Array(items) => self.list(schema, path, old, items),
            Value::Object(members) => self.object(schema, path, old, members),
        }
        self.alternatives(schema, path, new);
    }

    fn number(&mut self, schema: Schema<'_>, path: &str, number: f64) {
        for (keyword, exclusive, sign, words) in [
            ("minimum", "exclusiveMinimum", 1.0, "greater than"),
            ("maximum", "exclusiveMaximum", -1.0, "less than"),
        ] {
            let is_exclusive = schema.get(exclusive) == true;
            if let Some(bound) = schema.get(keyword).as_f64()
                && (sign * number < sign * bound || is_exclusive && number == bound)
            {
                let or_equal = if is_exclusive { "" } else { " or equal to" };
                self.refuse(
                    path,
                    format!("Invalid value: should be {words}{or_equal} {bound}"),
                );
            }
        }
        if let Some(factor) = schema.get("multipleOf").as_f64() {
            // 0.3 is a multiple of 0.1, although their floats do not divide.
            let times = number / factor;
            if (times - times.round()).abs() > 1e-9 {
                self.refuse(
                    path,
                    format!("Invalid value: should be a multiple of {factor}"),
                );
            }
        }
    }

    fn string(&mut self, schema: Schema<'_>, path: &str, string: &str) {
        self.size(schema, path, "Length", string.chars().count());
        // regex-lite reads Go's syntax, but for Unicode classes. A pattern with one is not checked.
        if let Some(pattern) = schema.get("pattern").as_str()
            && Regex::new(pattern).is_ok_and(|regex| !regex.is_match(string))
        {
            self.refuse(path, format!("Invalid value: should match '{pattern}'"));
        }
    }

    fn list(&mut self, schema: Schema<'_>, path: &str, old: Option<&Value>, items: &[Value]) {
        self.size(schema, path, "Items", items.len());
        // Only keys tell which stored item a new one stands for.
        let has_keys = matches!(schema.list_type(), ListType::Map(_));
        let old = old.and_then(Value::as_array).filter(|_| has_keys);
        for (n, item) in items.iter().enumerate() {
            let identity = lists::identify(schema, item);
            let old =
                (old.into_iter().flatten()).find(|old| lists::identify(schema, old) == identity);
            self.value(schema.item(), &format!("{path}[{n}]"), old, item);
        }
    }

    fn object(
        &mut self,
        schema: Schema<'_>,
        path: &str,
        old: Option<&Value>,
        members: &Map<String, Value>,
    ) {
        self.size(schema, path, "Properties", members.len());
        let required = schema.get("required").as_array().into_iter().flatten();
        for name in required
            .map(text)
            .filter(|name| !members.contains_key(*name))
        {
            self.refuse(&member_path(path, name), "Required value".into());
        }
        for (name, member) in members {
            let old = old.and_then(|old| old.get(name));
            self.value(schema.member(name), &member_path(path, name), old, member);
        }
    }

    /// `measure` completes the keywords, as in `minLength` and `maxLength`.
    fn size(&mut self, schema: Schema<'_>, path: &str, measure: &str, size: usize) {
        let [min, max] = ["min", "max"].map(|end| schema.get(&format!("{end}{measure}")).as_u64());
        if let Some(min) = min.filter(|min| *min > size as u64) {
            self.refuse(path, format!("Invalid value: min{measure} is {min}"));
        }
        if let Some(max) = max.filter(|max| *max < size as u64) {
            let class = if measure == "Length" {
                "Too long"
            } else {
                "Too many"
            };
            self.refuse(path, format!("{class}: max{measure} is {max}"));
        }
    }

    fn alternatives(&mut self, schema: Schema<'_>, path: &str, value: &Value) {
        for keyword in ["allOf", "anyOf", "oneOf", "not"] {
            let fits = schema.alternatives(keyword).map(|alternative| {
                let mut check = Self::default();
                check.value(alternative, path, None, value);
                check.errors.is_empty()
            });
            let fits = Vec::from_iter(fits);
            let count = fits.iter().filter(|fits| **fits).count();
            let holds = match keyword {
                "allOf" => count == fits.len(),
                "anyOf" => count >= 1,
                "oneOf" => count == 1,
                _ => count == 0,
            };
            if !holds && !fits.is_empty() {
                self.refuse(
                    path,
                    format!("Invalid value: breaks the schema's `{keyword}`"),
                );
            }
        }
    }

    fn refuse(&mut self, path: &str, why: String) {
        self.errors.push((path.into(), why));
    }
}

/// Whether a value has an OpenAPI type. Every value has the type `""`.
pub(super) fn has_type(value: &Value, wanted: &str) -> bool {
    match wanted {
        "array" => value.is_array(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "object" => value.is_object(),
        "string" => value.is_string(),
        _ => true,
    }
}
