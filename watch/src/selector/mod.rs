//! Label and field selectors, in the API server's grammar.

mod field;
mod label;
mod spec;
mod text;

pub use field::FieldSelector;
pub use label::LabelSelector;
