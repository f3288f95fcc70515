//! Checks that the table describes all of an object, so that any type can be decoded from it later.

use super::gap::Gap;
use super::leaf::Leaf;
use super::members::{MAX_DEPTH, count_strings, split_entry};
use super::table::{Message, Shape, Type};
use super::wire::Records;

/// Finds the gaps that lie in the bytes. Embedded JSON is not parsed.
pub(super) fn check(message: &Message, bytes: &[u8], depth: u8) -> Result<(), Gap> {
    // A map is an object too, so it counts as one level below the deepest message.
    if depth + 1 >= MAX_DEPTH {
        return Err(Gap::TooDeep);
    }
    let layout = message.layout();
    let mut records = Records(bytes);
    let mut lowest_next = 0;
    while let Some(record) = records.next()? {
        let number = record.number();
        let field = layout.field_of(record).ok_or(Gap::UnknownField(number))?;
        if number < lowest_next {
            return Err(Gap::Unordered);
        }
        lowest_next = number + u32::from(field.shape == Shape::One);
        let (bytes, depth) = match field.shape {
            Shape::One | Shape::List => (record.bytes, depth + 1),
            Shape::Map => {
                let (_, value) = split_entry(record.bytes, field.ty)?;
                (value.unwrap_or_default(), depth + 2)
            }
        };
        match field.ty {
            Type::String | Type::Bool | Type::Int32 | Type::Int64 | Type::Bytes => {}
            Type::Message(inner) | Type::Typed(inner) => check(inner, bytes, depth)?,
            Type::Strings => _ = count_strings(bytes)?,
            ty => _ = Leaf::read(ty, bytes)?,
        }
    }
    Ok(())
}
