//! Fetches the discovery documents. That takes two requests with aggregated discovery, and on an
//! older server one more for each API version.

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use http::Request;
use http::header::ACCEPT;
use kinformer_watch::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiResource, Discovery};
use crate::{Client, Error, ErrorKind, path};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const CONCURRENT_REQUESTS: usize = 16;

/// Go writes an empty list as null, or leaves it out.
type Items<T> = Option<Vec<T>>;

/// The answer at `/api` or `/apis`. Aggregated discovery sets `items`. An older server sets
/// `versions` at `/api`, and `groups` at `/apis`.
#[derive(Default, Deserialize)]
struct Root {
    items: Items<AggregatedGroup>,
    versions: Items<String>,
    groups: Items<LegacyGroup>,
}

#[derive(Deserialize)]
struct AggregatedGroup {
    metadata: Option<Metadata>,
    versions: Items<AggregatedVersion>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
}

#[derive(Deserialize)]
struct AggregatedVersion {
    version: String,
    resources: Items<Described>,
    freshness: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LegacyGroup {
    versions: Items<LegacyVersion>,
    preferred_version: Option<LegacyVersion>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct LegacyVersion {
    group_version: String,
}

#[derive(Deserialize)]
struct LegacyResources {
    resources: Items<Described>,
}

/// A resource, as either aggregated or legacy discovery describes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    #[serde(alias = "resource")]
    name: String,
    #[serde(alias = "singularResource")]
    singular_name: Option<String>,
    kind: Option<String>,
    response_kind: Option<ResponseKind>,
    namespaced: Option<bool>,
    scope: Option<String>,
    short_names: Items<String>,
    categories: Items<String>,
    verbs: Items<String>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: Option<String>,
}

pub(crate) async fn discover(client: &Client) -> Result<Discovery, Error> {
    let (core, groups) = future::try_join(root(client, "/api"), root(client, "/apis")).await?;
    let mut discovery = Discovery::default();
    let mut served = false;
    for root in [core, groups].into_iter().flatten() {
        served = true;
        discovery.add_aggregated(root.items.unwrap_or_default());
        let groups = root.groups.into_iter().flatten().flat_map(preferred_first);
        let versions: Vec<_> = root.versions.into_iter().flatten().chain(groups).collect();
        let mut answers = stream::iter(versions)
            .map(|name| async move { (legacy_resources(client, &name).await, name) })
            .buffered(CONCURRENT_REQUESTS);
        while let Some((resources, name)) = answers.next().await {
            discovery.add(name, resources);
        }
    }
    if !served {
        let message = "discovery: neither /api nor /apis exists; check the server's URL";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(discovery)
}

/// Whether a resource has namespaces, in one request. `None` if the server does not say.
pub(crate) async fn is_namespaced(client: &Client, resource: &Resource) -> Option<bool> {
    let all = legacy_resources(client, resource.api_version())
        .await
        .ok()?;
    let mut named = all?.into_iter().filter(|r| r.name == resource.plural());
    named.next()?.namespaced
}

pub(super) async fn has_kind(
    client: &Client,
    api_version: &str,
    kind: &str,
) -> Result<bool, Error> {
    let resources = match legacy_resources(client, api_version).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        answer => answer?,
    };
    let mut found = Discovery::default();
    found.add(api_version.into(), Ok(resources));
    Ok(found.resources().any(|api| api.kind() == kind))
}

impl Discovery {
    fn add_aggregated(&mut self, groups: Vec<AggregatedGroup>) {
        for group in groups {
            let name = group.metadata.and_then(|metadata| metadata.name);
            for version in group.versions.into_iter().flatten() {
                let api_version = match name.as_deref() {
                    None | Some("") => version.version,
                    Some(group) => format!("{group}/{}", version.version),
                };
                let resources = match version.freshness.as_deref() {
                    Some("Stale") => Err(Error::new(ErrorKind::Server, "its API service is down")),
                    _ => Ok(version.resources),
                };
                self.add(api_version, resources);
            }
        }
    }

    fn add(&mut self, api_version: String, resources: Result<Items<Described>, Error>) {
        match resources {
            Ok(resources) => {
                let resources = resources.into_iter().flatten();
                let resources = resources.filter_map(|described| described.complete(&api_version));
                self.resources.extend(resources);
            }
            Err(error) => {
                tracing::debug!(?api_version, %error, "left out of discovery");
                self.failures.push((api_version, error));
            }
        }
    }
}

impl Described {
    /// `None` for a subresource, and for an entry that is only there to hold subresources.
    fn complete(self, api_version: &str) -> Option<ApiResource> {
        let kind = self.kind.or_else(|| self.response_kind?.kind)?;
        if kind.is_empty() || self.name.contains('/') {
            return None;
        }
        let singular = self.singular_name.filter(|name| !name.is_empty());
        Some(ApiResource {
            resource: Resource::new(api_version, &self.name),
            singular: singular.unwrap_or_else(|| kind.to_ascii_lowercase()),
            kind,
            short_names: self.short_names.unwrap_or_default(),
            categories: self.categories.unwrap_or_default(),
            namespaced: (self.namespaced).unwrap_or(self.scope.as_deref() == Some("Namespaced")),
            verbs: self.verbs.unwrap_or_default(),
        })
    }
}

fn preferred_first(group: LegacyGroup) -> impl Iterator<Item = String> {
    let mut versions = group.versions.unwrap_or_default();
    versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
    versions.into_iter().map(|version| version.group_version)
}

/// Fetches `/api` or `/apis`. Returns `None` if that is not served, as `/api` is not by an
/// extension API server on its own.
async fn root(client: &Client, path: &str) -> Result<Option<Root>, Error> {
    match get(client, path, AGGREGATED).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

async fn legacy_resources(client: &Client, api_version: &str) -> Result<Items<Described>, Error> {
    let any = Resource::new(api_version, "");
    let (group, version) = (any.group(), any.version());
    let path = path::group_version(group, version)?;
    let list: LegacyResources = get(client, &path, "application/json").await?;
    Ok(list.resources)
}

async fn get<T: DeserializeOwned>(client: &Client, path: &str, accept: &str) -> Result<T, Error> {
    let fetch = async {
        let request = Request::get(path).header(ACCEPT, accept).body(Bytes::new());
        let request = request.map_err(|e| Error::caused_by(ErrorKind::InvalidRequest, &e))?;
        let body = client.document(request).await?;
        serde_json::from_slice(&body).map_err(|error| {
            Error::caused_by(ErrorKind::Decode, &error).context("not a discovery document")
        })
    };
    let answer = fetch.await;
    answer.map_err(|error| error.context(format_args!("discovery at {path}")))
}
