//! Label and field selectors, in the API server's grammar.

mod field;
mod label;

pub use field::FieldSelector;
pub use label::LabelSelector;

use std::fmt;

use crate::{Error, ErrorKind};

fn invalid(what: &str, selector: &str, cause: impl fmt::Display) -> Error {
    let message = format_args!("invalid {what} selector: {cause}, in {selector:?}");
    Error::new(ErrorKind::InvalidSelector, message)
}

fn write_joined<T: fmt::Display>(f: &mut fmt::Formatter<'_>, items: &[T]) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
    }
    Ok(())
}
