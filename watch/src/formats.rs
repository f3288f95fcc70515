//! Chooses between JSON and protobuf: passes an object's bytes to the decoder for their encoding,
//! and tells for which resources protobuf can be used.

use serde::de::{Deserialize, DeserializeOwned};

use crate::lender::{Lender, Lending};
use crate::model::content::{Content, MAX_DEPTH};
use crate::{Encoding, Error, ErrorKind, Resource, json, schema};

impl<'de> Content<'de> {
    pub(crate) fn check_depth(&self) -> Result<(), Error> {
        let (depth, max) = (self.depth, MAX_DEPTH);
        if depth > max {
            let message = format_args!("it nests {depth} levels deep, and the limit is {max}");
            return Err(Error::new(ErrorKind::TooDeep, message));
        }
        Ok(())
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.read(Lending::to_owner(&Lender::default()))
    }

    pub(crate) fn read<T: Deserialize<'de>>(&self, lending: Lending<'de>) -> Result<T, Error> {
        /// Enough stack for one level of nesting, even in a debug build of a struct with dozens of
        /// fields.
        const STACK_PER_LEVEL: usize = 64 << 10;

        self.check_depth()?;
        let stack = self.depth * STACK_PER_LEVEL;
        let decode = || match self.encoding {
            Encoding::Json => json::decode(self.bytes, lending),
            #[cfg(feature = "protobuf")]
            Encoding::Protobuf => crate::protobuf::decode(self, lending),
        };
        match stack {
            0 => decode(),
            _ => with_stack(stack, decode),
        }
    }
}

/// Runs `decode` on this thread, with so many bytes of stack.
fn with_stack<T>(bytes: usize, decode: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    #[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", unix)))]
    return match corosensei::stack::DefaultStack::new(bytes) {
        Ok(stack) => corosensei::on_stack(stack, decode),
        Err(cause) => {
            let message =
                format_args!("cannot get {bytes} bytes of stack for its nesting: {cause}");
            Err(Error::new(ErrorKind::TooDeep, message))
        }
    };
    #[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", unix))))]
    stacker::maybe_grow(bytes, bytes, decode)
}

impl Resource {
    /// Whether the group and version are Kubernetes' own, and not alpha. That is false for custom
    /// resources, CustomResourceDefinitions, APIServices and aggregated APIs.
    pub fn is_built_in(&self) -> bool {
        schema::knows(self.api_version())
    }
}
