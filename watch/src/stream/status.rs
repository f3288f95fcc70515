//! Kubernetes' `Status` object, in which the server reports a failed request or watch.

use std::fmt;
use std::time::Duration;

use super::limits::small;
use crate::printable::Printable;
use crate::record::record;

/// A failure that the server reported, in a response or in a watch's `ERROR` event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    code: u16,
    reason: String,
    message: String,
    causes: Vec<String>,
    retry_after: Option<Duration>,
}

impl Status {
    /// Reads the body of a failed response, in either encoding. A body that is not a `Status`,
    /// such as a proxy's HTML page, becomes the message, up to 512 bytes.
    pub fn from_response(code: u16, body: &[u8]) -> Self {
        let parse = |body| {
            let json = serde_json::from_slice::<Wire>(body).ok();
            json.or_else(|| Wire::from_protobuf(body))
        };
        let status = small(body, "a Status")
            .ok()
            .and_then(parse)
            .filter(|wire| wire.message.is_some() || wire.reason.is_some())
            .map_or_else(|| Self::from_text(body), Self::from);
        Self { code, ..status }
    }

    fn from_text(body: &[u8]) -> Self {
        const MAX_BYTES: usize = 512;
        let text = String::from_utf8_lossy(&body[..body.len().min(MAX_BYTES)]);
        Self {
            message: text.split_whitespace().collect::<Vec<_>>().join(" "),
            ..Self::default()
        }
    }

    /// The HTTP status code.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The machine-readable reason, such as `NotFound`. Empty if the server gave none.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The description, unescaped. Print the status itself to show it to a person: that escapes
    /// control characters, and cuts the text at 1,024 characters.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// How long the server asked the client to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the requested version or continue token is older than the server's history.
    pub fn is_expired(&self) -> bool {
        self.code == 410 || matches!(self.reason(), "Expired" | "Gone")
    }

    /// Whether the requested version is newer than any that the server knows.
    pub fn is_version_too_large(&self) -> bool {
        // Some servers leave `details.causes` out, so the message is checked too.
        self.causes.iter().any(|c| c == "ResourceVersionTooLarge")
            || self.message.contains("Too large resource version")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = [self.message(), self.reason(), "request failed"]
            .into_iter()
            .find(|text| !text.is_empty());
        write!(f, "{} ({})", Printable(text.unwrap_or_default()), self.code)
    }
}

impl std::error::Error for Status {}

record! {
    /// A `Status` as the server writes it.
    pub(crate) struct Wire {
        code: u16 = "code",
        reason: String = "reason",
        message: String = "message",
        details: WireDetails = "details",
    }

    struct WireDetails {
        causes: Vec<WireCause> = "causes",
        retry_after_seconds: i64 = "retryAfterSeconds",
    }

    struct WireCause {
        reason: String = "reason",
    }
}

impl Wire {
    #[cfg(feature = "protobuf")]
    fn from_protobuf(body: &[u8]) -> Option<Self> {
        crate::protobuf::decode_body(body).ok()
    }

    #[cfg(not(feature = "protobuf"))]
    fn from_protobuf(body: &[u8]) -> Option<Self> {
        let message = "the cause is in protobuf, which needs that feature of kinformer-watch";
        body.starts_with(b"k8s\0").then(|| Self {
            message: Some(message.into()),
            ..Self::default()
        })
    }
}

impl From<Wire> for Status {
    fn from(wire: Wire) -> Self {
        let details = wire.details.unwrap_or_default();
        let causes = details.causes.into_iter().flatten();
        Self {
            code: wire.code.unwrap_or(500),
            reason: wire.reason.unwrap_or_default(),
            message: wire.message.unwrap_or_default(),
            causes: causes.filter_map(|cause| cause.reason).collect(),
            retry_after: details
                .retry_after_seconds
                .filter(|&seconds| seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
        }
    }
}
