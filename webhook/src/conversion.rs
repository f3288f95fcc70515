//! Converts a custom resource between its versions, for a `ConversionReview`.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::BoxError;
use crate::failure::Failure;
use crate::request::decode;

const API_VERSION: &str = "apiextensions.k8s.io/v1";

/// Typed functions between the versions of one kind. Where there is no direct one, they are chained.
///
/// A function's result replaces the whole object, so a field that its types lack is lost. The
/// exceptions are `apiVersion`, which is set for you, and `kind` and `metadata`, which are kept. If
/// the result has `metadata.labels` or `metadata.annotations`, the function's changes to them are
/// applied.
///
/// ```
/// # use kinformer_webhook::Conversions;
/// # use serde::{Deserialize, Serialize};
/// #[derive(Deserialize, Serialize)]
/// struct V1 { minutes: u32 }
/// #[derive(Deserialize, Serialize)]
/// struct V2 { seconds: u32 }
///
/// let conversions = Conversions::new()
///     .step("example.com/v1", "example.com/v2", |old: V1| Ok(V2 { seconds: old.minutes * 60 }))
///     .step("example.com/v2", "example.com/v1", |new: V2| Ok(V1 { minutes: new.seconds / 60 }));
/// ```
#[derive(Default)]
#[must_use]
pub struct Conversions(Vec<Step>);

struct Step {
    from: String,
    to: String,
    convert: Box<Convert>,
}

/// Runs a user's function. Returns its input and its result, each serialized from its Rust type.
type Convert = dyn Fn(&RawValue) -> Result<[Value; 2], String> + Send + Sync;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Asked<'a>,
}

/// The `request` of a `ConversionReview`.
#[derive(Deserialize)]
struct Asked<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Option<Vec<&'a RawValue>>,
}

/// The parts of an object that are carried past the user's functions.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
    metadata: serde_json::Map<String, Value>,
}

impl Conversions {
    /// No conversions yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the function from one `apiVersion` to another.
    pub fn step<A, B>(
        mut self,
        from: &str,
        to: &str,
        convert: impl Fn(A) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + Serialize,
        B: Serialize,
    {
        let convert = Box::new(move |json: &RawValue| {
            let old: A =
                decode(json).map_err(|misfit| format!("{}: {}", misfit.path, misfit.cause))?;
            let before = crate::json::to_value(&old).map_err(|error| error.to_string())?;
            let new = convert(old).map_err(|error| error.to_string())?;
            Ok([
                before,
                crate::json::to_value(&new).map_err(|error| error.to_string())?,
            ])
        });
        self.0.push(Step {
            from: from.into(),
            to: to.into(),
            convert,
        });
        self
    }

    /// Answers a `ConversionReview`. The answer is built as text, since the objects of a large list
    /// would take far more memory as `Value`s.
    pub(crate) async fn review(&self, body: &[u8]) -> Result<String, Failure> {
        let Review {
            api_version,
            request,
        } = serde_json::from_slice(body).map_err(Failure::malformed)?;
        if api_version != API_VERSION {
            return Err(Failure::malformed(format_args!(
                "only {API_VERSION} is served"
            )));
        }
        let (mut converted, mut result) = (String::new(), json!({"status": "Success"}));
        for object in request.objects.unwrap_or_default() {
            let head: Head = serde_json::from_str(object.get()).map_err(Failure::malformed)?;
            let text = |field| {
                head.metadata
                    .get(field)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
            };
            let name = format!(
                "{} {}",
                head.kind,
                format!("{}/{}", text("namespace"), text("name")).trim_start_matches('/')
            );
            match self.convert(object, head, &request.desired) {
                Ok(object) => {
                    converted.extend([if converted.is_empty() { "" } else { "," }, object.get()])
                }
                Err(why) => {
                    // The reason may quote the object, so it is sent to the API server but not
                    // logged.
                    tracing::error!(object = ?name, "cannot convert an object");
                    result = json!({"status": "Failure", "message": format!("cannot convert {name} to {}: {why}", request.desired)});
                    converted.clear();
                    break;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        let uid = Value::from(request.uid);
        let response =
            format!(r#"{{"uid":{uid},"result":{result},"convertedObjects":[{converted}]}}"#);
        Ok(format!(
            r#"{{"apiVersion":"{API_VERSION}","kind":"ConversionReview","response":{response}}}"#
        ))
    }

    fn convert(
        &self,
        object: &RawValue,
        mut head: Head,
        desired: &str,
    ) -> Result<Box<RawValue>, String> {
        let route = self.route(&head.api_version, desired);
        let mut object = object.to_owned();
        for step in
            route.ok_or_else(|| format!("there is no conversion from {}", head.api_version))?
        {
            let [before, mut after] = (step.convert)(&object)?;
            if !after.is_object() {
                return Err("the result is no JSON object".into());
            }
            for field in ["labels", "annotations"] {
                if let Some(new) = after["metadata"].get(field).filter(|new| !new.is_null()) {
                    carry(
                        &before["metadata"][field],
                        new,
                        head.metadata.entry(field).or_insert(json!({})),
                    );
                }
            }
            (after["apiVersion"], after["kind"]) =
                (step.to.as_str().into(), head.kind.as_str().into());
            after["metadata"] = head.metadata.clone().into();
            object = to_raw_value(&after).map_err(|error| error.to_string())?;
        }
        Ok(object)
    }

    /// The shortest chain of steps.
    fn route(&self, from: &str, to: &str) -> Option<Vec<&Step>> {
        let (mut routes, mut next) = (HashMap::from([(from, Vec::new())]), VecDeque::from([from]));
        while let Some(version) = next.pop_front() {
            for step in self.0.iter().filter(|step| step.from == version) {
                if !routes.contains_key(&*step.to) {
                    routes.insert(&step.to, [&routes[version][..], &[step]].concat());
                    next.push_back(&step.to);
                }
            }
        }
        routes.remove(to)
    }
}

/// Applies a function's changes of labels or annotations to the object's `real` map. `before` and
/// `after` hold only the keys that the Rust types have, so any other key is kept.
fn carry(before: &Value, after: &Value, real: &mut Value) {
    let mut entries = real.as_object().cloned().unwrap_or_default();
    entries.retain(|key, _| before[key].is_null() || !after[key].is_null());
    let set = after.as_object().cloned().unwrap_or_default().into_iter();
    entries.extend(set.filter(|(_, value)| !value.is_null()));
    *real = entries.into();
}

impl fmt::Debug for Conversions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|step| (&step.from, &step.to)))
            .finish()
    }
}
