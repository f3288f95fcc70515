//! Writes a typed object as JSON: its *view*.
//!
//! serde_json would write nearly the same text, and forget what tells a move from an addition and a
//! missing field from an omitted one: the name of each struct, and the fields that it skipped. It
//! would also write `null` for a field's `None`, which is absence here, and for NaN, which is an error.

use std::fmt::{Display, Write};

use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::Error;

use super::document::{Document, Joiner, Types, quote};

/// Bounds the stack, since the code that walks a view recurses as deep as the view nests.
const MAX_DEPTH: usize = 300;
/// How the names start of the structs that stand for a `RawValue` or a number of any precision.
const VERBATIM: &str = "$serde_json::private::";

impl Document<'static> {
    /// The view of a typed object.
    pub(super) fn of(object: &impl Serialize) -> Result<Self, Error> {
        let mut writer = Writer::default();
        object.serialize(&mut writer)?;
        if u32::try_from(writer.out.len()).is_err() {
            return Err(Error::custom("the object is too large"));
        }
        writer.out.shrink_to_fit();
        writer.types.structs.shrink_to_fit();
        Ok(Self::index(writer.out.into(), writer.types))
    }
}

#[derive(Default)]
struct Writer {
    out: String,
    types: Types,
    depth: usize,
    /// Where the last `None` was written.
    none_at: Option<usize>,
    /// Where the last `Some` was.
    some_at: Option<usize>,
}

/// An object or a list that is being written.
struct Compound<'a> {
    writer: &'a mut Writer,
    /// `None` for a struct that stands for JSON text.
    joiner: Option<Joiner>,
    /// The object that holds an enum's variant.
    wrapper: Option<Joiner>,
    type_index: Option<u32>,
    /// Where the current member starts, with its comma.
    member_at: usize,
    /// A `None` is an entry of a map, but the absence of a field.
    is_map: bool,
}

impl Writer {
    fn print(&mut self, value: impl Display) -> Result<(), Error> {
        write!(self.out, "{value}").map_err(Error::custom)
    }

    fn float(&mut self, value: impl Serialize, is_finite: bool) -> Result<(), Error> {
        match is_finite {
            true => self.print(serde_json::to_string(&value)?),
            false => Err(Error::custom("a number is not finite")),
        }
    }

    fn open(&mut self, variant: Option<&str>, bracket: char) -> Result<Compound<'_>, Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::custom("the object nests too deep"));
        }
        let wrapper = variant.map(|variant| {
            let wrapper = Joiner::open(&mut self.out, '{');
            wrapper.member(&mut self.out, variant);
            wrapper
        });
        Ok(Compound {
            joiner: Some(Joiner::open(&mut self.out, bracket)),
            writer: self,
            wrapper,
            type_index: None,
            member_at: 0,
            is_map: false,
        })
    }
}

macro_rules! printed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            self.print(value)
        }
    )*};
}

type Name = &'static str;
type Opened<'a> = Result<Compound<'a>, Error>;

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    printed!(serialize_bool: bool, serialize_i128: i128, serialize_u128: u128);
    printed!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    printed!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.float(value, value.is_finite())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        self.float(value, value.is_finite())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<(), Error> {
        quote(&mut self.out, value);
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.none_at = Some(self.out.len());
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        let at = self.out.len();
        value.serialize(&mut *self)?;
        // `Some(None)` is a `null` that is meant.
        self.none_at = None;
        self.some_at = Some(at);
        Ok(())
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.out.push_str("null");
        Ok(())
    }

    fn serialize_unit_struct(self, _: Name) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T>(self, _: Name, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, name: Name, of: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.collect_map([(name, Some(of))])
    }

    fn serialize_seq(self, _: Option<usize>) -> Opened<'a> {
        self.open(None, '[')
    }

    fn serialize_tuple(self, _: usize) -> Opened<'a> {
        self.open(None, '[')
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Opened<'a> {
        self.open(None, '[')
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Opened<'a> {
        self.open(Some(variant), '[')
    }

    fn serialize_map(self, length: Option<usize>) -> Opened<'a> {
        let mut compound = self.open(None, '{')?;
        // A struct with a flattened field is written as a map of unknown length.
        compound.is_map = length.is_some();
        Ok(compound)
    }

    fn serialize_struct(self, name: Name, _: usize) -> Opened<'a> {
        let mut compound = self.open(None, '{')?;
        if name.starts_with(VERBATIM) {
            compound.writer.out.pop();
            compound.joiner = None;
            return Ok(compound);
        }
        Ok(compound.named(name))
    }

    fn serialize_struct_variant(self, name: Name, _: u32, variant: Name, _: usize) -> Opened<'a> {
        Ok(self.open(Some(variant), '{')?.named(name))
    }
}

impl Compound<'_> {
    fn named(mut self, name: Name) -> Self {
        let Types { names, structs, .. } = &mut self.writer.types;
        let index = (names.iter().position(|known| *known == name)).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        structs.push((self.writer.out.len() as u32 - 1, index as u32));
        self.type_index = Some(index as u32);
        self
    }

    fn begin(&mut self) {
        self.member_at = self.writer.out.len();
        if let Some(joiner) = &self.joiner {
            joiner.item(&mut self.writer.out);
        }
    }

    /// Writes the value of a member, or takes a field back if it is `None`. Says which.
    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<bool, Error> {
        self.writer.out.push(':');
        let at = self.writer.out.len();
        value.serialize(&mut *self.writer)?;
        let is_none = self.writer.none_at.take() == Some(at) && !self.is_map;
        if is_none {
            self.writer.out.truncate(self.member_at);
        }
        Ok(!is_none)
    }

    fn field(&mut self, name: Name, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        if self.joiner.is_none() {
            let text = serde_json::to_value(value)?;
            return self.writer.print(text.as_str().unwrap_or("null"));
        }
        self.begin();
        quote(&mut self.writer.out, name);
        let at = self.writer.out.len() + ":".len();
        if !self.value(value)? {
            self.omit(name);
        } else if self.writer.some_at == Some(at) && self.writer.out[at..].starts_with('{') {
            let optional = self.type_index.map(|index| (index, name));
            self.writer.types.optional.extend(optional);
        }
        Ok(())
    }

    fn omit(&mut self, name: Name) {
        let omitted = self.type_index.map(|index| (index, name));
        self.writer.types.omitted.extend(omitted);
    }

    fn close(self) -> Result<(), Error> {
        for joiner in [self.joiner, self.wrapper].into_iter().flatten() {
            joiner.close(&mut self.writer.out);
        }
        self.writer.depth -= 1;
        Ok(())
    }
}

macro_rules! compound {
    ($($trait:ident),* => $methods:tt) => {$(compound!(@one $trait $methods);)*};
    (@one $trait:ident { $($method:item)* }) => {
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Error;

            $($method)*

            fn end(self) -> Result<(), Error> {
                self.close()
            }
        }
    };
}

compound!(SerializeSeq, SerializeTuple => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        self.begin();
        item.serialize(&mut *self.writer)
    }
});

compound!(SerializeTupleStruct, SerializeTupleVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        ser::SerializeSeq::serialize_element(self, item)
    }
});

compound!(SerializeStruct, SerializeStructVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, of: &T) -> Result<(), Error> {
        self.field(name, of)
    }

    fn skip_field(&mut self, name: Name) -> Result<(), Error> {
        self.omit(name);
        Ok(())
    }
});

compound!(SerializeMap => {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.begin();
        let at = self.writer.out.len();
        key.serialize(&mut *self.writer)?;
        let out = &mut self.writer.out;
        match out.as_bytes()[at] {
            b'"' => {}
            b'{' | b'[' | b'n' => return Err(Error::custom("a map's key is not a string")),
            _ => {
                out.insert(at, '"');
                out.push('"');
            }
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.value(value).map(drop)
    }
});
