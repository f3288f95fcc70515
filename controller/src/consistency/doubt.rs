//! A write whose effect on a cache only the server can tell.

use std::collections::{BTreeMap, HashSet};

use kinformer::Client;
use kinformer::client::ListOptions;
use kinformer::store::Write;
use kinformer::watch::LabelSelector;
use serde::de::IgnoredAny;

use crate::BoxError;
use crate::cache::AnyCache;

/// The objects that a write may have touched.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Doubt {
    namespace: String,
    name: Option<String>,
    labels: LabelSelector,
}

impl Doubt {
    pub(super) fn named(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: Some(name.into()),
            labels: LabelSelector::default(),
        }
    }

    pub(super) fn labelled(namespace: &str, labels: &BTreeMap<String, String>) -> Self {
        let terms: Vec<_> = labels.iter().map(|(k, v)| format!("{k}={v}")).collect();
        Self {
            namespace: namespace.into(),
            name: None,
            // Labels that make no selector only widen the search.
            labels: terms.join(",").parse().unwrap_or_default(),
        }
    }

    /// Lists those objects as the cache should have them, and returns what it must show.
    ///
    /// The list's own version would be simpler to wait for, but it counts writes to every
    /// resource, so a quiet cache reaches it only with the next bookmark, a minute later.
    pub(super) async fn resolve(
        &self,
        client: &Client,
        cache: &dyn AnyCache,
    ) -> Result<Vec<Write>, BoxError> {
        let query = cache.query();
        let fields = (self.name.iter()).fold(query.selected_fields().clone(), |fields, name| {
            fields.and_equals("metadata.name", name)
        });
        let labels: LabelSelector = both(query.selected_labels(), &self.labels).parse()?;
        let mut api = client.api::<IgnoredAny>(query.resource().clone());
        if !self.namespace.is_empty() {
            api = api.namespace(&self.namespace);
        }

        // Taken first, so that what the list lacks is gone, and not newer than the list.
        let cached = cache.headers(&self.namespace, self.name.as_deref());
        let options = ListOptions::default().labels(labels).fields(fields);
        let list = api.list(&options).await?;
        let live = list.objects().iter().map(|object| object.header());
        let uids: HashSet<&str> = live.clone().map(|header| header.uid()).collect();

        let gone = (cached.iter())
            .filter(|header| self.labels.matches(header.labels()) && !uids.contains(header.uid()))
            .map(|header| Write::deletion(header.key(), header.uid(), None));
        let present = live.filter(|header| query.covers(header.key(), header.uid()));
        Ok(present.map(Write::from).chain(gone).collect())
    }
}

fn both(a: impl ToString, b: impl ToString) -> String {
    let mut parts = vec![a.to_string(), b.to_string()];
    parts.retain(|part| !part.is_empty());
    parts.join(",")
}
