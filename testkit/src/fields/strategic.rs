//! Strategic merge patches: merge patches whose lists merge by a key, and their `$` directives.

use serde_json::{Map, Value};

use crate::Error;
use crate::json::text;
use crate::schema::{ListType, Schema};

pub(crate) fn patch(schema: Schema<'_>, old: &Value, patch: &Value) -> Result<Value, Error> {
    let Some(changes) = patch.as_object() else {
        return Ok(patch.clone());
    };
    let mut members = match text(&patch["$patch"]) {
        "" | "merge" => old.as_object().cloned().unwrap_or_default(),
        "replace" => Map::new(),
        "delete" => return Ok(Map::new().into()),
        other => return Err(Error::bad_request(format!("unknown patch type: {other}"))),
    };
    if let Some(kept) = patch["$retainKeys"].as_array() {
        members.retain(|name, _| kept.iter().any(|kept| kept == name));
    }
    for (name, change) in changes.iter().filter(|(name, _)| !is_directive(name)) {
        let (schema, old) = (
            schema.member(name),
            members.remove(name).unwrap_or_default(),
        );
        let new = match change {
            Value::Null => continue,
            Value::Array(items) => patch_list(schema, &old, items)?.into(),
            _ => self::patch(schema, &old, change)?,
        };
        members.insert(name.clone(), new);
    }
    for (directive, given) in changes {
        let (Some((verb, name)), Some(given)) = (directive.split_once('/'), given.as_array())
        else {
            continue;
        };
        let (identity, before) = (schema.member(name).patch_list_type(), items(&old[name]));
        match (verb, members.get_mut(name).and_then(Value::as_array_mut)) {
            ("$deleteFromPrimitiveList", Some(items)) => items.retain(|item| !given.contains(item)),
            ("$setElementOrder", Some(items)) => *items = arrange(&identity, items, given, before),
            _ => {}
        }
    }
    Ok(members.into())
}

fn patch_list(schema: Schema<'_>, old: &Value, changes: &[Value]) -> Result<Vec<Value>, Error> {
    let identity = schema.patch_list_type();
    let (directives, changes): (Vec<_>, Vec<_>) = changes
        .iter()
        .cloned()
        .partition(|item| item.get("$patch").is_some());
    if matches!(identity, ListType::Atomic)
        || directives.iter().any(|item| item["$patch"] == "replace")
    {
        return Ok(changes);
    }
    if directives
        .iter()
        .chain(&changes)
        .any(|item| key(&identity, item).is_null())
    {
        return Err(Error::unclassified(
            "an item of the patch does not contain its merge key",
        ));
    }
    let mut before = items(old).to_vec();
    before.retain(|item| position(&identity, &directives, item).is_none());
    let mut merged = before.clone();
    for change in &changes {
        match position(&identity, &merged, change) {
            Some(at) => merged[at] = patch(schema.item(), &merged[at], change)?,
            None => merged.push(patch(schema.item(), &Value::Null, change)?),
        }
    }
    Ok(arrange(&identity, &merged, &changes, &before))
}

/// Orders a merged list. The items that `order` names come in that order. Each other item stays
/// ahead of the named ones that it preceded in `before`. A new item was not in `before`, so none is
/// put ahead of it for that reason.
fn arrange(
    identity: &ListType<'_>,
    items: &[Value],
    order: &[Value],
    before: &[Value],
) -> Vec<Value> {
    let (mut named, others): (Vec<_>, Vec<_>) = items
        .iter()
        .partition(|item| position(identity, order, item).is_some());
    named.sort_by_key(|item| position(identity, order, item));
    let (mut arranged, mut others) = (Vec::new(), others.into_iter().peekable());
    for item in named {
        let was_at = position(identity, before, item);
        while let Some(other) = others.next_if(|other| position(identity, before, other) < was_at) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.into_iter().chain(others).cloned().collect()
}

fn position(identity: &ListType<'_>, list: &[Value], item: &Value) -> Option<usize> {
    list.iter()
        .position(|other| key(identity, other) == key(identity, item))
}

fn key<'a>(identity: &ListType<'_>, item: &'a Value) -> &'a Value {
    match identity {
        ListType::Map(names) => &item[names[0]],
        ListType::Set | ListType::Atomic => item,
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_directive(name: &str) -> bool {
    [
        "$patch",
        "$retainKeys",
        "$setElementOrder/",
        "$deleteFromPrimitiveList/",
    ]
    .iter()
    .any(|d| name.starts_with(d))
}
