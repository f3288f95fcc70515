//! Decodes an object into a handler's type, and checks that type against the object's kind.

use std::collections::BTreeSet;
use std::fmt;

use kinformer_client::watch::{FindingKind, check_type, from_json};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::GroupVersionKind;
use crate::failure::Failure;

/// Where an object does not fit its type, and why. It quotes no value.
pub(crate) struct Misfit(pub(crate) String);

/// Decodes as a cache does, so that a handler and a controller see the same object.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Misfit> {
    from_json(json.as_bytes()).map_err(|error| Misfit(error.to_string()))
}

impl Misfit {
    /// The path, which is `.` for the whole object, and the cause.
    pub(crate) fn parts(&self) -> (&str, &str) {
        let parts = self.0.split_once(": ");
        (parts.filter(|(path, _)| !path.contains(' '))).unwrap_or((".", &self.0))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Finds the mistakes of one handler's type. It can do so only once a request names the kind.
#[derive(Default)]
pub(crate) struct TypeCheck {
    logged: Mutex<BTreeSet<String>>,
}

impl TypeCheck {
    /// Fails if a field of `T` is misspelt: a rule about it would silently pass every object.
    /// Otherwise it gives a warning for each field to which a handler that `is_writer` cannot assign
    /// zero. No comparison can see such an assignment, since the field was zero already.
    pub(crate) fn run<T: DeserializeOwned + 'static>(
        &self,
        GroupVersionKind {
            group,
            version,
            kind,
        }: &GroupVersionKind,
        is_writer: bool,
    ) -> Result<Vec<String>, Failure> {
        let api_version = format!("{group}/{version}");
        let mut warnings = Vec::new();
        for finding in check_type::<T>(api_version.trim_start_matches('/'), kind).iter() {
            match finding.kind() {
                FindingKind::Misspelt => {
                    let mistake = format!("the webhook's type is wrong at {finding}");
                    return Err(Failure::internal(self.log_once(mistake)));
                }
                FindingKind::HidesAbsence if is_writer => warnings.push(self.log_once(format!(
                    "the webhook cannot set {} to zero or false where it is absent; its type needs an `Option` there",
                    finding.path(),
                ))),
                _ => {}
            }
        }
        Ok(warnings)
    }

    fn log_once(&self, mistake: String) -> String {
        if self.logged.lock().insert(mistake.clone()) {
            tracing::error!(mistake, "a webhook's type does not suit its kind");
        }
        mistake
    }
}
