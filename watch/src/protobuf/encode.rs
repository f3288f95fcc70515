//! Converts JSON to protobuf, with the same table that is used for decoding.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::Value;

use super::envelope::MAGIC;
use super::wire::{bytes_tag, varint_tag};
use crate::schema::{self, Field, Message, Presence, Shape, Type};
use crate::{Error, ErrorKind, varint};

/// The path of the value that does not fit, and what was expected there.
type Misfit = (String, &'static str);

/// Whether this kind can be written in protobuf.
pub fn has_kind(api_version: &str, kind: &str) -> bool {
    schema::find(api_version, kind).is_some()
}

/// Encodes an object or a list, with its envelope. Unknown fields are left out, as Go leaves them
/// out.
pub fn encode_body(object: &Value) -> Result<Vec<u8>, Error> {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|f| object[f].as_str().unwrap_or_default());
    let (mut names, mut payload, mut body) = (Vec::new(), Vec::new(), MAGIC.to_vec());
    push_bytes(&mut names, 1, api_version.as_bytes());
    push_bytes(&mut names, 2, kind.as_bytes());
    // The table has no list kinds, since they all have one layout: the metadata, then the items.
    let item = kind
        .strip_suffix("List")
        .and_then(|item| schema::find(api_version, item));
    let written = match (
        schema::find(api_version, kind),
        item,
        schema::find("meta.k8s.io/v1", "ListMeta"),
    ) {
        (Some(message), ..) => write_message(&mut payload, message, object),
        (_, Some(item), Some(metadata)) => {
            let items = object["items"].as_array().into_iter().flatten();
            let mut parts = [(1, metadata, &object["metadata"])]
                .into_iter()
                .chain(items.map(|value| (2, item, value)));
            parts.try_for_each(|(number, message, value)| {
                write_value(&mut payload, number, Type::Message(message), value)
            })
        }
        _ => {
            return Err(Error::new(
                ErrorKind::NeedsJson,
                format!("{kind:?} has no protobuf form"),
            ));
        }
    };
    written.map_err(|(path, wanted)| {
        let message = format!("{}: expected {wanted}", path.trim_start_matches('.'));
        Error::new(ErrorKind::Undecodable, message)
    })?;
    for (number, part) in (1..).zip([&names[..], &payload, &[], &[]]) {
        push_bytes(&mut body, number, part);
    }
    Ok(body)
}

/// Encodes one frame of a watch, from `{"type": ..., "object": ...}`.
pub fn encode_event(event: &Value) -> Result<Vec<u8>, Error> {
    let (mut raw, mut frame) = (Vec::new(), vec![0; 4]);
    push_bytes(&mut raw, 1, &encode_body(&event["object"])?);
    push_bytes(
        &mut frame,
        1,
        event["type"].as_str().unwrap_or_default().as_bytes(),
    );
    push_bytes(&mut frame, 2, &raw);
    let length = u32::try_from(frame.len() - 4)
        .map_err(|_| Error::new(ErrorKind::TooLarge, "an event is larger than 4 GiB"))?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

fn write_message(out: &mut Vec<u8>, message: &Message, object: &Value) -> Result<(), Misfit> {
    expect(
        object.as_object().map(drop).or(object.as_null()),
        "an object",
    )?;
    for field in message.layout().fields() {
        let value = match field.presence {
            Presence::Inline => object,
            _ => &object[field.name],
        };
        write_field(out, field, value).map_err(|(path, wanted)| match field.presence {
            Presence::Inline => (path, wanted),
            _ => (format!(".{}{path}", field.name), wanted),
        })?;
    }
    Ok(())
}

fn write_field(out: &mut Vec<u8>, field: &Field, value: &Value) -> Result<(), Misfit> {
    let number = field.tag >> 3;
    match field.shape {
        _ if value.is_null() => {}
        Shape::One => write_value(out, number, field.ty, value)?,
        Shape::List => {
            for item in expect(value.as_array(), "a list")? {
                write_value(out, number, field.ty, item)?;
            }
        }
        Shape::Map => {
            let mut entries = Vec::from_iter(expect(value.as_object(), "an object")?);
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in entries {
                let mut entry = Vec::new();
                push_bytes(&mut entry, 1, key.as_bytes());
                write_value(&mut entry, 2, field.ty, value)?;
                push_bytes(out, number, &entry);
            }
        }
    }
    Ok(())
}

/// Writes one value as field `number`. A `null` in a list or a map becomes the type's zero value,
/// as in Go.
fn write_value(out: &mut Vec<u8>, number: u32, ty: Type, value: &Value) -> Result<(), Misfit> {
    let text = || expect(value.as_str(), "a string");
    let int32 = || {
        expect(
            value.as_i64().filter(|&n| i32::try_from(n).is_ok()),
            "a 32-bit integer",
        )
    };
    let mut inner = Vec::new();
    match ty {
        Type::Bool | Type::Int32 | Type::Int64 => {
            let integer = match ty {
                _ if value.is_null() => 0,
                Type::Bool => expect(value.as_bool(), "true or false")?.into(),
                Type::Int32 => int32()?,
                _ => expect(value.as_i64(), "an integer")?,
            };
            push_integer(out, number, integer);
            return Ok(());
        }
        _ if value.is_null() => {}
        Type::String => inner.extend(text()?.as_bytes()),
        Type::Bytes => inner = expect(STANDARD.decode(text()?).ok(), "base64")?,
        Type::Time | Type::MicroTime => {
            let time: Timestamp = expect(text()?.parse().ok(), "a time in RFC 3339 form")?;
            let micros = if let Type::Time = ty {
                0
            } else {
                time.subsec_microsecond()
            };
            push_integer(&mut inner, 1, time.as_second());
            push_integer(&mut inner, 2, i64::from(micros) * 1000);
        }
        Type::Quantity if value.is_number() => {
            push_bytes(&mut inner, 1, value.to_string().as_bytes())
        }
        Type::Quantity => push_bytes(&mut inner, 1, text()?.as_bytes()),
        Type::IntOrString => {
            push_integer(&mut inner, 1, value.is_string().into());
            push_integer(&mut inner, 2, if value.is_string() { 0 } else { int32()? });
            push_bytes(&mut inner, 3, value.as_str().unwrap_or_default().as_bytes());
        }
        Type::Json => push_bytes(&mut inner, 1, value.to_string().as_bytes()),
        Type::Strings => {
            for item in expect(value.as_array(), "a list")? {
                write_value(&mut inner, 1, Type::String, item)?;
            }
        }
        Type::Message(message) | Type::Typed(message) => write_message(&mut inner, message, value)?,
    }
    push_bytes(out, number, &inner);
    Ok(())
}

fn expect<T>(found: Option<T>, wanted: &'static str) -> Result<T, Misfit> {
    found.ok_or((String::new(), wanted))
}

fn push_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    varint::push(out, varint_tag(number).into());
    varint::push(out, value.cast_unsigned());
}

fn push_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    varint::push(out, bytes_tag(number).into());
    varint::push(out, bytes.len() as u64);
    out.extend(bytes);
}
