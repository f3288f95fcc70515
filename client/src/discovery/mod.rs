//! Discovery: which resources a server has, and which of them a name or a kind refers to. [`fetch`]
//! asks the server, and [`kinds`] repeats that to follow changes.

mod fetch;
mod kinds;

use kinformer_watch::Resource;

pub(crate) use self::fetch::is_namespaced;
pub use self::kinds::{KindEvent, Kinds};
use crate::{Client, Error, ErrorKind};

/// The resources that a server had when [`Client::discover`] asked.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// In the server's order of preference: the core group first, and each group's best version.
    resources: Vec<ApiResource>,
    failures: Vec<(String, Error)>,
}

/// One version of one resource, as the server describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiResource {
    resource: Resource,
    kind: String,
    singular: String,
    short_names: Vec<String>,
    categories: Vec<String>,
    namespaced: bool,
    verbs: Vec<String>,
}

impl Client {
    /// Asks the server which resources it has. An API version that is down, or takes over 20 s, is
    /// left out and named in [`Discovery::failures`].
    pub async fn discover(&self) -> Result<Discovery, Error> {
        fetch::discover(self, &mut fetch::Cache::default()).await
    }

    /// Asks whether the server has a kind. That takes one small request, about its API version alone.
    pub async fn has_kind(&self, api_version: &str, kind: &str) -> Result<bool, Error> {
        fetch::has_kind(self, api_version, kind).await
    }
}

impl ApiResource {
    /// The group, version and plural name.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The kind of its objects, such as `Pod`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// Whether it has `verb`, such as `watch`. This says nothing about permissions.
    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb)
    }

    /// Whether it belongs to a group of resources that kubectl takes by one name, such as `all`.
    pub fn is_in_category(&self, category: &str) -> bool {
        self.categories.iter().any(|known| known == category)
    }

    fn full_names(&self) -> [&str; 3] {
        [self.resource.plural(), &self.singular, &self.kind]
    }

    fn has_full_name(&self, name: &str) -> bool {
        (self.full_names().iter()).any(|known| known.eq_ignore_ascii_case(name))
    }

    fn has_short_name(&self, name: &str) -> bool {
        self.short_names.iter().any(|short| short == name)
    }
}

impl Discovery {
    /// Finds the resource that kubectl would choose for `name`.
    ///
    /// The name is a plural, singular, kind or short name, in upper or lower case, and may be
    /// followed by `.group` or `.version.group`: `cm`, `Pod`, `deployments.apps`,
    /// `deployments.v1.apps`. Where several resources match, the server's order of preference
    /// decides.
    pub fn resolve(&self, name: &str) -> Result<&ApiResource, Error> {
        let lower = name.to_ascii_lowercase();
        let (base, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
        let qualifiers: [&dyn Fn(&Resource) -> bool; 3] = [
            &|r| qualifier.split_once('.') == Some((r.version(), r.group())),
            &|r| qualifier.is_empty() || r.group() == qualifier,
            &|r| r.group().starts_with(qualifier),
        ];
        let found = qualifiers.iter().find_map(|fits| {
            let candidates = || self.resources.iter().filter(|api| fits(&api.resource));
            let by_full_name = candidates().find(|api| api.has_full_name(base));
            by_full_name.or_else(|| candidates().find(|api| api.has_short_name(base)))
        });
        found.ok_or_else(|| {
            self.unknown(&format!("resource {name:?}"), base, |api| {
                let (plural, version) = (api.resource.plural(), api.resource.version());
                match api.resource.group() {
                    "" => plural.into(),
                    group => format!("{plural}.{version}.{group}"),
                }
            })
        })
    }

    /// The resource whose objects have this `apiVersion` and `kind`. Of several, it is the one that
    /// can be listed.
    pub fn resolve_kind(&self, api_version: &str, kind: &str) -> Result<&ApiResource, Error> {
        let wanted = Resource::new(api_version, "");
        let found = self.resources.iter().find(|api| {
            let own = &api.resource;
            api.kind == kind && (own.group(), own.version()) == (wanted.group(), wanted.version())
        });
        found.ok_or_else(|| {
            self.unknown(&format!("kind {kind:?} in {api_version:?}"), kind, |api| {
                format!("{:?} in {:?}", api.kind, api.resource.api_version())
            })
        })
    }

    /// Every version of every resource, most preferred first. Subresources are left out.
    pub fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources.iter()
    }

    /// The API versions that the server lists but could not describe, each with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.failures.iter().map(|(name, error)| (&**name, error))
    }

    fn unknown(&self, what: &str, name: &str, spell: fn(&ApiResource) -> String) -> Error {
        let mut message = format!("the server has no {what}");
        if let Some(api) = self.nearest(&name.to_ascii_lowercase()) {
            message += &format!("; did you mean {}?", spell(api));
        }
        if !self.failures.is_empty() {
            let names: Vec<_> = self.failures().map(|(name, _)| name).take(10).collect();
            message += &format!(" (it could not describe {})", names.join(", "));
        }
        Error::new(ErrorKind::UnknownResource, message)
    }

    fn nearest(&self, name: &str) -> Option<&ApiResource> {
        let tolerance = (name.len() / 3).clamp(1, 2);
        let scored = self.resources.iter().filter_map(|api| {
            let names = api.full_names().into_iter();
            let close = names.filter(|known| known.len().abs_diff(name.len()) <= tolerance);
            let distance = close.map(|known| strsim::osa_distance(known, name)).min()?;
            (distance <= tolerance).then_some((distance, api))
        });
        Some(scored.min_by_key(|&(distance, _)| distance)?.1)
    }
}
