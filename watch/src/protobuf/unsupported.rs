//! [`Unsupported`]: the ways in which protobuf cannot give the value that JSON would, so that the
//! caller should ask for JSON.

use std::fmt::{self, Display};

use crate::{Error, ErrorKind};

/// Why protobuf cannot give the value that JSON would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unsupported {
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

impl Display for Unsupported {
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
