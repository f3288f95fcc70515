//! Sending a request to the operation that it names.

use std::sync::Arc;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::accept::Accept;
use super::list::{Page, number};
use super::{DeleteOptions, Filter, MAX_BODY_BYTES, Reply, Scope, Write, patch};
use crate::fault::Effect;
use crate::object::{Object, key, text, to_json};
use crate::request::Target;
use crate::resource::{BUILT_IN, PODS, Resource};
use crate::state::State;
use crate::{Error, Request, Verb};

impl State {
    pub(super) fn route(
        &mut self,
        request: &Request,
        content: &[u8],
        effect: Option<&Effect>,
    ) -> Result<Reply, Error> {
        let Target {
            id,
            group,
            version,
            namespace,
            name,
            subresource,
        } = &request.target;
        match request.verb() {
            Verb::Discovery => return Ok(self.discover(request.uri().path())),
            Verb::Other => return Err(method_not_allowed()),
            _ if content.len() > MAX_BODY_BYTES => {
                return Err(Error::body_too_large(MAX_BODY_BYTES));
            }
            _ => {}
        }
        let in_group =
            |resource: &Resource| resource.group == *group && resource.version == *version;
        let Some(resource) = self
            .storage
            .resources()
            .find(|r| r.id == *id && in_group(r))
        else {
            return match BUILT_IN.iter().any(|resource| in_group(resource)) {
                true => Err(Error::no_such_path()),
                false => Ok(Reply::page_not_found()),
            };
        };
        let resource = Arc::clone(resource);
        let all_namespaces = resource.namespaced && namespace.is_empty();
        if all_namespaces && !name.is_empty() || !resource.namespaced && !namespace.is_empty() {
            return Err(Error::no_such_path());
        }
        let scope = match subresource.as_str() {
            "" => Scope::Object,
            "status" if resource.has_status => Scope::Status,
            "eviction" if resource.id == PODS => Scope::Object,
            _ => return Err(Error::no_such_path()),
        };
        let accept = Accept::negotiate(request)?;
        let dry_run = match request.param("dryRun") {
            None => false,
            Some("All") => true,
            Some(_) => {
                return Err(Error::invalid(
                    "Options",
                    "",
                    "dryRun",
                    "Unsupported value: use All",
                ));
            }
        };
        let write = Write {
            resource: Arc::clone(&resource),
            namespace: namespace.clone(),
            scope,
            dry_run,
        };
        let reply = |status, object: &Object| {
            Ok(Reply::json(
                status,
                object.json(&resource, accept.object_form()?),
            ))
        };

        match (request.verb(), !name.is_empty(), subresource.as_str()) {
            (Verb::List, ..) => {
                let form = accept.item_form()?;
                let page = self.list(&resource, request, effect)?;
                Ok(Reply::json(StatusCode::OK, page.json(&resource, form)))
            }
            (Verb::Watch, ..) => self.watch(resource, request, accept, effect),
            (Verb::Create, true, "eviction") => {
                let mut eviction: Value = parse(request, content)?;
                let options = eviction.get_mut("deleteOptions").map(Value::take);
                let options = options
                    .map(serde_json::from_value)
                    .transpose()
                    .map_err(malformed)?;
                self.delete(&write, name, &options.unwrap_or_default())?;
                Ok(Reply::json(StatusCode::CREATED, success(r#""code":201"#)))
            }
            (_, _, "eviction") => Err(method_not_allowed()),
            (Verb::Get, ..) => reply(StatusCode::OK, &*self.existing(&write, name)?),
            (Verb::Create, false, _) if !all_namespaces => reply(
                StatusCode::CREATED,
                &*self.create(&write, parse(request, content)?)?,
            ),
            (Verb::Update, true, _) => {
                let existed = self.storage.get(id, &key(namespace, name)).is_some();
                let object = self.update(&write, name, parse(request, content)?)?;
                reply(
                    if existed {
                        StatusCode::OK
                    } else {
                        StatusCode::CREATED
                    },
                    &object,
                )
            }
            (Verb::Patch, true, _) => {
                let format = patch::Format::of(media_type(request), &resource)?;
                let old = self.existing(&write, name)?;
                let new = format.apply(old.value(&resource), content)?;
                if !["", &old.uid].contains(&text(&new["metadata"]["uid"])) {
                    let why = "Invalid value: field is immutable";
                    return Err(Error::invalid(&resource.kind, name, "metadata.uid", why));
                }
                reply(StatusCode::OK, &*self.update(&write, name, new)?)
            }
            (Verb::Delete, true, "") => {
                let deleted = self.delete(&write, name, &delete_options(request, content)?)?;
                if !deleted.gone || resource.returns_deleted {
                    return reply(StatusCode::OK, &deleted.object);
                }
                let mut details = resource.details(name);
                details["uid"] = deleted.object.uid.as_str().into();
                Ok(Reply::json(
                    StatusCode::OK,
                    success(&format!(r#""details":{}"#, to_json(&details))),
                ))
            }
            (Verb::Delete, false, _) if !all_namespaces => {
                let (form, options) = (accept.item_form()?, delete_options(request, content)?);
                let filter = Filter::parse(&resource, request, self.settings.sharding)?;
                let revision = self.storage.revision;
                let mut items = self.storage.objects_at(id, revision, namespace, "");
                items.retain(|object| filter.matches(object));
                for object in &items {
                    self.delete(&write, &object.name, &options)?;
                }
                let page = Page {
                    revision,
                    items,
                    ..Page::default()
                };
                Ok(Reply::json(StatusCode::OK, page.json(&resource, form)))
            }
            _ => Err(method_not_allowed()),
        }
    }
}

fn delete_options(request: &Request, content: &[u8]) -> Result<DeleteOptions, Error> {
    // With a body, the query is not read at all, not even its `dryRun`.
    if !content.is_empty() {
        return parse(request, content);
    }
    Ok(DeleteOptions {
        grace_period_seconds: number(request, "gracePeriodSeconds")?,
        propagation_policy: request.param("propagationPolicy").map(str::to_owned),
        dry_run: request.param("dryRun").map(|all| vec![all.to_owned()]),
        preconditions: None,
    })
}

fn parse<T: DeserializeOwned>(request: &Request, content: &[u8]) -> Result<T, Error> {
    match media_type(request) {
        "" | "application/json" => serde_json::from_slice(content).map_err(malformed),
        other => Err(Error::unsupported(format!(
            "testkit reads application/json, not {other}"
        ))),
    }
}

pub(super) fn malformed(error: serde_json::Error) -> Error {
    Error::bad_request(format!("the body cannot be decoded: {error}"))
}

fn media_type(request: &Request) -> &str {
    request
        .header(CONTENT_TYPE)
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
}

fn success(last_member: &str) -> String {
    format!(
        r#"{{"kind":"Status","apiVersion":"v1","metadata":{{}},"status":"Success",{last_member}}}"#
    )
}

fn method_not_allowed() -> Error {
    let message = "the server does not allow this method on the requested resource";
    Error::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
