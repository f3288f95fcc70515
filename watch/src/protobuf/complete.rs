//! Checks that the table describes every field of an object. The packer does this before it keeps
//! protobuf bytes, so that any type can be decoded from them later.

use super::leaf::Leaf;
use super::members::{MAX_DEPTH, count_strings, split_entry};
use super::unsupported::Unsupported;
use super::wire::{Record, Records};
use crate::prefix::common_length;
use crate::schema::{Field, Layout, Message, Shape, Type};

/// Fails for anything in the bytes that is [`Unsupported`] whatever the target type. Embedded JSON
/// is not parsed.
///
/// `checked` is the corresponding message of an object that has already passed, or is empty. The
/// two are walked side by side, and records that are equal in both are skipped.
pub(super) fn check(
    message: &Message,
    bytes: &[u8],
    checked: &[u8],
    depth: u8,
) -> Result<(), Unsupported> {
    // A map is an object too, so it counts as one level below the deepest message.
    if depth + 1 >= MAX_DEPTH {
        return Err(Unsupported::TooDeep);
    }
    let layout = message.layout();
    let (mut records, mut checked) = (Records(bytes), Records(checked));
    let mut lowest_next = 0;
    loop {
        let (start, common) = (records.0, common_length(records.0, checked.0));
        let Some(mut record) = records.next()? else {
            return Ok(());
        };
        let mut field = admit(layout, record, &mut lowest_next)?;
        if common == start.len() && common == checked.0.len() {
            return Ok(());
        }
        let is_common = |rest: Records<'_>| start.len() - rest.0.len() <= common;
        if is_common(records) {
            let (mut last, mut after_last);
            loop {
                (last, after_last) = (record, records.0.len());
                match records.next()? {
                    Some(next) => record = next,
                    None => return Ok(()),
                }
                if !is_common(records) {
                    break;
                }
            }
            checked.0 = &checked.0[start.len() - after_last..];
            lowest_next = 0;
            admit(layout, last, &mut lowest_next)?;
            field = admit(layout, record, &mut lowest_next)?;
        }
        let counterpart = checked.seek(record.tag).unwrap_or_default();
        check_value(field, record.bytes, counterpart, depth)?;
    }
}

/// Finds a record's field, and checks that the fields come in ascending order. `lowest` is the
/// lowest field number that may come next.
#[inline(always)]
fn admit<'a>(
    layout: &'a Layout,
    record: Record<'_>,
    lowest: &mut u32,
) -> Result<&'a Field, Unsupported> {
    let number = record.number();
    let field = layout
        .field_of(record)
        .ok_or(Unsupported::UnknownField(number))?;
    if number < *lowest {
        return Err(Unsupported::Unordered);
    }
    *lowest = number + u32::from(field.shape == Shape::One);
    Ok(field)
}

#[inline(always)]
fn check_value(
    field: &Field,
    bytes: &[u8],
    counterpart: &[u8],
    depth: u8,
) -> Result<(), Unsupported> {
    let (bytes, counterpart, depth) = match field.shape {
        Shape::One | Shape::List => (bytes, counterpart, depth + 1),
        Shape::Map => {
            let (_, value) = split_entry(bytes, field.ty)?;
            (value.unwrap_or_default(), &[][..], depth + 2)
        }
    };
    match field.ty {
        Type::String | Type::Bool | Type::Int32 | Type::Int64 | Type::Bytes => Ok(()),
        Type::Message(inner) | Type::Typed(inner) => check(inner, bytes, counterpart, depth),
        Type::Strings => count_strings(bytes).map(drop),
        ty => Leaf::read(ty, bytes).map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::super::envelope::{Envelope, find_kind};
    use super::*;

    #[test]
    fn a_checked_sibling_never_changes_the_verdict() {
        let pod = Envelope::read(include_bytes!("../../tests/fixtures/pod-mesh.pb"));
        let (pod, kind) = (pod.unwrap().payload, find_kind("v1", "Pod").unwrap());
        let mut refused = 0;
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut damaged = pod.to_vec();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..pod.len());
                damaged[at] = [rng.u8(..), pod[at] ^ 8, pod[at].wrapping_sub(1)][rng.usize(..3)];
            }
            let alone = check(kind, &damaged, &[], 0);
            assert_eq!(check(kind, &damaged, pod, 0), alone, "seed {seed}");
            refused += usize::from(alone.is_err());
        }
        assert!(refused > 200, "only {refused} were refused");
    }
}
