//! A *doubt* is a write whose effect on a cache is unknown: it got no answer, or the object may
//! have left the cache's selectors. It is resolved by comparing the cache with a list from the
//! server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kinformer::Client;
use kinformer::client::ListOptions;
use kinformer::store::{ConsistencyStore, Write};
use kinformer::watch::{Header, Key, LabelSelector};
use serde::de::IgnoredAny;

use crate::BoxError;
use crate::caches::AnyCache;

/// The objects that a write may have touched.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Doubt {
    pub(super) namespace: String,
    pub(super) name: Option<String>,
    labels: BTreeMap<String, String>,
}

/// What a cache has yet to show of one object.
pub(super) struct Lack {
    header: Header,
    write: Write,
}

impl Doubt {
    pub(super) fn named(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: Some(name.into()),
            labels: BTreeMap::new(),
        }
    }

    pub(super) fn labelled(namespace: &str, labels: BTreeMap<String, String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: None,
            labels,
        }
    }

    /// Grows to cover another doubt in the same namespace, so that one list settles both.
    pub(super) fn widen(&mut self, other: &Self) {
        self.name.take_if(|name| other.name.as_ref() != Some(name));
        (self.labels).retain(|key, value| other.labels.get(key) == Some(value));
    }

    /// Picks this doubt's objects from the result of a widened one, and returns the writes to wait
    /// for.
    pub(super) fn select<'a>(&'a self, lacks: &'a [Lack]) -> impl Iterator<Item = Write> + 'a {
        let lacks = lacks.iter().filter(|lack| self.covers(&lack.header));
        lacks.map(|lack| lack.write.clone())
    }

    /// Lists those objects as the cache should have them, and returns where it differs.
    ///
    /// The list's own version would be simpler to wait for, but it counts writes to every
    /// resource, so a quiet cache reaches it only with the next bookmark, a minute later.
    pub(super) async fn resolve(
        &self,
        client: &Client,
        cache: &dyn AnyCache,
    ) -> Result<Vec<Lack>, BoxError> {
        let query = cache.query();
        let fields = (self.name.iter()).fold(query.selected_fields().clone(), |fields, name| {
            fields.and_equals("metadata.name", name)
        });
        let terms: Vec<_> = self
            .labels
            .iter()
            .map(|(k, v)| format!("{k}={v}"))
            .collect();
        // If the labels are not a valid selector, list without them.
        let own: LabelSelector = terms.join(",").parse().unwrap_or_default();
        let labels: LabelSelector = both(query.selected_labels(), own).parse()?;
        let mut api = client.api::<IgnoredAny>(query.resource().clone());
        if !self.namespace.is_empty() {
            api = api.namespace(&self.namespace);
        }

        // Read the cache before the list. Then a cached object that the list lacks is gone, and was
        // not just created after the list.
        let cached = cache.headers(&self.namespace, self.name.as_deref());
        let cached = cached.iter().filter(|header| self.covers(header));
        let mut cached: HashMap<_, _> = cached.map(|header| (header.uid(), header)).collect();
        let options = ListOptions::default().labels(labels).fields(fields);
        let list = api.list(&options).await?;

        let mut lacks = Vec::new();
        for live in list.objects().iter().map(|object| object.header()) {
            if cache.admits(live) && cached.remove(live.uid()) != Some(live) {
                let (header, write) = (live.clone(), live.into());
                lacks.push(Lack { header, write });
            }
        }
        lacks.extend(cached.into_values().map(|gone| Lack {
            header: gone.clone(),
            write: Write::departure(gone, list.resource_version()),
        }));
        Ok(lacks)
    }

    fn covers(&self, header: &Header) -> bool {
        (self.name.as_ref()).is_none_or(|name| name == header.key().name())
            && (self.labels.iter()).all(|(key, value)| header.labels().get(key) == Some(value))
    }
}

/// Waits until a cache shows what the server has now, and returns whether it was behind.
pub(crate) async fn await_server(
    client: &Client,
    cache: &Arc<dyn AnyCache>,
) -> Result<bool, BoxError> {
    let (writes, owner, mut was_behind) = (ConsistencyStore::new(), Key::new("", "test"), false);
    cache.tracked_by(&writes);
    for namespace in cache.namespaces().await? {
        for lack in Doubt::labelled(&namespace, BTreeMap::new())
            .resolve(client, &**cache)
            .await?
        {
            writes.wrote_at(&owner, "", cache.query().resource(), lack.write);
        }
        was_behind |= writes.ensure_ready(&owner).is_err();
        writes.wait_ready(&owner, Duration::MAX).await?;
    }
    Ok(was_behind)
}

fn both(a: impl ToString, b: impl ToString) -> String {
    let mut parts = vec![a.to_string(), b.to_string()];
    parts.retain(|part| !part.is_empty());
    parts.join(",")
}
