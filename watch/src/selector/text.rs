//! What both kinds of selector share: the error of a failed parse, and printing.

use std::fmt;

use crate::{Error, ErrorKind};

pub(super) fn invalid(what: &str, selector: &str, cause: impl fmt::Display) -> Error {
    let message = format_args!("invalid {what} selector: {cause}, in {selector:?}");
    Error::new(ErrorKind::InvalidSelector, message)
}

pub(super) fn write_joined<T: fmt::Display>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
    }
    Ok(())
}
