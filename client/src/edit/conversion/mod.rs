//! Converts a custom resource between its versions: finds the chain of steps, and runs each so that
//! nothing is lost. [`partial`] converts the parts of objects that the API server sends during an
//! apply.

mod partial;
mod stand_ins;

use std::collections::{HashMap, VecDeque};
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::stand_ins::FindMisfit;
use super::compare::{present, same};
use super::document::{Document, Joiner, Json, Members, quote};
use super::draft::is_same_except;
use super::merge::merge;
use super::walk::Conversion;
use super::{Change, JsonText};
use crate::error::BoxError;
use crate::{Error, ErrorKind};

/// The members that are not a function's to convert.
const HEAD: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// Typed functions between the versions of one kind. Where there is no direct one, they are
/// chained, so steps to and from one version are enough.
///
/// `apiVersion` is set for you, and `kind` and `metadata` are kept. If the result has
/// `metadata.labels` or `metadata.annotations`, the function's changes to them are applied. To
/// remove the last of those, leave an empty map: `None` keeps them.
///
/// ```
/// # use kinformer_client::edit::Conversions;
/// # use serde::{Deserialize, Serialize};
/// #[derive(Deserialize, Serialize)]
/// struct V1 { minutes: u32 }
/// #[derive(Deserialize, Serialize)]
/// struct V2 { seconds: u32 }
///
/// let conversions = Conversions::new()
///     .step("example.com/v1", "example.com/v2", |old: V1| Ok(V2 { seconds: old.minutes * 60 }))
///     .drops("legacy")
///     .step("example.com/v2", "example.com/v1", |new: V2| Ok(V1 { minutes: new.seconds / 60 }));
/// ```
///
/// # Fields that the input type lacks
///
/// They are carried over, so a CRD can gain a field before its operator does. If such a field's
/// parent has moved or gone, the conversion fails and names the path, unless the step
/// [`drops`](Self::drops) it.
///
/// A parent stays while the function renames or regroups some of its members. It has moved if its
/// values are found in another object and nothing of it stays in place, or if it has exchanged
/// values with another. `spec` and other top-level fields stay even if all their members are
/// regrouped, unless their own struct goes a level down.
///
/// A default that the type filled in is written only if the other version's type would read the
/// object differently without it.
///
/// # Server-side apply
///
/// During an apply, the API server also converts parts of objects, which lack required fields. Your
/// types can still be as strict as the schema. A function is then called several times with made-up
/// values in those fields, and what it makes of them is left out of the result, so it must have no
/// side effects. If it refuses all such values, or combines one with a real value, the conversion
/// fails and names the field: make that one an `Option`.
#[derive(Default)]
#[must_use]
pub struct Conversions {
    steps: Vec<Step>,
    /// The builder methods cannot fail, so `check` reports it.
    mistake: Option<String>,
}

struct Step {
    from: String,
    to: String,
    drops: Vec<String>,
    run: Box<Run>,
    /// The input type's view of an object, if it fits.
    read: fn(&Document) -> Option<Document<'static>>,
    fits: fn(&str) -> bool,
    find_misfit: FindMisfit,
}

type Run = dyn Fn(&Document) -> Result<Views, Refusal> + Send + Sync;

/// A function's input and its result, each serialized from its Rust type.
struct Views {
    before: Document<'static>,
    after: Document<'static>,
}

enum Refusal {
    /// The object does not fit the input type, so the function was not called.
    Misfit(String),
    Failure(String),
}

impl Conversions {
    /// No conversions yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the function from one whole `apiVersion`, such as `example.com/v1`, to another.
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
        let run = Box::new(move |object: &Document| {
            let old: A = decode(object.root().text())
                .map_err(|misfit| Refusal::Misfit(misfit.to_string()))?;
            let before = Document::of(&old).map_err(Refusal::failure)?;
            let new = convert(old).map_err(Refusal::failure)?;
            let after = Document::of(&new).map_err(Refusal::failure)?;
            match after.root().is_object() {
                true => Ok(Views { before, after }),
                false => Err(Refusal::failure("the result is no JSON object")),
            }
        });
        self.steps.push(Step {
            from: from.into(),
            to: to.into(),
            drops: Vec::new(),
            run,
            read: |object| Document::of(&decode::<A>(object.root().text()).ok()?).ok(),
            fits: |json| decode::<A>(json).is_ok(),
            find_misfit: stand_ins::find_misfit::<A>,
        });
        self
    }

    /// Declares that the step which was added last drops a field that its input type lacks, or all
    /// that the type lacks below a path. Write the path as a failure does, with `[*]` for any item
    /// or key: `spec.ports[*].legacy`.
    ///
    /// Declare each such field that the new version's schema lacks too. If one is carried over, the
    /// API server refuses applies with "field not declared in schema".
    pub fn drops(mut self, path: &str) -> Self {
        match self.steps.last_mut() {
            Some(step) => step.drops.push(path.into()),
            None => self.mistake = Some(format!("`drops({path:?})` must follow its step")),
        }
        self
    }

    /// Fails with [`Config`](ErrorKind::Config) if the builder's methods were misused.
    pub fn check(&self) -> Result<(), Error> {
        (self.mistake.as_ref()).map_or(Ok(()), |why| Err(Error::new(ErrorKind::Config, why)))
    }

    /// The text of `object` in the `apiVersion` that is `desired`. A test can call this directly.
    ///
    /// A failure is [`InvalidRequest`](ErrorKind::InvalidRequest). It has the message of a step's
    /// own error, which may quote the object.
    pub fn convert(&self, object: &JsonText, desired: &str) -> Result<String, Error> {
        self.check()?;
        let converted = self.chain(&object.document(), desired);
        converted.map_err(|why| Error::new(ErrorKind::InvalidRequest, why))
    }

    fn chain(&self, object: &Document, desired: &str) -> Result<String, String> {
        let version = (object.root().get("apiVersion").and_then(Json::as_str)).unwrap_or_default();
        let route = (self.route(&version, desired))
            .ok_or_else(|| format!("there is no conversion from {version}"))?;
        let mut converted = None;
        for step in route {
            let previous = converted.map(Document::new);
            converted = Some(self.take(step, previous.as_ref().unwrap_or(object))?);
        }
        Ok(converted.unwrap_or_else(|| object.root().text().into()))
    }

    fn take(&self, step: &Step, object: &Document) -> Result<String, String> {
        let original = object.root();
        let (views, is_whole) = match (step.run)(object) {
            Ok(views) => (views, true),
            Err(refusal) => (partial::convert(step, original, refusal)?, false),
        };
        let (before, after) = (views.before.root(), views.after.root());
        let mut version = String::new();
        quote(&mut version, &step.to);
        let metadata = metadata([original, before, after].map(|it| it.get("metadata")));
        let kind = original.get("kind").map_or("null", Json::text);
        let mut rules = Conversion {
            head: &[(HEAD[0], &version), (HEAD[1], kind), (HEAD[2], &metadata)],
            drops: &step.drops,
            writes_defaults: false,
        };
        let change = Change::new(original, before, after);
        let merged = merge(change, rules, &step.fits)?;
        if !merged.lacks_defaults || !is_whole {
            return Ok(merged.text);
        }
        // A default that nobody set stays unset, unless the new version would then read otherwise.
        // Were it written, an apply could never remove the field.
        let sparse = Document::new(merged.text);
        let reverse = self.steps.iter().find(|other| other.from == step.to);
        let view = reverse.and_then(|reverse| (reverse.read)(&sparse));
        if view.is_some_and(|view| has_same_body(view.root(), after)) {
            return Ok(sparse.into_text());
        }
        drop(sparse);
        rules.writes_defaults = true;
        Ok(merge(change, rules, &step.fits)?.text)
    }

    /// The shortest chain of steps.
    fn route(&self, from: &str, to: &str) -> Option<Vec<&Step>> {
        let (mut routes, mut next) = (HashMap::from([(from, Vec::new())]), VecDeque::from([from]));
        while let Some(version) = next.pop_front() {
            for step in self.steps.iter().filter(|step| step.from == version) {
                if !routes.contains_key(&*step.to) {
                    routes.insert(&step.to, [&routes[version][..], &[step]].concat());
                    next.push_back(&step.to);
                }
            }
        }
        routes.remove(to)
    }
}

impl Refusal {
    fn failure(cause: impl fmt::Display) -> Self {
        Self::Failure(cause.to_string())
    }
}

fn has_same_body(a: Json, b: Json) -> bool {
    is_same_except(
        [Some(a), Some(b)],
        &HEAD.each_ref().map(std::slice::from_ref),
    )
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, kinformer_watch::Error> {
    kinformer_watch::from_json(json.as_bytes())
}

/// The original's metadata, with the function's changes to labels and annotations. It is an object
/// even if the original has none, since the API server refuses a result without.
fn metadata(forms: [Option<Json>; 3]) -> String {
    let [original, before, after] = forms.map(Members::of);
    let is_changed = |name: &str| {
        ["labels", "annotations"].contains(&name)
            && present(after.get(name)).is_some()
            && !same(before.get(name), after.get(name))
    };
    let mut out = String::new();
    let metadata = Joiner::open(&mut out, '{');
    for (name, value) in original.iter().filter(|(name, _)| !is_changed(name)) {
        metadata.member(&mut out, &name);
        out.push_str(value.text());
    }
    for (name, _) in after.iter().filter(|(name, _)| is_changed(name)) {
        metadata.member(&mut out, &name);
        let [real, old, new] = [&original, &before, &after].map(|it| Members::of(it.get(&name)));
        // The views hold only the keys that the Rust types have, so any other key is kept.
        let is_unseen = |key: &str| present(old.get(key)).or(present(new.get(key))).is_none();
        let kept = real.iter().filter(|(key, _)| is_unseen(key));
        let map = Joiner::open(&mut out, '{');
        for (key, value) in kept.chain(new.iter().filter(|(_, value)| !value.is_null())) {
            map.member(&mut out, &key);
            out.push_str(value.text());
        }
        map.close(&mut out);
    }
    metadata.close(&mut out);
    out
}

impl fmt::Debug for Conversions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.steps.iter().map(|step| (&step.from, &step.to)))
            .finish()
    }
}
