//! [`Api::modify`]: reads an object, lets a function change it, and sends only that change, on the
//! version that was read.

use std::time::Duration;

use http::Method;
use kinformer_watch::{Codec, FindingKind, Object};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::sleep;

use super::{Api, Patch, Target, undecodable};
use crate::edit::JsonText;
use crate::{Error, ErrorKind};

const MAX_ATTEMPTS: u32 = 10;
/// The longest pause before the second attempt. It doubles, up to `MAX_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);

impl<T: DeserializeOwned + Serialize + Send + Sync + 'static> Api<T> {
    /// Reads an object, calls `change` with it, and writes what that changed. Whatever `T` lacks
    /// stays, by [these rules](crate::edit#fields-that-the-type-lacks). If nothing changed, nothing
    /// is written.
    ///
    /// If someone else writes in between, it starts again, so `change` can be called up to ten
    /// times, within about three seconds. After that it is a [`Conflict`](ErrorKind::Conflict).
    /// It needs the rights to `get` and `patch`.
    ///
    /// ```no_run
    /// # use kinformer_client::{Api, Error};
    /// # use serde::{Deserialize, Serialize};
    /// #[derive(Deserialize, Serialize)]
    /// struct Deployment { spec: Spec }
    /// #[derive(Deserialize, Serialize)]
    /// struct Spec { replicas: i32 }
    ///
    /// # async fn example(deployments: Api<Deployment>) -> Result<(), Error> {
    /// deployments.modify("web", |web| web.spec.replicas += 1).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// It fails with [`InvalidRequest`](ErrorKind::InvalidRequest), having written nothing, if the
    /// change could lose a field, or if `T` has filled in a zero where the kind means something else
    /// by absence: to assign that zero would go unnoticed. Make such a field an `Option`.
    #[doc(alias = "RetryOnConflict")]
    pub async fn modify(&self, name: &str, change: impl FnMut(&mut T)) -> Result<Object<T>, Error> {
        self.modify_at(name, Target::Object(name), change).await
    }

    /// Like [`modify`](Self::modify), but writes to the status subresource, where the server ignores
    /// changes to the spec. It needs `get` on the object, and `patch` on its status.
    pub async fn modify_status(
        &self,
        name: &str,
        change: impl FnMut(&mut T),
    ) -> Result<Object<T>, Error> {
        (self.modify_at(name, Target::Subresource(name, "status"), change)).await
    }

    async fn modify_at(
        &self,
        name: &str,
        target: Target<'_>,
        mut change: impl FnMut(&mut T),
    ) -> Result<Object<T>, Error> {
        let describe = |error| self.describe("modify", target, error);
        let (mut original, mut version) = self.read_original(name).await.map_err(describe)?;
        let mut attempts = 1;
        loop {
            let patch = self.patch_for(&original, &version, &mut change);
            let Some(patch) = patch.map_err(describe)? else {
                let unchanged = Object::from_json(original.as_str().as_bytes());
                return unchanged.map_err(|error| describe(undecodable(error)));
            };
            let request = patch.request(self, target);
            let error = match self.call("modify", target, request).await {
                Err(error) if attempts < MAX_ATTEMPTS => error,
                outcome => return outcome,
            };
            // The server applies a patch before it compares versions. So one that no longer fits
            // the object is refused as invalid, and only the next read tells that from a mistake.
            if !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Invalid) {
                return Err(error);
            }
            let pause = MAX_PAUSE.min(FIRST_PAUSE * (1 << (attempts - 1)));
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            let tried = version;
            (original, version) = self.read_original(name).await.map_err(describe)?;
            if error.kind() == ErrorKind::Invalid && version == tried {
                return Err(error);
            }
            attempts += 1;
        }
    }

    /// The whole object, and its version.
    async fn read_original(&self, name: &str) -> Result<(JsonText, String), Error> {
        let target = Target::Object(name);
        self.check_type(&Method::GET, target)?;
        let body = (self.exchange(self.request(Method::GET, target, &[], None)?)).await?;
        let text = String::from_utf8(body)
            .map_err(|error| Error::caused_by(ErrorKind::Decode, &error.utf8_error()))?;
        let original = JsonText::new(text)?;
        match original.string_at(&["metadata", "resourceVersion"]) {
            Some(version) if !version.is_empty() => Ok((original, version)),
            _ => {
                let message = "it has no resourceVersion, so another's write could not be noticed";
                Err(Error::new(ErrorKind::Decode, message))
            }
        }
    }

    fn patch_for(
        &self,
        original: &JsonText,
        version: &str,
        change: &mut impl FnMut(&mut T),
    ) -> Result<Option<Patch>, Error> {
        let mut draft = original.draft::<T>()?;
        for finding in Codec::<T>::default().findings(&self.resource).iter() {
            if finding.kind() == FindingKind::HidesAbsence && draft.has_made_up(finding.path()) {
                return Err(Error::new(ErrorKind::InvalidRequest, finding.to_string()));
            }
        }
        change(&mut draft);
        Ok(draft.into_patch()?.map(|mut operations| {
            // It comes last, so that no change to the metadata can undo it.
            let on_version =
                json!({"op": "add", "path": "/metadata/resourceVersion", "value": version});
            operations.pop();
            Patch::json_text(format!("{operations},{on_version}]"))
        }))
    }
}
