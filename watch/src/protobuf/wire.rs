//! The protobuf wire format, without a schema.

use super::unsupported::Unsupported;
pub(crate) use crate::schema::{bytes_tag, varint_tag};
use crate::varint;

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub tag: u32,
    /// The content without its length. A varint is still encoded.
    pub bytes: &'a [u8],
}

impl Record<'_> {
    pub(crate) fn number(self) -> u32 {
        self.tag >> 3
    }
}

/// An iterator over the records of a message. It holds the bytes that have not been read yet.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<Record<'a>>, Unsupported> {
        // Most records have a tag of one or two bytes and then a single byte of value or length.
        let (tag, small, rest) = match *self.0 {
            [] => return Ok(None),
            [tag @ ..0x80, ..0x80, ..] => (u32::from(tag), &self.0[1..2], &self.0[2..]),
            [low @ 0x80..=0xff, high @ ..0x80, ..0x80, ..] => (
                u32::from(low & 0x7f) | u32::from(high) << 7,
                &self.0[2..3],
                &self.0[3..],
            ),
            _ => return self.next_long(),
        };
        let (bytes, rest) = match tag & 7 {
            0 => (small, rest),
            2 => rest
                .split_at_checked(usize::from(small[0]))
                .ok_or(Unsupported::Malformed)?,
            _ => return self.next_long(),
        };
        self.0 = rest;
        Ok(Some(Record { tag, bytes }))
    }

    #[inline(always)]
    fn next_long(&mut self) -> Result<Option<Record<'a>>, Unsupported> {
        let (record, rest) = split_record(self.0).ok_or(Unsupported::Malformed)?;
        self.0 = rest;
        Ok(Some(record))
    }

    /// Passes over the records with lower tags, and takes the next one if it has this tag.
    #[inline(always)]
    pub(crate) fn seek(&mut self, tag: u32) -> Option<&'a [u8]> {
        loop {
            let mut ahead = *self;
            let record = ahead.next().ok()?.filter(|record| record.tag <= tag)?;
            *self = ahead;
            if record.tag == tag {
                return Some(record.bytes);
            }
        }
    }

    /// Takes the next record if it has this tag.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u32) -> Result<Option<&'a [u8]>, Unsupported> {
        let mut ahead = *self;
        match ahead.next()? {
            Some(record) if record.tag == tag => {
                *self = ahead;
                Ok(Some(record.bytes))
            }
            _ => Ok(None),
        }
    }
}

fn split_record(bytes: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (tag, rest) = varint::split(bytes)?;
    let tag = u32::try_from(tag).ok()?;
    let (bytes, rest) = match tag & 7 {
        0 => rest.split_at(rest.len() - varint::split(rest)?.1.len()),
        1 => rest.split_at_checked(8)?,
        2 => {
            let (length, rest) = varint::split(rest)?;
            rest.split_at_checked(usize::try_from(length).ok()?)?
        }
        5 => rest.split_at_checked(4)?,
        _ => return None,
    };
    Some((Record { tag, bytes }, rest))
}

/// The value of a varint record. An absent one is zero.
#[inline]
pub(crate) fn integer(bytes: &[u8]) -> i64 {
    varint::split(bytes).map_or(0, |(value, _)| value.cast_signed())
}

/// Reads a message that holds nothing but these fields, in this order, each at most once.
#[inline(always)]
pub(crate) fn exactly<const N: usize>(
    bytes: &[u8],
    tags: [u32; N],
) -> Result<[Option<&[u8]>; N], Unsupported> {
    let mut records = Records(bytes);
    let mut found = [None; N];
    for (slot, tag) in found.iter_mut().zip(tags) {
        *slot = records.take(tag)?;
    }
    match records.next()? {
        None => Ok(found),
        Some(record) => Err(Unsupported::UnknownField(record.number())),
    }
}

/// Picks these fields out of a message and skips the others. The last occurrence of each counts.
#[inline(always)]
pub(crate) fn pick<const N: usize>(
    bytes: &[u8],
    tags: [u32; N],
) -> Result<[&[u8]; N], Unsupported> {
    let mut records = Records(bytes);
    let mut found = [&[][..]; N];
    while let Some(record) = records.next()? {
        if let Some(index) = tags.iter().position(|&tag| tag == record.tag) {
            found[index] = record.bytes;
        }
    }
    Ok(found)
}
