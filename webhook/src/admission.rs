//! Answers an `AdmissionReview`: decodes its object, calls the user's handler, and encodes the
//! verdict. For a mutating webhook, [`patch`] turns the handler's changes into a JSON patch.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::request::{Facts, States, decode};
use crate::{BoxError, Request, Verdict, patch};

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    request: Facts,
}

pub(crate) async fn validate<T: DeserializeOwned>(
    handler: impl Validator<T>,
    body: &[u8],
    states: States,
) -> Result<Value, Failure> {
    let mut facts = read(body)?;
    let uid = std::mem::take(&mut facts.uid);
    let verdict = match facts.object.take().as_deref().map(typed).transpose() {
        Ok(object) => handler(Request {
            object,
            facts,
            states,
        })
        .await
        .map_err(handler_failed)?,
        Err(denial) => denial,
    };
    Ok(answer(verdict.response(&uid)))
}

pub(crate) async fn mutate<T, H>(handler: H, body: &[u8], states: States) -> Result<Value, Failure>
where
    T: DeserializeOwned + Serialize,
    H: for<'a> Mutator<'a, T>,
{
    let mut facts = read(body)?;
    let uid = std::mem::take(&mut facts.uid);
    // A delete has no object to change. If the answer had a patch, the API server would fail the
    // delete, whatever the `failurePolicy`.
    let Some(original) = facts.object.take() else {
        return Ok(answer(Verdict::allow().response(&uid)));
    };
    let mut object: T = match typed(&original) {
        Ok(object) => object,
        Err(denial) => return Ok(answer(denial.response(&uid))),
    };
    let before = crate::json::to_value(&object).map_err(Failure::internal)?;
    let request = Request {
        object: None,
        facts,
        states,
    };
    let verdict = handler(&mut object, request)
        .await
        .map_err(handler_failed)?;
    let mut response = verdict.response(&uid);
    let after = crate::json::to_value(&object).map_err(Failure::internal)?;
    if response["allowed"] == true && after != before {
        let steps = patch::build(&original, &before, &after).map_err(|why| {
            tracing::error!(why, "a mutation cannot be made into a patch");
            Failure::internal(why)
        })?;
        if !steps.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD
                .encode(Value::from(steps).to_string())
                .into();
        }
    }
    Ok(answer(response))
}

fn read(body: &[u8]) -> Result<Facts, Failure> {
    let review: Review = serde_json::from_slice(body).map_err(Failure::malformed)?;
    match review.api_version == API_VERSION {
        true => Ok(review.request),
        false => Err(Failure::malformed(format_args!(
            "only {API_VERSION} is served"
        ))),
    }
}

/// Decodes the object, or gives a denial if it does not fit `T`. An HTTP error would not do: with
/// `failurePolicy: Ignore`, the object would be admitted unchecked.
fn typed<T: DeserializeOwned>(json: &RawValue) -> Result<T, Verdict> {
    decode(json).map_err(|misfit| Verdict::allow().invalid(misfit.path, misfit.cause))
}

fn handler_failed(error: BoxError) -> Failure {
    tracing::error!(%error, "a webhook's handler has failed");
    Failure::internal(error)
}

fn answer(response: Value) -> Value {
    let mut review = json!({"apiVersion": API_VERSION, "kind": "AdmissionReview"});
    review["response"] = response;
    review
}
