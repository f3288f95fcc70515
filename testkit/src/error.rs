//! The [`Error`] with which the server refuses an operation, and its form on the wire: a `Status`.

use std::fmt;

use http::StatusCode;
use serde_json::{Value, json};

use crate::json::to_json;

/// Why the server refused an operation. Over HTTP, the same refusal is a `Status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Refusal>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Refusal {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Option<Value>,
    continue_token: Option<String>,
}

impl Error {
    /// The HTTP status code, such as 409.
    pub fn code(&self) -> u16 {
        self.0.code.as_u16()
    }

    /// The `reason` of the `Status`, such as `AlreadyExists`. Some refusals have none.
    pub fn reason(&self) -> &str {
        self.0.reason
    }

    /// A refusal with the reason that usually goes with `code`.
    pub(crate) fn new(code: StatusCode, message: impl Into<String>) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        let message = message.into();
        Self(Box::new(Refusal {
            code,
            reason,
            message,
            details: None,
            continue_token: None,
        }))
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn expired(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GONE, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
    }

    /// What becomes of an error that kube-apiserver does not classify: a 500 with no reason.
    pub(crate) fn unclassified(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message).with_reason("")
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "the server could not find the requested resource",
        )
        .with_details(json!({}))
    }

    /// `why` starts with the type of error, as in `Forbidden: no new finalizers`.
    pub(crate) fn invalid(kind: &str, name: &str, field: &str, why: &str) -> Self {
        Self::invalid_fields(kind, name, &[(field.into(), why.into())])
    }

    /// The same for several fields, each with its `why`.
    pub(crate) fn invalid_fields(kind: &str, name: &str, errors: &[(String, String)]) -> Self {
        let causes = errors.iter().map(|(field, why)| {
            let reason = match why.split(':').next() {
                _ if why.contains("must be of type") => "FieldValueTypeInvalid",
                Some("Duplicate value") => "FieldValueDuplicate",
                Some("Forbidden") => "FieldValueForbidden",
                Some("Required value") => "FieldValueRequired",
                Some("Too long") => "FieldValueTooLong",
                Some("Too many") => "FieldValueTooMany",
                Some("Unsupported value") => "FieldValueNotSupported",
                _ => "FieldValueInvalid",
            };
            json!({"reason": reason, "message": why, "field": field})
        });
        let lines = Vec::from_iter(errors.iter().map(|(field, why)| format!("{field}: {why}")));
        let message = format!("{kind} {name:?} is invalid: {}", lines.join(", "));
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
            .with_details(json!({"causes": Vec::from_iter(causes)}))
    }

    pub(crate) fn too_large(wanted: u64, current: u64) -> Self {
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        Self::new(StatusCode::GATEWAY_TIMEOUT, message).with_details(json!({
            "causes": [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}],
            "retryAfterSeconds": 1,
        }))
    }

    pub(crate) fn body_too_large(limit: usize) -> Self {
        let message = format!("Request entity too large: limit is {limit}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub(crate) fn with_reason(mut self, reason: &'static str) -> Self {
        self.0.reason = reason;
        self
    }

    pub(crate) fn with_details(mut self, details: Value) -> Self {
        self.0.details = Some(details);
        self
    }

    pub(crate) fn with_continue(mut self, token: String) -> Self {
        self.0.continue_token = Some(token);
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.0.code
    }

    pub(crate) fn retry_after(&self) -> Option<u64> {
        self.0.details.as_ref()?["retryAfterSeconds"].as_u64()
    }

    pub(crate) fn to_status(&self) -> String {
        let Refusal {
            code,
            reason,
            message,
            details,
            continue_token,
        } = &*self.0;
        let metadata = continue_token
            .as_ref()
            .map_or(json!({}), |token| json!({"continue": token}));
        let mut out = format!(
            r#"{{"kind":"Status","apiVersion":"v1","metadata":{metadata},"status":"Failure","message":{}"#,
            to_json(message),
        );
        if !reason.is_empty() {
            out += &format!(r#","reason":"{reason}""#);
        }
        if let Some(details) = details {
            out += &format!(r#","details":{}"#, to_json(details));
        }
        out + &format!(r#","code":{}}}"#, code.as_u16())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.0.message, self.code())
    }
}

impl std::error::Error for Error {}

pub(crate) fn malformed(error: serde_json::Error) -> Error {
    Error::bad_request(format!("the body cannot be decoded: {error}"))
}
