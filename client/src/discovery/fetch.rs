//! Fetches the discovery documents. That takes two requests with aggregated discovery, and on an
//! older server one more for each API version.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Request, StatusCode};
use kinformer_watch::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{ApiResource, Discovery};
use crate::client::read_document;
use crate::{Client, Error, ErrorKind, path};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
/// One dead extension server may stand behind dozens of API versions, and they must time out together.
const CONCURRENT_REQUESTS: usize = 100;
/// How long one API version may hold up the others. kubectl allows 32 s, but the default timeout of
/// our command is 30 s.
const VERSION_DEADLINE: Duration = Duration::from_secs(20);

/// The last answers at `/api` and `/apis`, for a caller that asks again and again.
#[derive(Debug, Default)]
pub(super) struct Cache([Option<Tagged>; 2]);

#[derive(Debug)]
struct Tagged {
    etag: HeaderValue,
    discovery: Discovery,
}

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

pub(super) async fn discover(client: &Client, cache: &mut Cache) -> Result<Discovery, Error> {
    let Cache([core, groups]) = cache;
    let both = future::try_join(root(client, "/api", core), root(client, "/apis", groups));
    match both.await? {
        (Some(mut all), Some(groups)) => {
            all.resources.extend(groups.resources);
            all.failures.extend(groups.failures);
            Ok(all)
        }
        (core, groups) => core.or(groups).ok_or_else(|| {
            let message = "discovery: neither /api nor /apis exists; check the server's URL";
            Error::new(ErrorKind::NotFound, message)
        }),
    }
}

/// All that is under `/api` or `/apis`. Returns `None` if that is not served, as `/api` is not by an
/// extension API server on its own.
async fn root(
    client: &Client,
    path: &str,
    cached: &mut Option<Tagged>,
) -> Result<Option<Discovery>, Error> {
    let known = cached.as_ref().map(|cached| &cached.etag);
    let (root, etag) = match get::<Root>(client, path, AGGREGATED, known).await {
        Ok(answer) => answer,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            let is_same =
                (error.status()).is_some_and(|s| s.code() == StatusCode::NOT_MODIFIED.as_u16());
            let same = cached.as_ref().filter(|_| is_same).ok_or(error)?;
            return Ok(Some(same.discovery.clone()));
        }
    };
    // A legacy document only names API versions, so its tag says nothing of their resources.
    let etag = etag.filter(|_| root.items.is_some());
    let mut discovery = Discovery::default();
    discovery.add_aggregated(root.items.unwrap_or_default());
    let groups = root.groups.into_iter().flatten().flat_map(preferred_first);
    let versions = root.versions.into_iter().flatten().chain(groups);
    discovery.add_legacy(client, versions.collect()).await;
    *cached = etag.map(|etag| Tagged {
        etag,
        discovery: discovery.clone(),
    });
    Ok(Some(discovery))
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

    async fn add_legacy(&mut self, client: &Client, api_versions: Vec<String>) {
        let ask = |(rank, name): (usize, String)| async move {
            let answer = timeout(VERSION_DEADLINE, legacy_resources(client, &name)).await;
            let late = || format!("no answer within {VERSION_DEADLINE:?}");
            let answer = answer.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, late())));
            (rank, name, answer)
        };
        let answers = stream::iter(api_versions).enumerate().map(ask);
        let mut answers: Vec<_> = answers
            .buffer_unordered(CONCURRENT_REQUESTS)
            .collect()
            .await;
        answers.sort_by_key(|&(rank, ..)| rank);
        for (_, name, answer) in answers {
            self.add(name, answer);
        }
    }

    fn add(&mut self, api_version: String, resources: Result<Items<Described>, Error>) {
        match resources {
            Ok(resources) => {
                let resources = resources.into_iter().flatten();
                let resources = resources.filter_map(|described| described.complete(&api_version));
                let first = self.resources.len();
                self.resources.extend(resources);
                // Two may have one kind, as OpenShift's `processedtemplates` and `templates` do. A
                // look-up takes the first, which must be the one that holds the objects.
                self.resources[first..]
                    .sort_by_key(|api| (!api.supports("list"), !api.supports("watch")));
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

async fn legacy_resources(client: &Client, api_version: &str) -> Result<Items<Described>, Error> {
    let any = Resource::new(api_version, "");
    let (group, version) = (any.group(), any.version());
    let path = path::group_version(group, version)?;
    let (list, _) = get::<LegacyResources>(client, &path, "application/json", None).await?;
    Ok(list.resources)
}

/// Returns the document and its `ETag`. If that is still `known`, the error has the status 304.
async fn get<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    accept: &str,
    known: Option<&HeaderValue>,
) -> Result<(T, Option<HeaderValue>), Error> {
    let fetch = async {
        let mut request = Request::get(path).header(ACCEPT, accept);
        if let Some(etag) = known {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let request = request.body(Bytes::new());
        let request = request.map_err(|e| Error::caused_by(ErrorKind::InvalidRequest, &e))?;
        let (mut head, body) = client.send_with_retries(request).await?.into_parts();
        let document = serde_json::from_slice(&read_document(body).await?).map_err(|error| {
            Error::caused_by(ErrorKind::Decode, &error).context("not a discovery document")
        })?;
        Ok::<_, Error>((document, head.headers.remove(ETAG)))
    };
    let answer = fetch.await;
    answer.map_err(|error| error.context(format_args!("discovery at {path}")))
}
