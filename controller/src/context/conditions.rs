//! `Context::set_condition`: sets one of an object's `status.conditions`, and leaves the others.
//!
//! The list is patched whole, on the condition that the object's version is unchanged. Server-side
//! apply would drop other writers' conditions unless the CRD declares the list to be a map.

use std::sync::LazyLock;

use jiff::Timestamp;
use kinformer::client::{self, Api, Patch};
use kinformer::watch::{Cacheable, Header};
use kinformer::{FieldPath, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::user::Snapshot;
use crate::{Context, Error, ErrorKind};

/// The server's limit, in bytes.
const MAX_MESSAGE: usize = 32 << 10;
const MAX_ATTEMPTS: usize = 5;

#[derive(Deserialize)]
struct WithStatus {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Option<Vec<Value>>,
}

impl WithStatus {
    fn has_condition(&self, r#type: &str) -> bool {
        let conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.flatten().any(|other| other["type"] == r#type)
    }
}

impl Context {
    /// Sets the condition of this `type`, such as `Ready`, to true, false or (with `None`) unknown.
    /// The `reason` is in UpperCamelCase, and the `message` is for people.
    ///
    /// `lastTransitionTime` moves only with the status, and `observedGeneration` is that of
    /// `object`. Other conditions stay as they are, whoever changes them meanwhile. If nothing
    /// differs, nothing is written.
    ///
    /// It needs `patch` on the `status` subresource, and `get`: it reads the object from the server
    /// after a conflict, and once for each version if the cache is not packed.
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
        static PATH: LazyLock<FieldPath> =
            LazyLock::new(|| "status.conditions".parse().expect("a valid path"));

        let header = object.header();
        let mut wanted = json!({
            "type": r#type,
            "status": status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" }),
            "reason": reason,
            "message": &message[..message.floor_char_boundary(MAX_MESSAGE)],
        });
        if header.generation() > 0 {
            wanted["observedGeneration"] = header.generation().into();
        }
        let api = (self.about::<T>(header))
            .api_in::<T>(header.key().namespace())
            .await?
            .answering();
        let mistake = |cause: &str| {
            let message = format!("set the condition {type:?} of {}: {cause}", header.key());
            Error::new(ErrorKind::Config, message)
        };
        let memory = &self.user.conditions;
        let cached = || Some(Snapshot::new(header, PATH.get(object).ok()?));
        let mut known = memory.recall(&self.owner, header).or_else(cached);
        let mut attempts = 1;
        loop {
            let mut state = match known.take() {
                Some(state) => state,
                None => {
                    let state = read(&api, header).await?;
                    memory.remember(&self.owner, &state);
                    state
                }
            };
            if !merge(&mut state.list, &wanted) {
                return Ok(());
            }
            let patch = Patch::merge(&json!({
                "metadata": {"resourceVersion": state.version.as_str()},
                "status": {"conditions": state.list},
            }));
            match api.patch_status(header.key().name(), &patch).await {
                Ok(answer) if !answer.has_condition(r#type) => {
                    return Err(mistake(
                        "the server did not keep it; add status.conditions to the CRD's schema",
                    ));
                }
                Ok(answer) => {
                    // Remember what was sent, and not the answer. If the CRD's schema prunes a
                    // field, the answer would never match, and every reconcile would write again.
                    state.version = answer.header().resource_version().clone();
                    memory.remember(&self.owner, &state);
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
}

async fn read(api: &Api<WithStatus>, header: &Header) -> Result<Snapshot, Error> {
    let live = (api.get(header.key().name()).await).map_err(Error::request)?;
    if live.header().uid() != header.uid() {
        let message = format!("{} has been deleted and created again", header.key());
        return Err(Error::new(ErrorKind::Stale, message));
    }
    let list = live.status.as_ref().and_then(|s| s.conditions.clone());
    Ok(Snapshot::new(live.header(), list))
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
