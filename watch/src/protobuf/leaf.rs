//! Converts protobuf's scalar values, and Kubernetes' special types such as times and quantities,
//! to the values that they have in JSON.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::unsupported::Unsupported;
use super::wire::{bytes_tag, exactly, integer, varint_tag};
use crate::schema::Type;

pub(crate) enum Leaf<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    /// Not yet checked to be UTF-8.
    Text(&'a [u8]),
    Base64(&'a [u8]),
    Time(Time),
    /// The text of a JSON object.
    Json(&'a [u8]),
}

impl<'a> Leaf<'a> {
    /// Reads one record of a type that is not a message or a list.
    #[inline(always)]
    pub(crate) fn read(ty: Type, bytes: &'a [u8]) -> Result<Self, Unsupported> {
        Ok(match ty {
            Type::String => Self::Text(bytes),
            Type::Bool => Self::Bool(integer(bytes) != 0),
            Type::Int32 => Self::Integer(int32(bytes)),
            Type::Int64 => Self::Integer(integer(bytes)),
            Type::Bytes => Self::Base64(bytes),
            Type::Time | Type::MicroTime | Type::Json if bytes.is_empty() => Self::Null,
            Type::Time => Self::Time(Time::read(bytes, false)?),
            Type::MicroTime => Self::Time(Time::read(bytes, true)?),
            Type::Quantity => {
                let [text] = exactly(bytes, [bytes_tag(1)])?;
                Self::Text(text.unwrap_or(b"0"))
            }
            Type::IntOrString => {
                let [which, number, text] =
                    exactly(bytes, [varint_tag(1), varint_tag(2), bytes_tag(3)])?
                        .map(Option::unwrap_or_default);
                match integer(which) {
                    0 => Self::Integer(int32(number)),
                    1 => Self::Text(text),
                    _ => return Err(Unsupported::Malformed),
                }
            }
            Type::Json => match exactly(bytes, [bytes_tag(1)])? {
                [None | Some([])] => Self::Null,
                // Only a JSON object is passed on. Other bytes may be CBOR or protobuf, which the
                // server would convert in a JSON response.
                [Some(text @ [b'{', ..])] => Self::Json(text),
                _ => return Err(Unsupported::EmbeddedNotJson),
            },
            Type::Strings | Type::Message(_) | Type::Typed(_) => {
                return Err(Unsupported::Malformed);
            }
        })
    }
}

/// Reads an `int32`, and drops any higher bits, as Go does.
fn int32(bytes: &[u8]) -> i64 {
    i64::from(integer(bytes) as i32)
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// Protobuf carries a Go string as it is, but Go's JSON replaces each byte that is not UTF-8.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    #[cold]
    fn repair(bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        text
    }
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(repair(bytes)), Cow::Borrowed)
}

/// An instant with a four-digit year.
#[derive(Clone, Copy)]
pub(crate) struct Time {
    /// Since 0000-01-01T00:00:00Z.
    seconds: u64,
    micros: Option<u32>,
}

impl Time {
    const DAY: u64 = 86_400;
    const DAYS_BEFORE_1970: u64 = 719_528;
    const DAYS_PER_400_YEARS: u64 = 146_097;

    fn read(bytes: &[u8], with_micros: bool) -> Result<Self, Unsupported> {
        let [seconds, nanos] = exactly(bytes, [varint_tag(1), varint_tag(2)])?
            .map(|varint| integer(varint.unwrap_or_default()));
        let seconds = (Self::DAYS_BEFORE_1970 * Self::DAY)
            .checked_add_signed(seconds)
            .filter(|&seconds| seconds < 25 * Self::DAYS_PER_400_YEARS * Self::DAY)
            .ok_or(Unsupported::TimeOutOfRange)?;
        let micros = match nanos {
            _ if !with_micros => None,
            0..1_000_000_000 => Some(nanos as u32 / 1000),
            _ => return Err(Unsupported::Malformed),
        };
        Ok(Self { seconds, micros })
    }

    /// Writes RFC 3339 in UTC.
    pub(crate) fn format(self, buffer: &mut [u8; 27]) -> &str {
        let (year, month, day) = Self::date(self.seconds / Self::DAY);
        let clock = self.seconds % Self::DAY;
        *buffer = *b"0000-00-00T00:00:00Z000000Z";
        write_digits(&mut buffer[0..4], year);
        write_digits(&mut buffer[5..7], month);
        write_digits(&mut buffer[8..10], day);
        write_digits(&mut buffer[11..13], clock / 3600);
        write_digits(&mut buffer[14..16], clock / 60 % 60);
        write_digits(&mut buffer[17..19], clock % 60);
        let mut length = 20;
        if let Some(micros) = self.micros {
            buffer[19] = b'.';
            write_digits(&mut buffer[20..26], micros.into());
            length = 27;
        }
        str::from_utf8(&buffer[..length]).expect("only ASCII was written")
    }

    /// Counts in years that begin on 1 March, which puts each leap day at a year's end.
    fn date(days: u64) -> (u64, u64, u64) {
        // Starting one cycle early keeps January and February of year 0 positive.
        let quarter_days = 4 * (days + Self::DAYS_PER_400_YEARS - 60) + 3;
        let century = quarter_days / Self::DAYS_PER_400_YEARS;
        let in_century = (quarter_days % Self::DAYS_PER_400_YEARS) | 3;
        let year = 100 * century + in_century / 1461;
        // Five months from March on take 153 days, and the pattern repeats.
        let fifth_days = 5 * (in_century % 1461 / 4) + 2;
        let (month, day) = (fifth_days / 153 + 3, fifth_days % 153 / 5 + 1);
        if month > 12 {
            (year + 1 - 400, month - 12, day)
        } else {
            (year - 400, month, day)
        }
    }
}

#[inline(always)]
fn write_digits(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}
