//! Answers an `AdmissionReview`: decodes its object, calls the user's handler, and encodes the
//! verdict. For a mutating webhook, a [`Draft`](kinformer_client::edit::Draft) turns
//! the handler's changes into a JSON patch.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kinformer_client::ErrorKind;
use kinformer_client::edit::JsonText;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::body::Chunks;
use crate::decode::{Misfit, TypeCheck, decode};
use crate::envelope::{self, Holders};
use crate::failure::Failure;
use crate::request::{AdmissionRequest, States};
use crate::verdict::Subject;
use crate::{BoxError, GroupVersionKind, Operation, Request, Verdict};

const API_VERSION: &str = "admission.k8s.io/v1";

pub(crate) type Outcome = Result<Verdict, BoxError>;

/// An async function or closure that can be passed to [`validate`](crate::Webhooks::validate).
///
/// Every such function implements this trait already. It exists only to require a `Send` future,
/// which an `AsyncFn` bound cannot express.
pub trait Validator<T>: FnOnce(Request<T>) -> Self::Future + Clone + Send + Sync + 'static {
    /// What a call returns.
    type Future: Future<Output = Outcome> + Send;
}

impl<T, H, F> Validator<T> for H
where
    H: FnOnce(Request<T>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Outcome> + Send,
{
    type Future = F;
}

/// An async function or closure that can be passed to [`mutate`](crate::Webhooks::mutate).
///
/// This is [`Validator`] for a handler that borrows its object for `'a`.
pub trait Mutator<'a, T: 'a>:
    FnOnce(&'a mut T, Request<T>) -> Self::Future + Clone + Send + Sync + 'static
{
    /// What a call returns.
    type Future: Future<Output = Outcome> + Send;
}

impl<'a, T: 'a, H, F> Mutator<'a, T> for H
where
    H: FnOnce(&'a mut T, Request<T>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Outcome> + Send,
{
    type Future = F;
}

/// One review, as a route gets it.
pub(crate) struct Call {
    pub(crate) body: Chunks,
    pub(crate) states: States,
    /// It comes from [`Webhooks::review`](crate::Webhooks::review), and not from a server.
    pub(crate) is_test: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionReview {
    api_version: String,
    request: AdmissionRequest,
}

pub(crate) async fn validate<T: DeserializeOwned + 'static>(
    handler: impl Validator<T>,
    check: Arc<TypeCheck>,
    Call { body, states, .. }: Call,
) -> Result<Chunks, Failure> {
    let (object, admission, subject) = read(body)?;
    check.run::<T>(&admission.kind, false)?;
    let decoded = object.map(|json| {
        decode(json.as_str()).map_err(|misfit| judge_misfit(&misfit, &json, &admission))
    });
    let verdict = match decoded.transpose() {
        Ok(object) => handler(Request {
            object,
            admission,
            states,
        })
        .await
        .map_err(handler_failed)?,
        Err(verdict) => verdict,
    };
    Ok(answer(verdict, &subject, None))
}

pub(crate) async fn mutate<T, H>(
    handler: H,
    check: Arc<TypeCheck>,
    call: Call,
) -> Result<Chunks, Failure>
where
    T: DeserializeOwned + Serialize + 'static,
    H: for<'a> Mutator<'a, T>,
{
    let (original, admission, subject) = read(call.body)?;
    // A delete has no object to change. If the answer had a patch, the API server would fail the
    // delete, whatever the `failurePolicy`.
    let Some(original) = original else {
        return Ok(answer(Verdict::allow(), &subject, None));
    };
    let warnings = check.run::<T>(&admission.kind, true)?;
    if call.is_test && !warnings.is_empty() {
        return Err(Failure::internal(warnings.join("; ")));
    }
    let mut object = match original.draft::<T>() {
        Ok(draft) => draft,
        Err(error) if error.kind() == ErrorKind::Decode => {
            let verdict = judge_misfit(&Misfit(error.to_string()), &original, &admission);
            return Ok(answer(verdict, &subject, None));
        }
        Err(error) => return Err(Failure::internal(error)),
    };
    let request = Request {
        object: None,
        admission,
        states: call.states,
    };
    let verdict = handler(&mut *object, request)
        .await
        .map_err(handler_failed)?;
    let verdict = warnings.into_iter().fold(verdict, Verdict::warn);
    if verdict.denial().is_some() {
        return Ok(answer(verdict, &subject, None));
    }
    let patch = object.into_patch().map_err(|why| {
        tracing::error!(%why, "a mutation cannot be made into a patch");
        Failure::internal(why)
    })?;
    Ok(answer(verdict, &subject, patch))
}

/// The text of the object, and the rest of the request.
fn read(body: Chunks) -> Result<(Option<JsonText>, AdmissionRequest, Subject), Failure> {
    let (mut object, mut old_object, mut options) = (None, None, None);
    let holders = Holders::Objects(&["object", "oldObject", "options"]);
    let review: AdmissionReview = envelope::open(body, holders, |name, text| {
        match name {
            "object" => object = Some(text),
            "oldObject" => old_object = Some(text),
            _ => options = Some(text),
        }
        Ok(())
    })?;
    if review.api_version != API_VERSION {
        return Err(Failure::malformed(format_args!(
            "only {API_VERSION} is served"
        )));
    }
    let mut admission = review.request;
    if admission.placeholder.is_some() != object.is_some() {
        return Err(Failure::malformed("a key is spelled with escapes"));
    }
    // A `deletecollection` asks about each object, under the empty name of its own request.
    if admission.name.is_empty() && admission.operation == Operation::Delete {
        let name_of = |old: &JsonText| old.string_at(&["metadata", "name"]);
        admission.name = old_object.as_ref().and_then(name_of).unwrap_or_default();
    }
    admission.old_object = old_object.map(JsonText::into_string);
    admission.options = options.map(JsonText::into_string);
    // A review that was written for a test may name the kind only in its object.
    if admission.kind.kind.is_empty() {
        admission.kind = (object.as_ref().and_then(kind_of)).unwrap_or_default();
    }
    let subject = Subject {
        uid: std::mem::take(&mut admission.uid),
        kind: admission.kind.clone(),
        name: admission.name.clone(),
    };
    Ok((object, admission, subject))
}

fn kind_of(object: &JsonText) -> Option<GroupVersionKind> {
    let text = |name| object.string_at(&[name]);
    let api_version = text("apiVersion")?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    Some(GroupVersionKind {
        group: group.into(),
        version: version.into(),
        kind: text("kind")?,
    })
}

/// The verdict on an object that does not fit the handler's type. An HTTP error would not do: with
/// `failurePolicy: Ignore`, the object would be admitted unchecked.
fn judge_misfit(misfit: &Misfit, object: &JsonText, admission: &AdmissionRequest) -> Verdict {
    let old = (admission.old_object.clone()).and_then(|old| JsonText::new(old).ok());
    let (path, cause) = misfit.parts();
    match old.is_some_and(|old| is_being_finalized(&old, object)) {
        true => Verdict::allow(),
        false => Verdict::allow().invalid(path, cause),
    }
}

/// Whether the object has been deleted, and nothing changes but its finalizers. Were that refused,
/// it could never go.
fn is_being_finalized(old: &JsonText, new: &JsonText) -> bool {
    const FREE: &[&[&str]] = &[
        &["metadata", "finalizers"],
        // The server has already noted here who changed the finalizers.
        &["metadata", "managedFields"],
        &["metadata", "resourceVersion"],
    ];
    old.string_at(&["metadata", "deletionTimestamp"]).is_some() && old.is_same_except(new, FREE)
}

fn handler_failed(error: BoxError) -> Failure {
    tracing::error!(%error, "a webhook's handler has failed");
    Failure::internal(error)
}

fn answer(verdict: Verdict, subject: &Subject, patch: Option<String>) -> Chunks {
    let response = verdict.response(subject);
    let mut text =
        format!(r#"{{"apiVersion":"{API_VERSION}","kind":"AdmissionReview","response":{response}"#);
    if let Some(patch) = patch {
        // Added as text, which spares a large patch two copies.
        text.pop();
        text.reserve_exact(patch.len() / 3 * 4 + 64);
        text.push_str(r#","patchType":"JSONPatch","patch":""#);
        BASE64_STANDARD.encode_string(patch, &mut text);
        text.push_str("\"}");
    }
    text.push('}');
    text.into()
}
