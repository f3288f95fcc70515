//! Checks the type of a view against the kind of the objects that are read through it.

use std::any::{TypeId, type_name};
use std::sync::OnceLock;

use serde::de::{Deserialize, DeserializeOwned};

use super::FindingKind::{NeverSent, UnlikelyToFit};
use super::target::refuse_mistakes;
use super::{TargetType, findings};
use crate::lender::Lender;
use crate::model::content::Content;
use crate::{Error, ErrorKind, Resource, packed};

/// Fails if `V` cannot be right as a [view](crate::Object::view) of a cache of `resource`.
/// `has_wire_bytes` is that of the cache's [codec](crate::Codec::has_wire_bytes).
///
/// Each read makes this check too. This one needs no object, so it can be made when a program starts.
/// It also refuses a required field that the kind lacks, which a read would find missing.
pub fn check_view<V: DeserializeOwned + 'static>(
    resource: &Resource,
    has_wire_bytes: bool,
) -> Result<(), Error> {
    match has_wire_bytes {
        true => refuse_mistakes(
            type_name::<V>(),
            &TargetType::of::<V>().findings(resource),
            &[NeverSent, UnlikelyToFit],
        ),
        false => Err(packed::no_wire_bytes(ErrorKind::InvalidType)),
    }
}

/// The first few views that have passed for one kind, so that reading through them takes no lock.
#[derive(Default)]
pub(crate) struct CheckedViews([OnceLock<TypeId>; 8]);

impl CheckedViews {
    /// Fails if `V` cannot be right for the kind of `content`. An object that names no kind passes.
    #[inline]
    pub(crate) fn check<'de, V: Deserialize<'de>>(
        &self,
        content: &Content<'_>,
        lender: &'de Lender,
    ) -> Result<(), Error> {
        let id = typeid::of::<V>();
        let mut passed = self.0.iter().map_while(OnceLock::get);
        if passed.any(|other| *other == id) || content.api_version.is_empty() {
            return Ok(());
        }
        let kind = Some(content.kind).filter(|kind| !kind.is_empty());
        refuse_mistakes(
            type_name::<V>(),
            &findings::<V>(id, content.api_version, kind, lender),
            &[NeverSent],
        )?;
        // Takes the first free place, if there is one.
        _ = self.0.iter().any(|place| *place.get_or_init(|| id) == id);
        Ok(())
    }
}
