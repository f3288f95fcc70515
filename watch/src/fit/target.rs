//! [`TargetType`]: what a codec knows of the type that it decodes objects as, before any transform.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Finding, FindingKind, check};
use crate::schema;
use crate::{Error, ErrorKind, Resource};

#[derive(Clone, Copy)]
pub(crate) struct TargetType {
    name: &'static str,
    #[cfg(feature = "protobuf")]
    pub(crate) names_its_fields: bool,
    check: fn(&str, Option<&str>) -> Arc<[Finding]>,
}

impl TargetType {
    pub(crate) fn of<T: DeserializeOwned + 'static>() -> Self {
        Self {
            name: std::any::type_name::<T>(),
            #[cfg(feature = "protobuf")]
            names_its_fields: is_struct::<T>(),
            check: check::<T>,
        }
    }

    /// A `Packed` that is only read by paths needs no type, and may have any, such as `()`.
    #[cfg(feature = "packed")]
    pub(crate) fn of_packed<T: DeserializeOwned + 'static>() -> Self {
        let mut target = Self::of::<T>();
        if !target.names_its_fields {
            target.check = |_, _| Arc::default();
        }
        target
    }

    pub(crate) fn findings(self, resource: &Resource) -> Arc<[Finding]> {
        let kind = schema::find_by_plural(resource.api_version(), resource.plural());
        (self.check)(resource.api_version(), kind.map(|kind| kind.name))
    }

    pub(crate) fn check(self, resource: &Resource) -> Result<(), Error> {
        refuse_mistakes(self.name, &self.findings(resource), &[])
    }
}

/// Fails if any finding proves that the type of this name is wrong, or is of a class in `also`.
pub(super) fn refuse_mistakes(
    name: &str,
    findings: &[Finding],
    also: &[FindingKind],
) -> Result<(), Error> {
    /// One missing `rename_all` can give dozens.
    const SHOWN: usize = 5;

    let mut mistakes: Vec<String> = (findings.iter())
        .filter(|found| {
            matches!(found.kind, FindingKind::NeverFits | FindingKind::Misspelt)
                || also.contains(&found.kind)
        })
        .map(Finding::to_string)
        .collect();
    match mistakes.len() {
        0 => return Ok(()),
        count if count > SHOWN => {
            mistakes.truncate(SHOWN);
            mistakes.push(format!("and {} more", count - SHOWN));
        }
        _ => {}
    }
    let message = format!("{name} cannot be right: {}", mistakes.join("; "));
    Err(Error::new(ErrorKind::InvalidType, message))
}

/// Whether `T` deserializes as a struct with named fields. A map or a `Value` does not: it takes
/// every field that is there.
#[cfg(feature = "protobuf")]
fn is_struct<T: DeserializeOwned>() -> bool {
    use serde::de::{self, Visitor};

    struct StructDetector<'a>(&'a mut bool);

    impl<'de> de::Deserializer<'de> for StructDetector<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is no value"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            _: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = true;
            self.deserialize_any(visitor)
        }

        fn deserialize_newtype_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            visitor.visit_newtype_struct(self)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
            option unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut asked = false;
    drop(T::deserialize(StructDetector(&mut asked)));
    asked
}
