//! [`wait_until`] and [`wait_for_object`], which run an informer just until a condition holds.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use crate::store::Store;
use crate::watch::Cacheable;
use crate::{Client, Error, ErrorKind, Informer, Object, Query};

/// Waits until `condition` holds of the objects that `query` selects, and returns them.
///
/// It sees only complete and trusted states: none before the first list, and none while an object
/// does not fit `T`, which would look like an absent one. It may miss a state that passes quickly.
/// After `limit` it fails with [`Timeout`](ErrorKind::Timeout), and names any cause, such as a 403.
///
/// ```no_run
/// # use std::time::Duration;
/// # use kinformer::{Client, Metadata, Query, wait_until};
/// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let web = Query::new("v1", "pods").namespace("shop").labels("app=web".parse()?);
/// wait_until::<Metadata>(&client, web, Duration::from_secs(60), |pods| pods.is_empty()).await?;
/// # Ok(()) }
/// ```
///
/// # Differences from client-go
///
/// `UntilWithSync` gives its conditions each event. Here the condition gets the whole state.
#[doc(alias = "UntilWithSync")]
pub async fn wait_until<T: Cacheable>(
    client: &Client,
    query: Query,
    limit: Duration,
    mut condition: impl FnMut(&Store<T>) -> bool,
) -> Result<Vec<Object<T>>, Error> {
    let (informer, driver) = Informer::<T>::new(client, query);
    let (store, began) = (informer.store(), Instant::now());
    let met = async {
        let mut events = informer.subscribe_with_notices();
        loop {
            while let Some(Some(_)) = events.next().now_or_never() {}
            let is_whole = informer.status().state.is_readable() && store.undecodable_count() == 0;
            if is_whole && condition(store) {
                return Some(store.list());
            }
            events.next().await?;
        }
    };
    let waiting = async {
        informer.wait_for_sync(limit).await?;
        if let Ok(Some(objects)) = timeout(limit.saturating_sub(began.elapsed()), met).await {
            return Ok(objects);
        }
        let stats = informer.stats();
        let cause = match (store.undecodable().first(), &stats.status.cause) {
            (Some(bad), _) => bad.to_string(),
            (None, Some(cause)) => cause.to_string(),
            (None, None) => format!("it has {} objects", stats.objects),
        };
        let unmet = || Error::unmet(&stats.query, limit, &cause);
        Err(stats.stopped.clone().unwrap_or_else(unmet))
    };
    // The driver shares this task, so the store stands still while the condition looks at it.
    let driving = driver.then(|_| std::future::pending());
    tokio::select! {
        outcome = waiting => outcome,
        never = driving => never,
    }
}

/// Waits until `condition` holds of the object with this name, and returns it. An object that does
/// not exist is `None`. Give `query` the object's namespace, if it has one.
///
/// It is [`wait_until`] with a watch of that one object.
///
/// ```no_run
/// # use std::time::Duration;
/// # use kinformer::{Client, Query, wait_for_object};
/// # use serde_json::Value;
/// # async fn example(client: Client) -> Result<(), kinformer::Error> {
/// let (pods, limit) = (Query::new("v1", "pods").namespace("shop"), Duration::from_secs(60));
/// wait_for_object::<Value>(&client, pods, "web", limit, |pod| {
///     pod.is_some_and(|pod| pod["status"]["phase"] == "Running")
/// })
/// .await?;
/// # Ok(()) }
/// ```
pub async fn wait_for_object<T: Cacheable>(
    client: &Client,
    query: Query,
    name: &str,
    limit: Duration,
    mut condition: impl FnMut(Option<&Object<T>>) -> bool,
) -> Result<Option<Object<T>>, Error> {
    if name.is_empty() || name.contains('/') {
        let cause = format!("no object can be named {name:?}; a namespace belongs in the query");
        return Err(Error::new(ErrorKind::InvalidQuery, &query, cause));
    }
    let fields = (query.selected_fields().clone()).and_equals("metadata.name", name);
    let query = query.fields(fields);
    // A server may ignore the field selector.
    let named = |mut objects: Vec<Object<T>>| {
        objects.retain(|object| object.key().name() == name);
        objects
    };
    let mut found = named(
        wait_until(client, query.clone(), limit, |store| {
            match &named(store.list())[..] {
                [_, _, ..] => true,
                one => condition(one.first()),
            }
        })
        .await?,
    );
    if found.len() > 1 {
        let cause = "several namespaces have an object of that name; give the query one";
        return Err(Error::new(ErrorKind::InvalidQuery, &query, cause));
    }
    Ok(found.pop())
}
