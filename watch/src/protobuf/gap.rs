//! The errors of protobuf decoding. A [`Gap`] means that protobuf cannot give the value that JSON
//! would, so the caller should ask for JSON. A [`Fault`] without a gap means that the value does
//! not fit the type.

use std::fmt::{self, Display};

use crate::error::redact;
use crate::{Error, ErrorKind};

/// Why protobuf cannot give the value that JSON would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    /// The table lacks this field number, or gives it another wire type.
    UnknownField(u32),
    /// The fields are not in ascending order. Go always writes them so, and the decoder relies on
    /// it to find all the records of a repeated field side by side.
    Unordered,
    Malformed,
    TooDeep,
    TimeOutOfRange,
    EmbeddedNotJson,
    RawValue,
    NonStringKey,
}

impl Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownField(number) => {
                return write!(f, "protobuf field {number} is unknown to this library");
            }
            Self::Unordered => "protobuf fields are out of order",
            Self::Malformed => "malformed protobuf",
            Self::TooDeep => "protobuf messages nest too deeply",
            Self::TimeOutOfRange => "a time is outside the years 0 to 9999",
            Self::EmbeddedNotJson => "an embedded object is not readable as JSON",
            Self::RawValue => "the type keeps raw JSON text",
            Self::NonStringKey => "the type parses map keys as numbers or booleans",
        })
    }
}

pub(crate) fn needs_json(cause: impl Display) -> Error {
    Error::new(ErrorKind::NeedsJson, format_args!("{cause}; use JSON"))
}

/// The deserializer's error. The path of the field is added as the error is returned through each
/// level, so successful decoding pays nothing for it.
#[derive(Debug)]
pub(crate) struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    path: String,
    message: String,
}

impl Fault {
    #[cold]
    pub(crate) fn in_member(self, key: &[u8]) -> Self {
        self.within(format_args!(".{}", String::from_utf8_lossy(key)))
    }

    #[cold]
    pub(crate) fn in_element(self, index: u32) -> Self {
        self.within(format_args!("[{index}]"))
    }

    /// Converts to the crate's error. If there was a gap, that is reported, because the fault may
    /// only be its consequence.
    #[cold]
    pub(crate) fn explain(mut self, gap: Option<Gap>) -> Error {
        self.0.message = gap.map_or_else(|| redact(&self.0.message), |gap| gap.to_string());
        match gap {
            Some(_) => needs_json(self),
            None => Error::new(ErrorKind::Undecodable, self),
        }
    }

    fn within(mut self, step: fmt::Arguments<'_>) -> Self {
        self.0.path.insert_str(0, &step.to_string());
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, message } = &*self.0;
        match path.strip_prefix('.') {
            Some(path) => write!(f, "{path}: {message}"),
            None => f.write_str(message),
        }
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self(Box::new(Details {
            path: String::new(),
            message: message.to_string(),
        }))
    }
}
