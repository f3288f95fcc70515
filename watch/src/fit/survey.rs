//! Walks the fields of a kind, and learns from a type's reactions to samples which of them it reads.
//!
//! A type *reads* a key if it reacts to poison under that key otherwise than under a key that no
//! type has. Nothing is found where the reactions are equal, so an unusual type gets no false alarm.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::sample::{Entry, Reader, Refusal, Sample, Trace, Value};
use super::{Finding, FindingKind};
use crate::lender::Lender;
use crate::schema::{self, Field, Message, Shape, Type};

const METADATA_ONLY: (&str, &str) = ("meta.k8s.io/v1", "PartialObjectMetadata");
/// Ends the completion of a sample for a type that requires itself.
const MAX_ENTRIES: usize = 256;

/// Decodes a sample as the type.
type Decode<'de> = fn(Reader<'_, 'de>) -> Result<(), Refusal>;

struct Survey<'de> {
    decode: Decode<'de>,
    sample: Sample<'de>,
    /// Keeps the sample's strings, which a view borrows for longer than the survey lasts.
    lender: &'de Lender,
    /// What messages call the kind.
    kind: String,
    findings: Vec<Finding>,
}

pub(super) fn run<'de>(
    decode: Decode<'de>,
    lender: &'de Lender,
    api_version: &str,
    kind: Option<&str>,
) -> Vec<Finding> {
    let built_in = kind.and_then(|kind| schema::find(api_version, kind));
    let Some(message) = built_in.or_else(|| schema::find(METADATA_ONLY.0, METADATA_ONLY.1)) else {
        return Vec::new();
    };
    let mut survey = Survey {
        decode,
        lender,
        sample: Sample(Vec::new()),
        kind: kind.unwrap_or(api_version).to_owned(),
        findings: Vec::new(),
    };
    survey.push(0, "", Value::Object(Shape::One, message));
    survey.push(0, "apiVersion", Value::Text(lender.copy(api_version)));
    if let Some(kind) = kind {
        survey.push(0, "kind", Value::Text(lender.copy(kind)));
    }
    // Code that unwraps what every real object has may panic for a sample.
    drop(catch_unwind(AssertUnwindSafe(|| {
        if survey.takes_the_kind(api_version, kind) {
            survey.check_object(0, Type::Typed(message));
            if built_in.is_some() {
                let is_metadata_only = (api_version, message.name) == METADATA_ONLY;
                survey.check_requirements(is_metadata_only);
                if is_metadata_only {
                    survey.check_reads_only_metadata();
                }
            }
        }
    })));
    survey.findings
}

impl<'de> Survey<'de> {
    /// Tries the sample while it has only an `apiVersion` and a `kind`.
    fn takes_the_kind(&mut self, api_version: &str, kind: Option<&str>) -> bool {
        let (Some(refusal), trace) = self.attempt(0) else {
            return true;
        };
        // Other errors that come after the last member may be about what the sample lacks.
        let is_final = match refusal {
            Refusal::Missing(_) => false,
            Refusal::WrongText(_) => true,
            _ => !trace.is_read_to_end.get(),
        };
        if is_final {
            let kind = kind.unwrap_or("object");
            let problem = format!("it takes no {kind} of {api_version}, since {refusal}");
            self.report(FindingKind::NeverFits, String::new(), problem);
        }
        !is_final
    }

    /// Tries the least object that has all the fields which the type requires.
    fn check_requirements(&mut self, is_metadata_only: bool) {
        let (Some(refusal), trace) = self.complete(0) else {
            return;
        };
        let at = trace.failed_at.get().unwrap_or(0);
        // The table does not say what is in a map or in embedded JSON, nor which of its two types
        // an `IntOrString` has.
        let is_open = |id: usize| match self.sample.0[id].value {
            Value::Least(field) => {
                field.shape == Shape::Map || matches!(field.ty, Type::IntOrString | Type::Json)
            }
            _ => false,
        };
        if self.within(at).any(is_open) {
            return;
        }
        let (Entry { parent, key, .. }, kind) = (&self.sample.0[at], &self.kind);
        let (path, problem) = match &refusal {
            Refusal::Missing(name) => (
                self.path(at, name),
                format!("the type requires it, and {kind} has no such field"),
            ),
            Refusal::WrongType(wanted) if at > 0 => (
                self.path(*parent, key),
                format!("the type requires {wanted}, which it is not in {kind}"),
            ),
            _ => return,
        };
        // No server will ever add a field beside the `metadata` of such an object.
        let class = match refusal {
            Refusal::Missing(_) if is_metadata_only && at == 0 => FindingKind::NeverFits,
            _ => FindingKind::UnlikelyToFit,
        };
        if self.findings.iter().all(|found| found.path != path) {
            self.report(class, path, problem);
        }
    }

    fn check_reads_only_metadata(&mut self) {
        let (_, trace) = self.complete(0);
        let ignored = self.react(0, "no such field", Value::Poison);
        // A struct with `flatten` does not tell its names.
        for &name in trace.names.get().unwrap_or(&["spec", "status", "data"]) {
            let is_sent = matches!(name, "apiVersion" | "kind" | "metadata");
            let is_reported = self.findings.iter().any(|found| found.path == name);
            if !is_sent && !is_reported && self.react(0, name, Value::Poison) != ignored {
                let problem = "a metadata_only() query never gets it".to_owned();
                self.report(FindingKind::NeverSent, name.to_owned(), problem);
            }
        }
    }

    /// Checks the fields of one of the sample's objects, and all below them that the type reads.
    fn check_object(&mut self, object: usize, ty: Type) {
        let (Type::Message(message) | Type::Typed(message)) = ty else {
            return;
        };
        let (refusal, trace) = self.complete(object);
        let is_complete = refusal.is_none() || trace.is_accepted.get();
        let ignored = self.react(object, "no such field", Value::Poison);

        let type_keys = ["apiVersion", "kind"].map(|name| (name, None));
        let type_keys = (type_keys.into_iter()).filter(|_| matches!(ty, Type::Typed(_)));
        let fields = message.layout().json_fields().into_iter();
        for (name, field) in type_keys.chain(fields.map(|field| (field.name, Some(field)))) {
            let mut spellings = match trace.names.get() {
                Some(names) => spellings_among(names, name),
                None => usual_spellings(name),
            };
            if spellings.is_empty() {
                continue;
            }
            if self.react(object, name, Value::Poison) == ignored {
                spellings.retain(|other| other != name && message.layout().named(other).is_none());
                for spelling in spellings {
                    if self.react(object, &spelling, Value::Poison) != ignored {
                        let problem = format!("{} spells it {name:?}", self.kind);
                        self.report(FindingKind::Misspelt, self.path(object, &spelling), problem);
                    }
                }
            } else if let Some(field) = field {
                if field.is_pointer_to_scalar()
                    && is_complete
                    && !self.has(object, name)
                    && self.react(object, name, Value::Null).0 != refusal
                {
                    let problem = format!(
                        "in {} it means something else when it is absent, which the type cannot \
                         tell; make it an Option",
                        self.kind
                    );
                    self.report(FindingKind::HidesAbsence, self.path(object, name), problem);
                }
                self.descend(object, field);
            }
        }
    }

    fn descend(&mut self, object: usize, field: &'static Field) {
        let (Type::Message(message) | Type::Typed(message)) = field.ty else {
            return;
        };
        let is_same = |id| (self.message(id)).is_some_and(|outer| std::ptr::eq(outer, message));
        if !self.lineage(object).any(is_same) {
            let inner = self.push(object, field.name, Value::Object(field.shape, message));
            self.check_object(inner, field.ty);
            self.sample.0.truncate(inner);
        }
    }

    /// Adds the fields that the type requires to an object and those below it, as far as the kind
    /// has them. Returns the last attempt.
    fn complete(&mut self, object: usize) -> (Option<Refusal>, Trace) {
        loop {
            let attempt = self.attempt(object);
            let (Some(Refusal::Missing(name)), trace) = &attempt else {
                return attempt;
            };
            // Where the type buffers an object, the error may be about any object inside it.
            let outermost = trace.failed_at.get().unwrap_or(0).max(object);
            let lacking = self.within(outermost).rev().find_map(|id| {
                let field = self.message(id)?.layout().named(name)?;
                (!self.has(id, name)).then_some((id, field))
            });
            let Some((id, field)) = lacking.filter(|_| self.sample.0.len() < MAX_ENTRIES) else {
                return attempt;
            };
            let value = match (field.shape, field.ty) {
                (Shape::One, Type::Message(inner) | Type::Typed(inner)) => {
                    Value::Object(Shape::One, inner)
                }
                _ => Value::Least(field),
            };
            self.push(id, name, value);
        }
    }

    /// The type's error for the sample with one more member, and whether it read any poison.
    fn react(&mut self, object: usize, key: &str, value: Value<'de>) -> (Option<Refusal>, bool) {
        self.push(object, key, value);
        let (refusal, trace) = self.attempt(object);
        self.sample.0.pop();
        (refusal, trace.has_read_poison.get())
    }

    fn attempt(&self, object: usize) -> (Option<Refusal>, Trace) {
        let trace = Trace {
            object,
            ..Trace::default()
        };
        (
            (self.decode)(Reader::new(&self.sample, &trace)).err(),
            trace,
        )
    }

    fn push(&mut self, parent: usize, key: &str, value: Value<'de>) -> usize {
        let key = self.lender.copy(key);
        self.sample.0.push(Entry { parent, key, value });
        self.sample.0.len() - 1
    }

    fn has(&self, object: usize, key: &str) -> bool {
        (self.sample.0[1..].iter()).any(|entry| entry.parent == object && entry.key == key)
    }

    fn message(&self, id: usize) -> Option<&'static Message> {
        match self.sample.0[id].value {
            Value::Object(_, message) => Some(message),
            _ => None,
        }
    }

    /// An entry, its parent, and so on up to the whole object.
    fn lineage(&self, id: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(id), |&id| (id > 0).then(|| self.sample.0[id].parent))
    }

    /// An entry and all below it, oldest first.
    fn within(&self, outer: usize) -> impl DoubleEndedIterator<Item = usize> {
        (outer..self.sample.0.len()).filter(move |&id| self.lineage(id).any(|id| id == outer))
    }

    fn path(&self, object: usize, key: &str) -> String {
        let named = (self.lineage(object).filter(|&id| id > 0)).map(|id| &self.sample.0[id]);
        named.fold(key.to_owned(), |path, entry| match entry.value {
            Value::Object(Shape::List | Shape::Map, _) => format!("{}[*].{path}", entry.key),
            _ => format!("{}.{path}", entry.key),
        })
    }

    fn report(&mut self, kind: FindingKind, path: String, problem: String) {
        self.findings.push(Finding {
            kind,
            path,
            problem,
        });
    }
}

/// Those of a struct's names that are `name` but for case and underscores.
fn spellings_among(names: &[&str], name: &str) -> Vec<String> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        (name.bytes().filter(|&byte| byte != b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    let alike = names
        .iter()
        .filter(|other| letters(other).eq(letters(name)));
    alike.map(|&other| other.to_owned()).collect()
}

/// A struct with `flatten` does not tell its names. These are what serde makes of a field in Rust's
/// style, without `rename_all` and with it: for `podIPs`, `pod_ips`, `podips`, `podIps` and `PodIps`.
fn usual_spellings(name: &str) -> Vec<String> {
    let (mut snake, mut camel) = (String::new(), String::new());
    for (at, letter) in name.char_indices() {
        let (before, after) = (&name[..at], &name[at + letter.len_utf8()..]);
        // The `s` of a plural acronym starts no word.
        let ends_acronym = after.starts_with(char::is_lowercase) && after != "s";
        let starts_word =
            letter.is_uppercase() && (!before.ends_with(char::is_uppercase) || ends_acronym);
        if starts_word && at > 0 {
            snake.push('_');
            camel.push(letter);
        } else {
            camel.push(letter.to_ascii_lowercase());
        }
        snake.push(letter.to_ascii_lowercase());
    }
    let pascal = camel[..1].to_ascii_uppercase() + &camel[1..];
    let mut spellings = vec![snake, name.to_ascii_lowercase(), camel, pascal];
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}
