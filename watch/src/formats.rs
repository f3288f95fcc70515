//! Chooses between JSON and protobuf: passes an object's bytes to the decoder for their encoding,
//! and tells for which resources protobuf can be used.

use serde::de::DeserializeOwned;

use crate::model::content::{Content, MAX_DEPTH};
use crate::{Encoding, Error, ErrorKind, Resource, json, protobuf};

impl Content<'_> {
    pub(crate) fn check_depth(&self) -> Result<(), Error> {
        let (depth, max) = (self.depth, MAX_DEPTH);
        if depth > max {
            let message = format_args!("it nests {depth} levels deep, and the limit is {max}");
            return Err(Error::new(ErrorKind::TooDeep, message));
        }
        Ok(())
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        /// Enough stack for one level of nesting, even in a debug build of a struct with dozens of
        /// fields.
        const STACK_PER_LEVEL: usize = 64 << 10;

        self.check_depth()?;
        let stack = self.depth * STACK_PER_LEVEL;
        let decode = || match self.encoding {
            Encoding::Json => json::decode(&self.bytes),
            Encoding::Protobuf => protobuf::decode(self),
        };
        match stack {
            0 => decode(),
            _ => stacker::maybe_grow(stack, stack, decode),
        }
    }
}

impl Resource {
    /// Whether the group and version are Kubernetes' own, and not alpha. That is false for custom
    /// resources and aggregated APIs.
    pub fn is_built_in(&self) -> bool {
        protobuf::knows(self.api_version())
    }
}
