//! An OpenAPI schema, of a built-in kind or from a CRD: how its values merge, default and are pruned.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::catalog;
use crate::json::text;

const OBJECT_META: &str = "ObjectMeta";

/// A place in a schema. Where nothing is declared, objects take any member and lists are atomic.
#[derive(Clone, Copy)]
pub(crate) struct Schema<'a> {
    /// The schema at this place, and then the type that its `$ref` names. The first to have a
    /// keyword wins.
    layers: [&'a Value; 2],
    /// Whether it is a whole object, whose `apiVersion`, `kind` and `metadata` need no declaring.
    is_resource: bool,
}

/// How the items of a list are told apart, as in `x-kubernetes-list-type`.
pub(crate) enum ListType<'a> {
    /// They are not: the list is one value.
    Atomic,
    /// By their value.
    Set,
    /// By these members.
    Map(Vec<&'a str>),
}

impl<'a> Schema<'a> {
    const ANYTHING: Self = Self {
        layers: [&Value::Null; 2],
        is_resource: false,
    };

    pub(crate) fn of_resource(schema: &'a Value) -> Self {
        Self {
            is_resource: true,
            ..Self::new(schema)
        }
    }

    fn new(own: &'a Value) -> Self {
        let named = own["$ref"].as_str().and_then(catalog::find);
        Self {
            layers: [own, named.unwrap_or(&Value::Null)],
            is_resource: own["x-kubernetes-embedded-resource"] == true,
        }
    }

    pub(crate) fn get(self, keyword: &str) -> &'a Value {
        let found = self.layers.into_iter().find_map(|layer| layer.get(keyword));
        found.unwrap_or(&Value::Null)
    }

    /// The schema of a member that is declared by name.
    pub(crate) fn field(self, name: &str) -> Option<Self> {
        static METADATA: LazyLock<Value> = LazyLock::new(|| json!({"$ref": OBJECT_META}));
        match name {
            "metadata" if self.is_resource => Some(Self::new(&METADATA)),
            "apiVersion" | "kind" if self.is_resource => Some(Self::ANYTHING),
            _ => self.get("properties").get(name).map(Self::new),
        }
    }

    pub(crate) fn member(self, name: &str) -> Self {
        (self.field(name)).unwrap_or_else(|| Self::new(self.get("additionalProperties")))
    }

    pub(crate) fn item(self) -> Self {
        Self::new(self.get("items"))
    }

    /// The schemas under a keyword that has several, such as `oneOf`, or just one, such as `not`.
    pub(crate) fn alternatives(self, keyword: &str) -> impl Iterator<Item = Self> {
        let all = match self.get(keyword) {
            Value::Null => &[],
            Value::Array(all) => &all[..],
            one => std::slice::from_ref(one),
        };
        all.iter().map(Self::new)
    }

    /// Whether anything is said about this place, or about what is in it.
    pub(crate) fn is_declared(self) -> bool {
        self.layers[0].is_object()
    }

    pub(crate) fn default(self) -> &'a Value {
        self.get("default")
    }

    /// Whether an object here is one value, which has one owner and is replaced whole.
    pub(crate) fn is_atomic_map(self) -> bool {
        self.get("x-kubernetes-map-type") == "atomic"
    }

    /// How server-side apply tells items apart.
    pub(crate) fn list_type(self) -> ListType<'a> {
        let keys = self.get("x-kubernetes-list-map-keys").as_array();
        match text(self.get("x-kubernetes-list-type")) {
            "map" => ListType::Map(keys.into_iter().flatten().map(text).collect()),
            "set" => ListType::Set,
            "atomic" => ListType::Atomic,
            _ => self.patch_list_type(),
        }
    }

    /// How a strategic merge patch tells items apart. Unlike an apply, it uses at most one key.
    pub(crate) fn patch_list_type(self) -> ListType<'a> {
        let merges = text(self.get("x-kubernetes-patch-strategy")).contains("merge");
        match self.get("x-kubernetes-patch-merge-key").as_str() {
            _ if !merges => ListType::Atomic,
            Some(key) => ListType::Map(vec![key]),
            None => ListType::Set,
        }
    }

    /// Removes the members that the schema lacks, and returns their paths.
    pub(crate) fn prune(self, value: &mut Value) -> Vec<String> {
        let mut unknown = Vec::new();
        self.prune_at("", value, false, &mut unknown);
        unknown
    }

    /// `is_open` says that a list around this value keeps unknown fields.
    fn prune_at(self, path: &str, value: &mut Value, is_open: bool, unknown: &mut Vec<String>) {
        let is_open = is_open || self.get("x-kubernetes-preserve-unknown-fields") == true
            // Any object is wrong here, which is for validation to say.
            || self.get("x-kubernetes-int-or-string") == true;
        match value {
            Value::Array(items) => {
                for (n, item) in items.iter_mut().enumerate() {
                    self.item()
                        .prune_at(&format!("{path}[{n}]"), item, is_open, unknown);
                }
            }
            Value::Object(members) => members.retain(|name, member| {
                let path = || {
                    if path.is_empty() {
                        name.clone()
                    } else {
                        format!("{path}.{name}")
                    }
                };
                let is_known =
                    self.field(name).is_some() || !self.get("additionalProperties").is_null();
                if is_known && (member.is_object() || member.is_array()) {
                    self.member(name).prune_at(&path(), member, false, unknown);
                } else if !is_known && !is_open {
                    unknown.push(path());
                }
                is_known || is_open
            }),
            _ => {}
        }
    }

    /// Fills in defaults. A `null` gets one too, unless its field is nullable.
    pub(crate) fn fill(self, value: &mut Value) {
        if value.is_null() && !self.takes_null() {
            *value = self.default().clone();
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.item().fill(item)),
            Value::Object(members) => {
                let fields = self.get("properties").as_object();
                for (name, field) in fields.into_iter().flat_map(Map::iter) {
                    if let (Some(default), false) =
                        (field.get("default"), members.contains_key(name))
                    {
                        members.insert(name.clone(), default.clone());
                    }
                }
                members
                    .iter_mut()
                    .for_each(|(name, member)| self.member(name).fill(member));
            }
            // Go writes the float 2.0 as `2`.
            Value::Number(number) if number.is_f64() && self.get("type") == "integer" => {
                let whole = number.as_f64().and_then(|f| f.to_string().parse().ok());
                *number = whole.map_or_else(|| number.clone(), |whole: i64| whole.into());
            }
            _ => {}
        }
    }

    /// Removes the members that are `null`, unless their field is nullable.
    pub(crate) fn drop_nulls(self, value: &mut Value) {
        match value {
            Value::Array(items) => (items.iter_mut()).for_each(|item| self.item().drop_nulls(item)),
            Value::Object(members) => members.retain(|name, member| {
                let schema = self.member(name);
                schema.drop_nulls(member);
                !member.is_null() || schema.takes_null()
            }),
            _ => {}
        }
    }

    pub(crate) fn takes_null(self) -> bool {
        !self.is_declared() || self.get("nullable") == true
    }
}
