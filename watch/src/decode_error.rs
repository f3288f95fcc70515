//! [`DecodeError`], the error of the JSON and protobuf deserializers: a value does not fit the
//! type.

use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

use crate::error::redact;
use crate::{Error, ErrorKind};

/// The path of the field is added as the error is returned through each level, so successful
/// decoding pays nothing for it.
#[derive(Debug)]
pub(crate) struct DecodeError(Box<Details>);

#[derive(Debug)]
struct Details {
    path: String,
    message: String,
}

impl DecodeError {
    #[cold]
    pub(crate) fn in_member(self, key: &[u8]) -> Self {
        self.within(format_args!(".{}", String::from_utf8_lossy(key)))
    }

    #[cold]
    pub(crate) fn in_element(self, index: usize) -> Self {
        self.within(format_args!("[{index}]"))
    }

    /// Keeps the path, and gives another cause.
    pub(crate) fn because(mut self, cause: impl Display) -> Self {
        self.0.message = cause.to_string();
        self
    }

    /// Converts to the crate's error, without the values that serde quotes.
    #[cold]
    pub(crate) fn undecodable(self) -> Error {
        let cause = redact(&self.0.message);
        Error::new(ErrorKind::Undecodable, self.because(cause))
    }

    fn within(mut self, step: fmt::Arguments<'_>) -> Self {
        self.0.path.insert_str(0, &step.to_string());
        self
    }
}

/// Fails for a key by which serde_json's `Value` and `Number` recognise their own wrappers, when
/// any crate turns on `raw_value` or `arbitrary_precision`. They would take the map for the JSON
/// inside that key's string.
///
/// Only a struct's field and a `String` are known not to reach them, so every other way to read a
/// key calls this. It fails whatever the features, so that they decide nothing.
#[inline]
pub(crate) fn refuse_reserved_key(key: &str) -> Result<(), DecodeError> {
    match key.starts_with("$serde_json::private::") {
        true => Err(serde::de::Error::custom(
            "a key starts with $serde_json::private::, for which serde_json may misread the map",
        )),
        false => Ok(()),
    }
}

impl Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, message } = &*self.0;
        match path.strip_prefix('.').unwrap_or(path) {
            "" => f.write_str(message),
            path => write!(f, "{path}: {message}"),
        }
    }
}

impl std::error::Error for DecodeError {}

impl serde::de::Error for DecodeError {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self(Box::new(Details {
            path: String::new(),
            message: message.to_string(),
        }))
    }

    #[cold]
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => Unexpected::Other("null"),
            other => other,
        };
        Self::custom(format_args!("invalid type: {found}, expected {expected}"))
    }
}
