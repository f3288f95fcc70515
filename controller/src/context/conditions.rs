//! `Context::set_condition`: sets one of an object's `status.conditions`, and leaves the others.
//!
//! The list is patched whole, on the condition that the object's version is unchanged. Server-side
//! apply would drop other writers' conditions unless the CRD declares the list to be a map.

use std::cmp::Ordering;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use kinformer::client::{self, Api, Patch};
use kinformer::store::ConsistencyStore;
use kinformer::watch::{CacheState, Cacheable, Header, Packed};
use kinformer::{FieldPath, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::memory::{Histories, Known, Snapshot};
use crate::{Context, Error, ErrorKind};

/// The server's limit, in bytes.
const MAX_MESSAGE: usize = 32 << 10;
const MAX_ATTEMPTS: usize = 5;
/// How long one watch of a kind is given to catch up with another. It is less than the time after which
/// a `ConsistencyStore` asks the server.
const TWIN_LAG: Duration = Duration::from_millis(200);

static PATH: LazyLock<FieldPath> =
    LazyLock::new(|| "status.conditions".parse().expect("a valid path"));

/// The type of the second cache that a controller keeps of its own kind, if the first is not packed.
/// Nothing can be read from a decoded object without knowing its type.
pub(crate) type Conditions = Packed<WithStatus>;

#[derive(Deserialize)]
pub(crate) struct WithStatus {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Option<Vec<Value>>,
}

impl WithStatus {
    fn conditions(&self) -> impl Iterator<Item = &Value> {
        let conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.flatten()
    }
}

impl Context {
    /// Sets the condition of this `type`, such as `Ready`, to true, false or (with `None`) unknown.
    /// The `reason` is in UpperCamelCase. The `message` is for people, and is cut at 32 KiB.
    ///
    /// `lastTransitionTime` moves only with the status, and `observedGeneration` is that of
    /// `object`. Other conditions stay as they are, whoever changes them meanwhile. If nothing
    /// differs, nothing is written.
    ///
    /// A CRD needs the status subresource, and `status.conditions` in its schema. The call needs
    /// `patch` on that subresource, and `get` to read the object after a conflict.
    ///
    /// The present conditions come from `object` if its cache is [packed](crate::Manager::packed).
    /// If the controller's own cache is not, the first call starts a packed one beside it, which
    /// costs a second watch. For any other object, or if only metadata is cached, they are read
    /// from the server once for each version.
    ///
    /// Cancel safety: the write may still be applied. Where read-your-writes is on, later reads
    /// wait until its outcome is known.
    #[doc(alias = "SetStatusCondition")]
    pub async fn set_condition<T: Cacheable>(
        &self,
        object: &Object<T>,
        r#type: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Result<(), Error> {
        let header = object.header();
        let wanted = json!({
            "type": r#type,
            "status": status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" }),
            "reason": reason,
            "message": &message[..message.floor_char_boundary(MAX_MESSAGE)],
        });
        let context = self.about::<T>(header);
        let api = (context.api_in::<T>(header.key().namespace()).await?).answering();
        let mistake = |cause: &str| {
            let message = format!("set the condition {type:?} of {}: {cause}", header.key());
            Error::new(ErrorKind::Config, message)
        };
        let found = self.component.resource::<T>(&context.kind::<T>()?).await?;
        let histories = || Histories::of(&self.component.shared, found.resource(), header.key());
        let last = (self.run).remember(|memory| memory.snapshot(header.uid(), &histories()));
        let drops_generation = last.as_ref().is_some_and(|last| last.drops_generation);
        let order = |last: &Snapshot| last.object.version.compare(header.resource_version());
        let last = last.filter(|last| order(last).is_some_and(Ordering::is_ge));
        let cached = match last {
            None => context.cached_conditions(object).await,
            Some(_) => None,
        };
        // Read only now, since `cached_conditions` may have started a cache.
        let histories = histories();
        let snapshot = |header: &Header, list: Vec<Value>| Snapshot {
            object: Known::new(header, &histories),
            list,
            drops_generation,
            run: self.run.id,
        };
        let remember = |state: Snapshot| self.run.remember(|memory| memory.put_snapshot(state));
        // This reconcile's own write makes its memory newer than the object. An earlier reconcile's
        // should show in the object, so it may have been lost, and only the server knows.
        let is_sure = |last: &Snapshot| {
            last.object.is(header) || last.run == self.run.id && histories.are_followed()
        };
        let mut known = (last.filter(is_sure)).or_else(|| Some(snapshot(header, cached?)));

        let mut whole = wanted.clone();
        if header.generation() > 0 {
            whole["observedGeneration"] = header.generation().into();
        }
        // A field that the server drops is no reason for a write. It is still sent with each, in case
        // the schema has gained it.
        let compared = if drops_generation { &wanted } else { &whole };
        let mut attempts = 1;
        loop {
            let mut state = match known.take() {
                Some(state) => state,
                None => {
                    let live = read(&api, header).await?;
                    let state = snapshot(live.header(), live.conditions().cloned().collect());
                    remember(state.clone());
                    state
                }
            };
            if !merge(&mut state.list, compared) {
                return Ok(());
            }
            merge(&mut state.list, &whole);
            let patch = Patch::merge(&json!({
                "metadata": {"resourceVersion": state.object.version.as_str()},
                "status": {"conditions": state.list},
            }));
            match api.patch_status(header.key().name(), &patch).await {
                Ok(answer) => {
                    let stored = answer.conditions().find(|other| other["type"] == r#type);
                    let stored = stored.ok_or_else(|| {
                        mistake(
                            "the server did not keep it; add status.conditions to the CRD's schema",
                        )
                    })?;
                    // Remember what was sent, and not the answer. If the server changes a field, the
                    // answer would never match, and every reconcile would write again.
                    remember(Snapshot {
                        drops_generation: stored["observedGeneration"].is_null(),
                        ..snapshot(answer.header(), state.list)
                    });
                    return Ok(());
                }
                Err(e) if e.kind() == client::ErrorKind::Conflict && attempts < MAX_ATTEMPTS => {}
                // The server gives the same answer for an object that is gone.
                Err(error) if error.kind() == client::ErrorKind::NotFound => {
                    read(&api, header).await?;
                    return Err(mistake(
                        "its kind has no status subresource; a CRD needs `subresources: {status: {}}`",
                    ));
                }
                Err(error) => return Err(Error::request(error)),
            }
            attempts += 1;
        }
    }

    /// The object's conditions at its own version, if a cache has them.
    async fn cached_conditions<T: Cacheable>(&self, object: &Object<T>) -> Option<Vec<Value>> {
        if let Ok(list) = PATH.get(object) {
            return Some(list.unwrap_or_default());
        }
        let (header, key) = (object.header(), object.key());
        let kind = (self.run.kind_of(header)).filter(|kind| !kind.is_metadata_only())?;
        let twin = self.component.cache::<Conditions>(kind).await.ok()?;
        let patience = self.component.shared.sync_timeout;
        twin.trusted(key.namespace(), patience).await.ok()?;

        let (resource, store) = (twin.query().resource(), twin.informer.store());
        let order = |found: Object<Conditions>| {
            (found.header().resource_version()).compare(header.resource_version())
        };
        if store.get(key).and_then(order).is_none_or(Ordering::is_lt) {
            let arrival = ConsistencyStore::new();
            arrival.track(resource, store);
            arrival.wrote_at(key, "", resource, header).ok()?;
            drop(arrival.wait_ready(key, TWIN_LAG).await);
        }
        // Without a watch, it may show another history, in which the version meant another state.
        let status = (twin.monitor()).status_of(key.namespace().unwrap_or_default())?;
        let found = store
            .get(key)
            .filter(|found| found.header() == header && status.state == CacheState::Live)?;
        Some(PATH.get(&found).ok()?.unwrap_or_default())
    }
}

async fn read(api: &Api<WithStatus>, header: &Header) -> Result<Object<WithStatus>, Error> {
    let live = (api.get(header.key().name()).await).map_err(Error::request)?;
    if live.header().uid() != header.uid() {
        let message = format!("{} has been deleted and created again", header.key());
        return Err(Error::new(ErrorKind::Stale, message));
    }
    Ok(live)
}

/// Returns whether `list` has changed.
fn merge(list: &mut Vec<Value>, wanted: &Value) -> bool {
    let found = list.iter().position(|c| c["type"] == wanted["type"]);
    let mut condition = found.map_or_else(|| json!({}), |n| list[n].clone());
    if condition["status"] != wanted["status"] || condition["lastTransitionTime"].is_null() {
        condition["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
    }
    for (field, value) in wanted.as_object().into_iter().flatten() {
        // Built-in kinds store an empty text as an absent one.
        if found.is_none() || *value != "" || !condition[field].is_null() {
            condition[field] = value.clone();
        }
    }
    match found {
        Some(n) => std::mem::replace(&mut list[n], condition) != list[n],
        None => {
            list.push(condition);
            true
        }
    }
}
