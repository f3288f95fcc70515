//! [`Quantity`], the value of a resource's amount, such as `250m` or `1.5Gi`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::{Error, ErrorKind};

/// How many significant digits are kept, as in Go: enough for any `i64` in billionths.
const DIGITS: usize = 29;
/// The power of ten of the finest digit that is kept.
const NANO: i64 = -9;

/// The value of a `resource.Quantity`, such as a request of CPU or memory.
///
/// It parses from text, and deserializes from text or a number. Quantities compare by their exact
/// values, however they were written. As in Go, digits finer than a billionth are rounded away from
/// zero, and a binary suffix gives at most `i64::MAX`. Of k8s-openapi's `Quantity`, parse the text:
/// `quantity.0.parse()`.
///
/// ```
/// use kinformer_watch::Quantity;
///
/// let cpu: Quantity = "1500m".parse()?;
/// assert_eq!((cpu.value(), cpu.milli_value(), cpu.as_f64()), (2, 1500, 1.5));
/// assert!("1Gi".parse::<Quantity>()? > "1G".parse()?);
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
///
/// # Differences from client-go
///
/// Text without a digit, such as `Mi`, is an error, where Go takes it for zero.
/// [`as_f64`](Self::as_f64) is the nearest float, where Go's is an approximation.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(alias = "resource.Quantity")]
pub struct Quantity {
    /// Zero, or exactly [`DIGITS`] digits, so that each value has one form.
    digits: i128,
    exponent: i64,
}

impl Quantity {
    /// The value, rounded away from zero. It saturates at the limits of `i64`.
    pub fn value(self) -> i64 {
        self.in_units_of(0)
    }

    /// The value in thousandths, rounded away from zero. It saturates at the limits of `i64`.
    #[doc(alias = "MilliValue")]
    pub fn milli_value(self) -> i64 {
        self.in_units_of(-3)
    }

    /// The nearest float, which is infinite for a value beyond its range.
    #[doc(alias = "AsApproximateFloat64")]
    pub fn as_f64(self) -> f64 {
        let text = format!("{}e{}", self.digits, self.exponent);
        text.parse().expect("that is the syntax of a float")
    }

    fn in_units_of(self, power: i64) -> i64 {
        // So many digits are too large for an `i64` as they are, and need no scaling up.
        let places = (power - self.exponent).clamp(0, DIGITS as i64) as u32;
        let units = self.digits.unsigned_abs().div_ceil(10_u128.pow(places));
        (units.cast_signed() * self.digits.signum()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Rounds `digits`, which are least significant first, times ten to the `exponent`.
    fn new(digits: &[u8], exponent: i64) -> Self {
        let length = digits.iter().rposition(|&d| d != 0).map_or(0, |at| at + 1);
        if length == 0 {
            return Self::default();
        }
        let finest = (exponent + length.saturating_sub(DIGITS) as i64).max(NANO);
        let (dropped, kept) =
            digits[..length].split_at((finest - exponent).min(length as i64) as usize);
        let kept = (kept.iter().rev()).fold(0, |sum, &digit| 10 * sum + i128::from(digit));
        let mut rounded = Self {
            digits: kept + i128::from(dropped.iter().any(|&digit| digit != 0)),
            exponent: finest,
        };
        // Rounding up may have made one digit too many, which is then a zero.
        let missing = DIGITS as i64 - 1 - i64::from(rounded.digits.ilog10());
        match u32::try_from(missing) {
            Ok(missing) => rounded.digits *= 10_i128.pow(missing),
            Err(_) => rounded.digits /= 10,
        }
        rounded.exponent -= missing;
        rounded
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let (tens, kibis) = powers(suffix)?;
        let digits = whole.bytes().chain(fraction.bytes()).rev();
        let mut digits: Vec<u8> = digits.map(|digit| digit - b'0').collect();
        (0..kibis).for_each(|_| multiply_by_1024(&mut digits));
        let mut quantity = Self::new(&digits, tens - fraction.len() as i64);
        if kibis > 0 {
            quantity = quantity.min(Self {
                digits: i128::from(i64::MAX) * 10_i128.pow(10),
                exponent: -10,
            });
        }
        if text.starts_with('-') {
            quantity.digits = -quantity.digits;
        }
        Some(quantity)
    }
}

/// The powers of ten and of 1,024 that a suffix stands for.
fn powers(suffix: &str) -> Option<(i64, usize)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some(at) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((NANO + 3 * at as i64, 0));
    }
    if let Some(at) = BINARY.iter().position(|known| *known == suffix) {
        return Some((0, at + 1));
    }
    let exponent: i64 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((exponent.clamp(i32::MIN.into(), i32::MAX.into()), 0))
}

fn multiply_by_1024(digits: &mut Vec<u8>) {
    digits.extend([0; 4]);
    let mut carry = 0;
    for digit in digits {
        carry += 1024 * u32::from(*digit);
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let message =
            "invalid quantity, expected a number and any suffix, such as 250m, 1.5Gi or 2e3";
        Self::parse(text).ok_or_else(|| Error::new(ErrorKind::InvalidQuantity, message))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |q: &Self| {
            let sign = q.digits.signum() as i64;
            (sign, sign * q.exponent, q.digits)
        };
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantity({:?})", self.as_f64())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber)
    }
}

struct TextOrNumber;

impl Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }
}
