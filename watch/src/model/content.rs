//! An object's bytes as the server sent them, and their encoding. The JSON and protobuf decoders
//! and the packer all take an object in this form.

/// The deepest nesting that is decoded.
pub(crate) const MAX_DEPTH: usize = 256;

/// A wire format of the Kubernetes API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// `application/json`.
    Json,
    /// `application/vnd.kubernetes.protobuf`, which is several times cheaper to decode.
    ///
    /// It gives the same values as JSON. Where it cannot, the error is
    /// [`NeedsJson`](crate::ErrorKind::NeedsJson): for a kind that is not built in, for messages
    /// that nest more than 32 deep, or when the server sends a field that Kubernetes 1.34 to 1.38
    /// lack, and the type could take it or the cache is packed. A reflector then lists again in
    /// JSON, and stays with that.
    ///
    /// Protobuf does not record whether JSON would have written a field as `null` or left it out.
    /// That follows Kubernetes 1.38, and can differ on other servers: before 1.34, a pod template's
    /// JSON had `"creationTimestamp": null`.
    #[cfg(feature = "protobuf")]
    Protobuf,
}

/// An encoded object with all that is needed to decode it.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: &'a [u8],
    /// The `apiVersion` and `kind` that the surrounding list or protobuf envelope gave, or once the
    /// header is read, the object's own. Each is empty if there is none.
    pub(crate) api_version: &'a str,
    pub(crate) kind: &'a str,
    /// The depth of the JSON's nesting if it is unusually great, or else 0. The decoder needs it to
    /// enforce the limit and to reserve stack.
    pub(crate) depth: usize,
}
