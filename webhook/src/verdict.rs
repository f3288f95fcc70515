//! The [`Verdict`] that an admission handler returns, and its form in an `AdmissionReview`.

use std::fmt;

use serde_json::{Value, json};

use crate::GroupVersionKind;

/// Whether a write may go ahead, and what to tell whoever made it.
///
/// ```
/// # use kinformer_webhook::Verdict;
/// let verdict = Verdict::allow().warn("spec.size is deprecated").invalid("spec.replicas", "must be odd");
/// assert_eq!(verdict.denial().as_deref(), Some("spec.replicas: must be odd"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    reason: Option<String>,
    /// Each is a path, and what is wrong there.
    fields: Vec<(String, String)>,
    warnings: Vec<String>,
}

/// What a verdict is about.
pub(crate) struct Subject {
    pub(crate) uid: String,
    pub(crate) kind: GroupVersionKind,
    pub(crate) name: String,
}

impl Verdict {
    /// Lets the write go ahead.
    pub fn allow() -> Self {
        Self {
            reason: None,
            fields: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Refuses the write as forbidden (403).
    pub fn deny(reason: impl fmt::Display) -> Self {
        Self {
            reason: Some(reason.to_string()),
            ..Self::allow()
        }
    }

    /// Refuses the write because of one field, such as `spec.replicas`. Call it for each field that
    /// is wrong. After [`allow`](Self::allow), the refusal has the status Invalid (422).
    pub fn invalid(mut self, path: impl fmt::Display, problem: impl fmt::Display) -> Self {
        self.fields.push((path.to_string(), problem.to_string()));
        self
    }

    /// Adds a warning, which kubectl prints whether or not the write is allowed.
    pub fn warn(mut self, text: impl fmt::Display) -> Self {
        // The API server passes a warning on in an HTTP header, and drops one that has a line
        // break.
        self.warnings
            .push(text.to_string().replace(char::is_control, " "));
        self
    }

    /// Why the write is refused, or `None` if it is allowed.
    pub fn denial(&self) -> Option<String> {
        let fields = self
            .fields
            .iter()
            .map(|(path, problem)| format!("{path}: {problem}"));
        let parts: Vec<_> = self.reason.iter().cloned().chain(fields).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The `response` of an `AdmissionReview`.
    pub(crate) fn response(self, subject: &Subject) -> Value {
        let denial = self.denial();
        let mut response = json!({"uid": subject.uid, "allowed": denial.is_none()});
        if let Some(message) = denial {
            let causes = self.fields.iter().map(|(field, problem)| json!({"reason": "FieldValueInvalid", "field": field, "message": problem}));
            response["status"] = match self.reason {
                Some(_) => json!({"code": 403, "reason": "Forbidden", "message": message}),
                None => {
                    // kubectl prints the details of this status, and not its message.
                    let Subject { kind, name, .. } = subject;
                    let details = json!({"group": kind.group, "kind": kind.kind, "name": name, "causes": Vec::from_iter(causes)});
                    json!({"code": 422, "reason": "Invalid", "message": message, "details": details})
                }
            };
        }
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.into();
        }
        response
    }
}
