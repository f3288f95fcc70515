//! Flattens an object into a map from each field's path to its value, with paths as `managedFields`
//! spells them. Comparing two such outlines tells which fields a write changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::json::to_json;
use crate::schema::{ListType, Schema};

/// Steps as `managedFields` spells them: `f:name`, `k:{"port":80}` or `v:"value"`.
pub(super) type Path = Vec<String>;

pub(super) struct Outline<'a> {
    places: BTreeMap<Path, Place<'a>>,
    problem: Option<String>,
}

struct Place<'a> {
    value: &'a Value,
    /// Whether it has no parts that could be owned: it is a scalar, or atomic.
    is_leaf: bool,
    /// Whether the schema names it, unlike a list's item or a map's entry.
    is_field: bool,
    /// Whether several items of a list have this key.
    is_repeated: bool,
}

pub(super) struct Changes {
    /// Added, or given another value.
    pub(super) written: BTreeSet<Path>,
    pub(super) removed: BTreeSet<Path>,
}

/// A member or an item that has an identity of its own.
pub(super) struct Part<'s, 'v> {
    pub(super) step: String,
    pub(super) schema: Schema<'s>,
    pub(super) value: &'v Value,
    is_field: bool,
}

/// The members of an object, or the items of a list. `None` for a scalar or an atomic value, which
/// is owned and replaced whole.
pub(super) fn parts<'s, 'v>(schema: Schema<'s>, value: &'v Value) -> Option<Vec<Part<'s, 'v>>> {
    match value {
        Value::Object(members) if !schema.is_atomic_map() => {
            let parts = members.iter().map(|(name, value)| Part {
                step: format!("f:{name}"),
                schema: schema.member(name),
                value,
                is_field: schema.field(name).is_some(),
            });
            Some(parts.collect())
        }
        Value::Array(items) => {
            let (identity, schema) = (schema.list_type(), schema.item());
            let part = |value| Part {
                step: item_step(&identity, schema, value),
                schema,
                value,
                is_field: false,
            };
            (!matches!(identity, ListType::Atomic)).then(|| items.iter().map(part).collect())
        }
        _ => None,
    }
}

/// The path step that names a list item. A key field that is left out counts with its default, as a
/// port's `protocol` does.
fn item_step(identity: &ListType<'_>, schema: Schema<'_>, item: &Value) -> String {
    let ListType::Map(names) = identity else {
        return format!("v:{}", to_json(item));
    };
    let keys = names.iter().filter_map(|name| {
        let default = Some(schema.member(name).default()).filter(|value| !value.is_null());
        Some((*name, item.get(name).or(default)?))
    });
    let keys: BTreeMap<_, _> = keys.collect();
    format!("k:{}", to_json(&keys))
}

impl<'a> Outline<'a> {
    pub(super) fn of(schema: Schema<'_>, object: &'a Value) -> Self {
        let mut outline = Self {
            places: BTreeMap::new(),
            problem: None,
        };
        outline.enter(&mut Vec::new(), parts(schema, object).unwrap_or_default());
        outline
    }

    fn enter(&mut self, path: &mut Path, all: Vec<Part<'_, 'a>>) {
        for part in all {
            path.push(part.step);
            if *path != ["f:metadata", "f:managedFields"] {
                let inner = parts(part.schema, part.value);
                let place = Place {
                    value: part.value,
                    is_leaf: inner.is_none(),
                    is_field: part.is_field,
                    is_repeated: self.places.contains_key(path),
                };
                let is_item = path.last().is_some_and(|step| !step.starts_with("f:"));
                if is_item && part.value.is_null() {
                    self.problem = Some(format!("{}: an item is null", describe(path)));
                } else if self.places.insert(path.clone(), place).is_some() {
                    self.problem = Some(format!(
                        "{}: duplicate entries for this key",
                        describe(path)
                    ));
                } else if path.last().is_some_and(|step| step == "k:{}") {
                    self.problem =
                        Some(format!("{}: an item omits its key fields", describe(path)));
                }
                self.enter(path, inner.unwrap_or_default());
            }
            path.pop();
        }
    }

    /// Why the object cannot be applied, if it cannot.
    pub(super) fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// The paths that applying this object takes ownership of. A declared field that only holds
    /// other fields, such as `spec`, is not among them.
    pub(super) fn claims(&self) -> impl Iterator<Item = &Path> {
        let is_claim = |place: &Place<'_>| {
            place.is_leaf
                || !place.is_field
                || place.value.as_object().is_some_and(|map| map.is_empty())
        };
        self.places
            .iter()
            .filter(move |(_, place)| is_claim(place))
            .map(|(path, _)| path)
    }

    /// The paths, and each field on the way to one. Such a field stays while anything in it is owned.
    pub(super) fn with_parents<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> BTreeSet<Path> {
        let mut all = BTreeSet::new();
        for path in paths {
            let parents = (1..path.len()).map(|length| &path[..length]);
            let fields =
                parents.filter(|parent| self.places.get(*parent).is_some_and(|p| p.is_field));
            all.extend(fields.chain([&path[..]]).map(<[String]>::to_vec));
        }
        all
    }

    pub(super) fn compare(&self, new: &Self) -> Changes {
        let written = new.places.iter().filter(|(path, place)| {
            self.places
                .get(*path)
                .is_none_or(|old| old.differs_itself(place))
        });
        let removed = self
            .places
            .keys()
            .filter(|path| !new.places.contains_key(*path));
        Changes {
            written: written.map(|(path, _)| path.clone()).collect(),
            removed: removed.cloned().collect(),
        }
    }
}

impl Place<'_> {
    /// Whether this place itself counts as changed, rather than only its members or items. A `null`
    /// that becomes a map or list with content does not: the new parts are the change.
    fn differs_itself(&self, other: &Self) -> bool {
        let has_parts = |place: &Self| {
            !place.is_leaf
                && place.value.as_object().is_none_or(|map| !map.is_empty())
                && place.value.as_array().is_none_or(|items| !items.is_empty())
        };
        let is_value = |place: &Self| place.is_leaf && !place.value.is_null();
        self.is_repeated != other.is_repeated
            || (is_value(self) || is_value(other) || !has_parts(self) && !has_parts(other))
                && self.value != other.value
    }
}

/// A path as the server's errors write it: `.spec.ports[port=80,protocol="TCP"].name`.
pub(super) fn describe(path: &[String]) -> String {
    let steps = path.iter().map(|step| match step.split_at_checked(2) {
        Some(("f:", name)) => format!(".{name}"),
        Some(("k:", keys)) => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            let keys: Vec<_> = keys
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            format!("[{}]", keys.join(","))
        }
        Some((_, value)) => format!("[={value}]"),
        None => step.clone(),
    });
    steps.collect()
}
