//! Removes the fields that are `null` from an object of a built-in kind, for a type that refused it.
//!
//! Go writes some unset fields as `null` and omits others, and means the same by both. But serde's
//! `default` applies only to a field that is absent. The deserializer cannot bridge that alone: it
//! does not know a field's default, and `flatten` hides from it which type a value is for.

use super::cursor::Cursor;
use crate::Error;
use crate::schema::{self, Message, Shape, Type};

/// Returns `None` if there is nothing to remove. A `null` in a map, in a list or in embedded JSON
/// is data, and stays.
#[cold]
pub(super) fn without_null_fields(text: &str) -> Option<String> {
    let (object, mut pruned) = (text.as_bytes(), Pruned::default());
    let kind = kind_of(object).ok()??;
    pruned.copy(object, Shape::One, Type::Message(kind)).ok()?;
    String::from_utf8(pruned.has_changed.then_some(pruned.json)?).ok()
}

fn kind_of(object: &[u8]) -> Result<Option<&'static Message>, Error> {
    let (mut cursor, mut api_version, mut kind) = (Cursor::new(object), None, None);
    if cursor.enter(b'{', "")? {
        while let Some(key) = cursor.member()? {
            match &*key {
                b"apiVersion" => api_version = Some(cursor.string("")?),
                b"kind" => kind = Some(cursor.string("")?),
                _ => drop(cursor.value()?),
            }
        }
    }
    Ok((api_version.zip(kind)).and_then(|(api_version, kind)| schema::find(&api_version, &kind)))
}

#[derive(Default)]
struct Pruned {
    json: Vec<u8>,
    has_changed: bool,
}

impl Pruned {
    fn copy(&mut self, value: &[u8], shape: Shape, ty: Type) -> Result<(), Error> {
        let (Type::Message(message) | Type::Typed(message)) = ty else {
            self.json.extend_from_slice(value);
            return Ok(());
        };
        let mut cursor = Cursor::new(value);
        match (shape, value) {
            (Shape::List, [b'[', ..]) => {
                cursor.enter(b'[', "")?;
                self.json.push(b'[');
                while cursor.element()? {
                    self.separate();
                    self.copy(cursor.value()?, Shape::One, ty)?;
                }
                self.json.push(b']');
            }
            (Shape::One | Shape::Map, [b'{', ..]) => {
                cursor.enter(b'{', "")?;
                self.json.push(b'{');
                while let (start, Some(key)) = (cursor.rest(), cursor.member()?) {
                    let label = &start[..start.len() - cursor.rest().len()];
                    let value = cursor.value()?;
                    let field = message.layout().named(&String::from_utf8_lossy(&key));
                    let (shape, ty) = match (shape, field) {
                        (Shape::Map, _) => (Shape::One, ty),
                        (_, Some(_)) if value == b"null" => {
                            self.has_changed = true;
                            continue;
                        }
                        (_, Some(field)) => (field.shape, field.ty),
                        (_, None) => (Shape::One, Type::Json),
                    };
                    self.separate();
                    (self.json).extend_from_slice(label.strip_prefix(b",").unwrap_or(label));
                    self.copy(value, shape, ty)?;
                }
                self.json.push(b'}');
            }
            _ => self.json.extend_from_slice(value),
        }
        Ok(())
    }

    fn separate(&mut self) {
        if !matches!(self.json.last(), Some(b'[' | b'{')) {
            self.json.push(b',');
        }
    }
}
