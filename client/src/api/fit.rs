//! Refuses an `Api`'s request before it is sent, if its type cannot be right for the answer. By the
//! time of the answer a write would have been applied. A misspelt field would never fail at all: it
//! would read as absent, and the next update would clear it.

use http::Method;
use kinformer_watch::{Cacheable, Codec, FindingKind, Resource};

use super::{Api, Target};
use crate::{Error, ErrorKind};

impl<T: Cacheable> Api<T> {
    pub(super) fn check_type(&self, method: &Method, target: Target<'_>) -> Result<(), Error> {
        let answer = match (target, self.resource.is_built_in()) {
            (Target::Collection | Target::Object(_) | Target::Subresource(_, "status"), _) => {
                self.resource.clone()
            }
            (Target::Subresource(_, "scale"), true) => Resource::new("autoscaling/v1", "scales"),
            (Target::Subresource(_, "token"), true) => {
                Resource::new("authentication.k8s.io/v1", "tokenrequests")
            }
            (Target::Subresource(..), _) => return Ok(()),
        };
        let codec = Codec::<T>::default();
        let takes = |resource: &Resource| {
            (codec.findings(resource).iter()).all(|found| found.kind() != FindingKind::NeverFits)
        };
        // Some resources, such as `bindings`, answer a create with a `Status`.
        if method == Method::POST && !takes(&answer) && takes(&Resource::new("v1", "statuses")) {
            return Ok(());
        }
        (codec.check(&answer)).map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))
    }
}
