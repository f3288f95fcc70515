//! [`record!`], which stands in for serde's derive. That takes longer to build than this crate and
//! all its other dependencies.

/// Defines structs that deserialize from maps, as in `struct Name { field: Type = "key" }`. Each
/// field is an `Option` of its type. Other keys are ignored, unless `strict` follows the name.
macro_rules! record {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident $($strict:ident)? {
        $($field:ident: $type:ty = $key:literal),* $(,)?
    })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        $vis struct $name {
            $($field: Option<$type>,)*
        }

        const _: () = {
            use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

            const KEYS: &[&str] = &[$($key),*];
            const IS_STRICT: bool = !stringify!($($strict)?).is_empty();

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    from.deserialize_struct(stringify!($name), KEYS, Self::default())
                }
            }

            impl<'de> Visitor<'de> for $name {
                type Value = Self;

                fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    write!(f, "a map with {}", KEYS.join(", "))
                }

                fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
                    while let Some(key) = map.next_key::<String>()? {
                        match &*key {
                            $($key => self.$field = map.next_value()?,)*
                            _ if IS_STRICT => return Err(Error::unknown_field(&key, KEYS)),
                            _ => _ = map.next_value::<IgnoredAny>()?,
                        }
                    }
                    Ok(self)
                }
            }
        };
    )*};
}

pub(crate) use record;
