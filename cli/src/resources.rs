//! Reads the resources on the command line as kubectl does: `pods,deploy`, `deploy/web` and `all`.

use std::collections::HashSet;

use kinformer::client::{ApiResource, Discovery};

use crate::Result;

/// What kubectl means by `all`, for a server whose discovery has no categories.
const ALL: [&str; 10] = [
    "pods",
    "replicationcontrollers",
    "services",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "horizontalpodautoscalers.autoscaling",
    "cronjobs.batch",
    "jobs.batch",
];

/// A resource that was asked for, or one object of it.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) api: ApiResource,
    pub(crate) name: Option<String>,
    /// Whether the version was spelled out, as in `deployments.v1.apps`.
    pub(crate) has_version: bool,
}

impl Wanted {
    /// All the objects of a resource.
    pub(crate) fn whole(api: &ApiResource) -> Self {
        Self {
            api: api.clone(),
            name: None,
            has_version: false,
        }
    }

    fn includes(&self, other: &Self) -> bool {
        is_same(&self.api, &other.api) && (self.name.is_none() || self.name == other.name)
    }
}

/// What these words ask for, in their order. No object is in two of the results.
pub(crate) fn resolve(discovery: &Discovery, words: &[String]) -> Result<Vec<Wanted>> {
    let mut all: Vec<Wanted> = Vec::new();
    for word in words {
        for wanted in resolve_word(discovery, word)? {
            if !all.iter().any(|earlier| earlier.includes(&wanted)) {
                all.retain(|earlier| !wanted.includes(earlier));
                all.push(wanted);
            }
        }
    }
    Ok(all)
}

fn resolve_word(discovery: &Discovery, word: &str) -> Result<Vec<Wanted>> {
    let (kind, name) = match word.split_once('/') {
        Some((kind, name)) if kind.is_empty() || name.is_empty() || name.contains('/') => {
            return Err(format!("{word:?} is not RESOURCE/NAME, such as deploy/web").into());
        }
        Some((kind, name)) => (kind, Some(name.to_owned())),
        None => (word, None),
    };
    let unknown = match discovery.resolve(kind) {
        Ok(api) if is_watchable(api) => {
            return Ok(vec![Wanted {
                api: api.clone(),
                name,
                has_version: kind.split('.').nth(1) == Some(api.resource().version()),
            }]);
        }
        Ok(api) => return Err(format!("{} cannot be listed and watched", api.resource()).into()),
        Err(unknown) => unknown,
    };
    let members = category(discovery, kind);
    match (members.is_empty(), name) {
        (true, _) => Err(unknown.into()),
        (false, Some(_)) => Err(format!("{kind:?} is several resources; name one before /").into()),
        (false, None) => Ok(members),
    }
}

fn category(discovery: &Discovery, name: &str) -> Vec<Wanted> {
    let is_known = discovery.resources().any(|api| api.is_in_category(name));
    let is_member = |api: &&ApiResource| match is_known {
        true => api.is_in_category(name),
        false => name == "all" && ALL.contains(&&*api.resource().to_string()),
    };
    (watchable(discovery).filter(is_member).map(Wanted::whole)).collect()
}

/// Every resource that an informer can follow, each in the version that the server prefers.
pub(crate) fn watchable(discovery: &Discovery) -> impl Iterator<Item = &ApiResource> {
    let mut seen = HashSet::new();
    (discovery.resources())
        .filter(move |&api| seen.insert((api.resource().group(), api.resource().plural())))
        .filter(|api| is_watchable(api))
}

pub(crate) fn is_watchable(api: &ApiResource) -> bool {
    api.supports("list") && api.supports("watch")
}

/// Whether both are the same resource, in whatever version.
pub(crate) fn is_same(a: &ApiResource, b: &ApiResource) -> bool {
    let (a, b) = (a.resource(), b.resource());
    (a.group(), a.plural()) == (b.group(), b.plural())
}
