//! Lists: which revision a request reads, and one page of it.

use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kinformer_sharding::ShardSelector;
use serde::{Deserialize, Serialize};

use crate::fault::Effect;
use crate::filter::Filter;
use crate::json::to_json;
use crate::object::{Form, Object};
use crate::resource::Resource;
use crate::state::State;
use crate::{Error, Quirk, Request};

#[derive(Default)]
pub(super) struct Page {
    /// Absent on a server whose lists have no version.
    pub(super) revision: Option<u64>,
    pub(super) items: Vec<Arc<Object>>,
    pub(super) continue_token: Option<String>,
    pub(super) remaining: Option<usize>,
    pub(super) shard: Option<ShardSelector>,
}

/// What a continue token holds.
#[derive(Serialize, Deserialize)]
struct Cursor {
    /// Absent in the token that comes with a 410, which continues the list at the current revision.
    revision: Option<u64>,
    start: String,
}

impl State {
    pub(super) fn list(
        &self,
        resource: &Resource,
        request: &Request,
        effect: Option<&Effect>,
    ) -> Result<Page, Error> {
        validate(request)?;
        let mut filter = Filter::parse(resource, request, self.settings.sharding)?;
        let wanted = version(request)
            .map_err(|why| Error::bad_request(format!("invalid resource version: {why}")))?;
        let quirks = self.settings.quirks;
        let wanted = wanted.filter(|_| !quirks.has(Quirk::IgnoresVersions));
        let limit = number::<i64>(request, "limit")?.and_then(|limit| usize::try_from(limit).ok());
        let mut limit = limit.filter(|limit| *limit > 0);

        let exact = match request.text("resourceVersionMatch") {
            "" => limit.is_some(),
            other => other == "Exact",
        };
        let (revision, start) = match (request.text("continue"), wanted) {
            ("", Some(wanted @ 1..)) if exact => {
                self.check_reached(wanted)?;
                if wanted < self.storage.floor(&resource.id) {
                    return Err(Error::expired(
                        "The resourceVersion for the provided list is too old.",
                    ));
                }
                (wanted, String::new())
            }
            ("", _) => {
                // The watch cache, which answers for version 0, does not page.
                limit = limit.filter(|_| wanted != Some(0));
                (
                    self.not_older_than(resource, wanted, effect)?,
                    String::new(),
                )
            }
            (token, None | Some(0)) => self.resume(resource, token, effect)?,
            _ => {
                let message = "specifying resource version is not allowed when using continue";
                return Err(Error::bad_request(message));
            }
        };
        let limit = limit.filter(|_| !matches!(effect, Some(Effect::IgnoreLimit)));

        if quirks.has(Quirk::ListsIgnoreNamespace) {
            filter.namespace.clear();
        }
        let mut rest = self
            .storage
            .objects_at(&resource.id, revision, &filter.namespace, &start)
            .into_iter();
        let matching = rest.by_ref().filter(|object| filter.matches(object));
        let mut items: Vec<_> = matching.take(limit.unwrap_or(usize::MAX)).collect();
        // What is left may all fail the selectors, so the last page can be empty.
        let continue_token = items.last().filter(|_| rest.len() > 0).map(|last| {
            Cursor {
                revision: Some(revision),
                start: last.key() + "\0",
            }
            .encode()
        });
        let remaining = Some(rest.len()).filter(|left| *left > 0 && filter.selects_all());
        if quirks.has(Quirk::NoVersions) {
            items = (items
                .iter()
                .map(|item| Arc::new(item.unversioned(resource))))
            .collect();
        }
        Ok(Page {
            revision: quirks.lists_have_versions().then_some(revision),
            items,
            continue_token,
            remaining,
            shard: filter.shard,
        })
    }

    /// The revision that a read gets if it asks for `wanted` or newer, or for the newest.
    pub(super) fn not_older_than(
        &self,
        resource: &Resource,
        wanted: Option<u64>,
        effect: Option<&Effect>,
    ) -> Result<u64, Error> {
        let Some(wanted) = wanted else {
            return Ok(self.storage.revision);
        };
        let lag = if let Some(Effect::Lag(lag)) = effect {
            *lag
        } else {
            0
        };
        let reached = match self.settings.quirks.has(Quirk::OldEtcd) {
            true => self.storage.last_write(&resource.id).max(self.restarted_at),
            false => self.storage.revision,
        };
        let cached = reached
            .saturating_sub(lag)
            .max(self.storage.floor(&resource.id));
        if wanted > cached {
            Err(Error::too_large(wanted, cached))
        } else {
            Ok(cached)
        }
    }

    fn check_reached(&self, wanted: u64) -> Result<(), Error> {
        let current = self.storage.revision;
        if wanted > current {
            Err(Error::too_large(wanted, current))
        } else {
            Ok(())
        }
    }

    fn resume(
        &self,
        resource: &Resource,
        token: &str,
        effect: Option<&Effect>,
    ) -> Result<(u64, String), Error> {
        let Cursor { revision, start } = Cursor::decode(token).ok_or_else(|| {
            Error::bad_request("invalid continue token: continue key is not valid")
        })?;
        let revision = revision.unwrap_or(self.storage.revision);
        self.check_reached(revision)?;
        if revision < self.storage.floor(&resource.id)
            || matches!(effect, Some(Effect::ExpireContinue))
        {
            let message =
                "The provided continue parameter is too old to display a consistent list result.";
            return Err(Error::expired(message).with_continue(
                Cursor {
                    revision: None,
                    start,
                }
                .encode(),
            ));
        }
        Ok((revision, start))
    }
}

impl Page {
    pub(super) fn json(&self, resource: &Resource, form: Form) -> String {
        let Resource {
            list_kind,
            api_version,
            ..
        } = resource;
        let sorted = resource.custom && form != Form::Metadata;
        let mut members =
            Vec::from_iter((self.revision).map(|at| format!(r#""resourceVersion":"{at}""#)));
        if sorted || self.continue_token.is_some() {
            members.push(format!(
                r#""continue":"{}""#,
                self.continue_token.as_deref().unwrap_or("")
            ));
        }
        members.extend(
            self.remaining
                .map(|count| format!(r#""remainingItemCount":{count}"#)),
        );
        // Custom and metadata-only lists are filtered too, but kube-apiserver does not say so.
        if let Some(shard) = self
            .shard
            .as_ref()
            .filter(|_| !resource.custom && form == Form::Item)
        {
            members.push(format!(r#""shardInfo":{{"selector":"{shard}"}}"#));
        }
        if sorted {
            members.sort();
        }
        let metadata = format!(r#""metadata":{{{}}}"#, members.join(","));

        let mut out = match form {
            Form::Metadata => format!(
                r#"{{"kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1",{metadata},"items":"#
            ),
            _ if sorted => format!(r#"{{"apiVersion":"{api_version}","items":"#),
            _ => format!(
                r#"{{"kind":"{list_kind}","apiVersion":"{api_version}",{metadata},"items":"#
            ),
        };
        if form == Form::Metadata && self.items.is_empty() {
            return out + "null}";
        }
        out.push('[');
        for (index, item) in self.items.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            item.write(resource, form, &mut out);
        }
        if sorted {
            out + &format!(r#"],"kind":"{list_kind}",{metadata}}}"#)
        } else {
            out + "]}"
        }
    }
}

impl Cursor {
    fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(to_json(self))
    }

    fn decode(token: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token).ok()?).ok()
    }
}

fn validate(request: &Request) -> Result<(), Error> {
    if request.param("sendInitialEvents").is_some() {
        return Err(forbidden_option(
            "sendInitialEvents",
            "is forbidden for list",
        ));
    }
    let why = match (
        request.text("resourceVersionMatch"),
        request.text("resourceVersion"),
    ) {
        ("", _) => return Ok(()),
        (_, "") => "is forbidden unless resourceVersion is provided",
        _ if !request.text("continue").is_empty() => "is forbidden when continue is provided",
        ("Exact", "0") => r#""exact" is forbidden for resourceVersion "0""#,
        ("Exact" | "NotOlderThan", _) => return Ok(()),
        _ => "must be Exact or NotOlderThan",
    };
    Err(forbidden_option("resourceVersionMatch", why))
}

pub(super) fn forbidden_option(option: &str, why: &str) -> Error {
    Error::invalid(
        "ListOptions.meta.k8s.io",
        "",
        option,
        &format!("Forbidden: {option} {why}"),
    )
}

/// The `resourceVersion` parameter, or why it is not one.
pub(super) fn version(request: &Request) -> Result<Option<u64>, String> {
    match request.text("resourceVersion") {
        "" => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|_| format!("resourceVersion: Invalid value: {text:?}")),
    }
}

pub(super) fn number<T: FromStr>(request: &Request, name: &str) -> Result<Option<T>, Error> {
    let parse = |text: &str| {
        text.parse()
            .map_err(|_| Error::bad_request(format!("{name}: {text:?} is not a number")))
    };
    request.param(name).map(parse).transpose()
}
