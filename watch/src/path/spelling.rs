//! Checks a path against the protobuf schema of a built-in kind, so that a misspelt field is an
//! error and not merely absent.

use super::syntax::{Step, write};
use crate::schema::{Field, Message, Shape, Type};
use crate::{Error, ErrorKind};

pub(super) fn check(steps: &[Step], kind: &'static Message) -> Result<(), Error> {
    let (mut shape, mut ty) = (Shape::One, Type::Typed(kind));
    for (position, step) in steps.iter().enumerate() {
        let fail = |problem: &str| {
            let (mut whole, mut before) = (String::new(), String::new());
            let _ = (
                write(steps, &mut whole),
                write(&steps[..position], &mut before),
            );
            let place = match position {
                0 => format!("a {}", kind.name),
                _ => format!("{before} of a {}", kind.name),
            };
            let message = format_args!("path {whole}: {place} {problem}");
            Error::new(ErrorKind::InvalidPath, message)
        };
        if let (Shape::One, Type::Strings) = (shape, ty) {
            (shape, ty) = (Shape::List, Type::String);
        }
        (shape, ty) = match (shape, ty, step) {
            // Embedded JSON may hold anything.
            (Shape::One, Type::Json, _) => return Ok(()),
            (Shape::One, Type::Message(_) | Type::Typed(_), Step::Member(name)) => {
                member(ty, name).map_err(|problem| fail(&problem))?
            }
            (Shape::One, Type::Message(_) | Type::Typed(_), _) => {
                return Err(fail("is not a list; name one of its fields"));
            }
            (Shape::One, _, _) => return Err(fail("has no fields or elements")),
            (Shape::List, _, Step::Member(_)) => {
                return Err(fail("is a list; choose with [*], [0] or [key=value]"));
            }
            (Shape::List, Type::Message(_) | Type::Typed(_), Step::Matching(key, _)) => {
                member(ty, key).map_err(|problem| fail(&problem))?;
                (Shape::One, ty)
            }
            (Shape::List, Type::Json, _)
            | (Shape::List, _, Step::Position(_) | Step::Every)
            | (Shape::Map, _, Step::Member(_) | Step::Every) => (Shape::One, ty),
            (Shape::List, _, _) => return Err(fail("is a list of values without fields")),
            (Shape::Map, _, _) => return Err(fail(r#"is a map; choose with [*] or ["key"]"#)),
        };
    }
    Ok(())
}

fn member(ty: Type, name: &str) -> Result<(Shape, Type), String> {
    let layout = match ty {
        Type::Typed(_) if matches!(name, "kind" | "apiVersion") => {
            return Ok((Shape::One, Type::String));
        }
        Type::Message(message) | Type::Typed(message) => message.layout(),
        _ => return Err("has no fields".into()),
    };
    let plain = name.replace(['_', '-'], "");
    let is_alike = |field: &Field| field.name.eq_ignore_ascii_case(&plain);
    match layout.named(name) {
        Some(field) => Ok((field.shape, field.ty)),
        None => Err(match layout.find(&is_alike) {
            Some(field) => format!("has no field {name:?}; it has {:?}", field.name),
            None => format!("has no field {name:?}"),
        }),
    }
}
