//! The lasting ways in which other servers, and proxies, differ from a current kube-apiserver.

use http::StatusCode;
use http::header::ACCEPT;

use crate::{Error, Request};

/// nginx's default limit on a request line.
const MAX_URI_BYTES: usize = 8192;
/// The size of one of nginx's proxy buffers.
pub(crate) const PROXY_BUFFER_BYTES: usize = 4096;

/// A peculiarity of a server, or of a proxy in front of it, for
/// [`Server::set_quirk`](crate::Server::set_quirk).
///
/// The first four imitate aggregated API servers, and also make the server refuse watch-lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quirk {
    /// Lists have no `resourceVersion`, as with OpenShift's projects.
    NoListVersion,
    /// Lists, objects and events have no `resourceVersion`, and there are no bookmarks.
    NoVersions,
    /// The `resourceVersion` of a request is ignored, so every watch starts by replaying all objects.
    IgnoresVersions,
    /// A list for one namespace has the objects of all namespaces. Watches keep to the namespace.
    ListsIgnoreNamespace,
    /// The changes that a watch sends are not filtered by its label selector. Its initial events
    /// are, and so are lists.
    WatchIgnoresLabels,
    /// A `DELETED` event has the version of the object's last write, as with Calico.
    DeletesKeepVersion,
    /// A request that prefers protobuf gets 406, though it accepts JSON too, as with Karmada.
    /// An informer then uses JSON, as it does with `Query::encoding(Encoding::Json)`.
    RefusesProtobuf,
    /// etcd cannot report its progress, as before 3.4.31 and 3.5.13. The watch cache stays at the
    /// resource's last write: a quiet watch gets no bookmarks, and a read "not older than" a list's
    /// version gets 504. Watch-lists fail.
    OldEtcd,
    /// A watch stays open past its `timeoutSeconds`.
    IgnoresTimeout,
    /// A proxy answers 414 to a URI of more than 8 KiB.
    LimitsUris,
    /// A proxy passes a watch's headers on, and its body only in blocks of 4 KiB or at its end.
    BuffersWatches,
    /// Like `BuffersWatches`, but the proxy also holds the headers back until the first block.
    BuffersHeaders,
}

/// How the server answers a watch with `sendInitialEvents=true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WatchList {
    /// With the current objects and the bookmark that ends them, as 1.34 does. The default.
    Supported,
    /// The same, but in gzip members if the client accepts gzip, as 1.37 does.
    Compressed,
    /// With HTTP 422, as when the `WatchList` feature gate is off.
    RefusedByStatus,
    /// With HTTP 200 and an ERROR event of code 500, as when etcd is too old.
    RefusedByEvent,
    /// With the current objects and later changes, but never the bookmark that ends the initial
    /// events.
    NeverEnded,
}

/// The quirks that are switched on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks(u16);

impl Quirks {
    pub(crate) fn set(&mut self, quirk: Quirk, enabled: bool) {
        self.0 = self.0 & !(1 << quirk as u16) | u16::from(enabled) << quirk as u16;
    }

    pub(crate) fn has(self, quirk: Quirk) -> bool {
        self.0 & 1 << quirk as u16 != 0
    }

    pub(crate) fn lists_have_versions(self) -> bool {
        !self.has(Quirk::NoListVersion) && !self.has(Quirk::NoVersions)
    }

    pub(crate) fn is_aggregated(self) -> bool {
        !self.lists_have_versions()
            || self.has(Quirk::IgnoresVersions)
            || self.has(Quirk::ListsIgnoreNamespace)
    }

    pub(crate) fn buffers(self) -> bool {
        self.has(Quirk::BuffersWatches) || self.has(Quirk::BuffersHeaders)
    }

    /// Turns a request away before it is routed.
    pub(crate) fn screen(self, request: &Request) -> Result<(), Error> {
        if self.has(Quirk::LimitsUris) && request.uri().to_string().len() > MAX_URI_BYTES {
            return Err(Error::new(
                StatusCode::URI_TOO_LONG,
                "Request-URI Too Large",
            ));
        }
        let prefers_protobuf =
            (request.header(ACCEPT)).starts_with("application/vnd.kubernetes.protobuf");
        if self.has(Quirk::RefusesProtobuf) && prefers_protobuf {
            let message = "the object does not implement the protobuf marshalling interface";
            return Err(Error::new(StatusCode::NOT_ACCEPTABLE, message));
        }
        Ok(())
    }
}
