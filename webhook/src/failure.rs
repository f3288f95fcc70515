//! An HTTP error, sent when a request cannot be answered with a review. For an admission webhook,
//! the API server then follows the `failurePolicy`.

use std::fmt;

use http::StatusCode;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: StatusCode,
    /// The body of the response. It may quote the object, so it is never logged.
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { status, message }
    }

    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            format_args!("the body is no review for this path: {cause}"),
        )
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.status.as_u16())
    }
}

impl std::error::Error for Failure {}
