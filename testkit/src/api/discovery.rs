//! The paths that name no resource: legacy discovery, the version, and health.

use http::StatusCode;
use serde_json::{Value, json};

use super::Reply;
use crate::resource::Resource;
use crate::state::State;

const VERBS: [&str; 8] = [
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "update",
    "watch",
];

impl State {
    pub(super) fn discover(&self, path: &str) -> Reply {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let document = match segments.as_slice() {
            ["healthz" | "livez" | "readyz"] => return Reply::text(StatusCode::OK, "ok"),
            ["version"] => {
                Some(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0+testkit"}))
            }
            ["api"] => Some(
                json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
            ),
            ["apis"] => {
                let names = distinct(self.storage.resources().map(|resource| &*resource.group));
                let groups: Vec<_> = names.iter().filter_map(|name| self.group(name)).collect();
                Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
            }
            ["apis", name] => self.group(name).map(|mut group| {
                json_patch::merge(&mut group, &json!({"kind": "APIGroup", "apiVersion": "v1"}));
                group
            }),
            ["api", version] => self.resource_list("", version),
            ["apis", group, version] => self.resource_list(group, version),
            _ => None,
        };
        document.map_or_else(Reply::page_not_found, |json| {
            Reply::json(StatusCode::OK, json.to_string())
        })
    }

    fn group(&self, name: &str) -> Option<Value> {
        let members = self
            .storage
            .resources()
            .filter(|r| r.group == name && !name.is_empty());
        let mut versions = distinct(members.map(|resource| &*resource.version));
        versions.sort_by_key(|version| (std::cmp::Reverse(priority(version)), *version));
        let describe =
            |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
        let versions: Vec<_> = versions.into_iter().map(describe).collect();
        Some(json!({"name": name, "preferredVersion": versions.first()?, "versions": versions}))
    }

    fn resource_list(&self, group: &str, version: &str) -> Option<Value> {
        let members: Vec<_> = self
            .storage
            .resources()
            .filter(|r| r.group == group && r.version == version)
            .collect();
        Some(json!({
            "kind": "APIResourceList",
            "apiVersion": "v1",
            "groupVersion": members.first()?.api_version,
            "resources": members.iter().flat_map(|resource| entries(resource)).collect::<Vec<_>>(),
        }))
    }
}

/// The resource, and its status subresource if it has one.
fn entries(resource: &Resource) -> Vec<Value> {
    let entry = |name: &str, singular: &str, verbs: &[&str]| {
        json!({
            "name": name,
            "singularName": singular,
            "namespaced": resource.namespaced,
            "kind": resource.kind,
            "verbs": verbs,
        })
    };
    let mut entries = vec![entry(&resource.plural, &resource.singular, &VERBS)];
    if !resource.short_names.is_empty() {
        entries[0]["shortNames"] = json!(resource.short_names);
    }
    if resource.has_status {
        entries.push(entry(
            &format!("{}/status", resource.plural),
            "",
            &["get", "patch", "update"],
        ));
    }
    entries
}

/// Stable outranks beta, and beta alpha; then the higher number wins. Other names come last.
fn priority(version: &str) -> Option<(u8, u32, u32)> {
    let version = version.strip_prefix('v')?;
    for (rank, stage) in [(0, "alpha"), (1, "beta")] {
        if let Some((major, minor)) = version.split_once(stage) {
            return Some((rank, major.parse().ok()?, minor.parse().ok()?));
        }
    }
    Some((2, version.parse().ok()?, 0))
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for name in names {
        if !seen.contains(&name) {
            seen.push(name);
        }
    }
    seen
}
