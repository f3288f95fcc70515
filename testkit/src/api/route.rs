//! Finds the resource and the options that a request names, and calls the operation for its verb.

use std::sync::Arc;

use http::StatusCode;
use http::header::{CONTENT_TYPE, USER_AGENT};
use kinformer_watch::protobuf::decode_body;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::accept::{Accept, PROTOBUF};
use super::list::{Page, number};
use super::{MAX_BODY_BYTES, Reply, patch};
use crate::built_in::built_in;
use crate::error::malformed;
use crate::fault::Effect;
use crate::filter::Filter;
use crate::json::{text, to_json};
use crate::object::{Object, key};
use crate::options::{DeleteOptions, Write, WriteScope};
use crate::request::Target;
use crate::resource::{PODS, Resource};
use crate::state::State;
use crate::{Error, Quirk, Request, Verb};

const JSON: &str = "application/json";

type Content<'a> = (&'a [u8], &'a str);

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
        self.settings.quirks.screen(request)?;
        request.write_timeout()?;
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
            return match built_in().iter().any(|resource| in_group(resource)) {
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
            "" => WriteScope::Object,
            "status" if resource.has_status => WriteScope::Status,
            "eviction" if resource.id == PODS => WriteScope::Object,
            _ => return Err(Error::no_such_path()),
        };
        let (accept, is_protobuf) = Accept::negotiate(request, &resource)?;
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
        let manager = match (
            request.text("fieldManager"),
            request.header(USER_AGENT).split('/').next(),
        ) {
            ("", None | Some("")) => "unknown",
            ("", Some(name)) | (name, _) => name,
        };
        let write = Write {
            scope,
            dry_run,
            is_strict: request.text("fieldValidation") == "Strict",
            ..Write::direct(&resource, namespace, manager)
        };
        // Whatever a client writes in protobuf is read as the JSON that it stands for.
        let transcoded;
        let content = match media_type(request) {
            PROTOBUF if !content.is_empty() => {
                let object =
                    decode_body::<Value>(content).map_err(|e| Error::bad_request(e.to_string()))?;
                transcoded = object.to_string();
                (transcoded.as_bytes(), JSON)
            }
            other => (content, other),
        };
        let reply = self.operate(request, &write, content, accept, effect)?;
        if is_protobuf {
            reply.into_protobuf(request.verb())
        } else {
            Ok(reply)
        }
    }

    /// `body` is the request's content, and its media type.
    fn operate(
        &mut self,
        request: &Request,
        write: &Write,
        body: Content<'_>,
        accept: Accept,
        effect: Option<&Effect>,
    ) -> Result<Reply, Error> {
        let Target {
            id,
            namespace,
            name,
            subresource,
            ..
        } = &request.target;
        let resource = &write.resource;
        let all_namespaces = resource.namespaced && namespace.is_empty();
        let has_versions = !self.settings.quirks.has(Quirk::NoVersions);
        let reply = |status, object: &Object| {
            let unversioned = (!has_versions).then(|| object.unversioned(resource));
            let object = unversioned.as_ref().unwrap_or(object);
            Ok(Reply::json(
                status,
                object.json(resource, accept.object_form()?),
            ))
        };

        match (request.verb(), !name.is_empty(), subresource.as_str()) {
            (Verb::List, ..) => {
                let form = accept.item_form()?;
                let page = self.list(resource, request, effect)?;
                Ok(Reply::json(StatusCode::OK, page.json(resource, form)))
            }
            (Verb::Watch, ..) => self.watch(Arc::clone(resource), request, accept, effect),
            (Verb::Create, true, "eviction") => {
                let mut eviction: Value = parse(body)?;
                let options = eviction.get_mut("deleteOptions").map(Value::take);
                let options = options
                    .map(serde_json::from_value)
                    .transpose()
                    .map_err(malformed)?;
                self.delete(write, name, &options.unwrap_or_default())?;
                Ok(Reply::json(StatusCode::CREATED, success(r#""code":201"#)))
            }
            (_, _, "eviction") => Err(method_not_allowed()),
            (Verb::Get, ..) => reply(StatusCode::OK, &*self.existing(write, name)?),
            (Verb::Create, false, _) if !all_namespaces => {
                reply(StatusCode::CREATED, &*self.create(write, parse(body)?)?)
            }
            (Verb::Update, true, _) => {
                let existed = self.storage.get(id, &key(namespace, name)).is_some();
                let object = self.update(write, name, parse(body)?)?;
                reply(
                    if existed {
                        StatusCode::OK
                    } else {
                        StatusCode::CREATED
                    },
                    &object,
                )
            }
            (Verb::Patch, true, _) if body.1 == patch::APPLY => {
                if request.text("fieldManager").is_empty() {
                    let why = "Required value: is required for apply patch";
                    return Err(Error::invalid(
                        "PatchOptions.meta.k8s.io",
                        "",
                        "fieldManager",
                        why,
                    ));
                }
                let force = request.flag("force") == Some(true);
                let (object, is_new) =
                    self.apply(write, name, &patch::read_config(body.0)?, force)?;
                reply(
                    if is_new {
                        StatusCode::CREATED
                    } else {
                        StatusCode::OK
                    },
                    &object,
                )
            }
            (Verb::Patch, true, _) => {
                let format = patch::Format::of(body.1, resource)?;
                let old = self.existing(write, name)?;
                let new = format.apply(resource, old.value(resource), body.0)?;
                if !["", &old.uid].contains(&text(&new["metadata"]["uid"])) {
                    let why = "Invalid value: field is immutable";
                    return Err(Error::invalid(&resource.kind, name, "metadata.uid", why));
                }
                reply(StatusCode::OK, &*self.update(write, name, new)?)
            }
            (Verb::Delete, true, "") => {
                let deleted = self.delete(write, name, &delete_options(request, body)?)?;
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
                let (form, options) = (accept.item_form()?, delete_options(request, body)?);
                let filter = Filter::parse(resource, request, self.settings.sharding)?;
                let revision = self.storage.revision;
                let mut items = self.storage.objects_at(id, revision, namespace, "");
                items.retain(|object| filter.matches(object));
                for object in &items {
                    self.delete(write, &object.name, &options)?;
                }
                let page = Page {
                    revision: Some(revision),
                    items,
                    ..Page::default()
                };
                Ok(Reply::json(StatusCode::OK, page.json(resource, form)))
            }
            _ => Err(method_not_allowed()),
        }
    }
}

fn delete_options(request: &Request, body: Content<'_>) -> Result<DeleteOptions, Error> {
    // With a body, the query is not read at all, not even its `dryRun`.
    if !body.0.is_empty() {
        return parse(body);
    }
    Ok(DeleteOptions {
        grace_period_seconds: number(request, "gracePeriodSeconds")?,
        propagation_policy: request.param("propagationPolicy").map(str::to_owned),
        dry_run: request.param("dryRun").map(|all| vec![all.to_owned()]),
        preconditions: None,
    })
}

fn parse<T: DeserializeOwned>((content, media_type): Content<'_>) -> Result<T, Error> {
    match media_type {
        "" | JSON => serde_json::from_slice(content).map_err(malformed),
        other => Err(Error::unsupported(format!(
            "testkit reads application/json, not {other}"
        ))),
    }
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
