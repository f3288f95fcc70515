//! Reads the `Accept` header: whole objects or only their metadata, and JSON or protobuf.

use http::StatusCode;
use http::header::ACCEPT;

use crate::object::Form;
use crate::resource::Resource;
use crate::{Error, Request};

pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accept {
    Whole,
    Metadata,
    MetadataList,
}

impl Accept {
    /// The most wanted of the forms that the server has, and whether it is to be in protobuf.
    pub(super) fn negotiate(request: &Request, resource: &Resource) -> Result<(Self, bool), Error> {
        let header = request.header(ACCEPT);
        if header.is_empty() {
            return Ok((Self::Whole, false));
        }
        // Reversed, since `max_by` takes the last of equals.
        let best = header
            .rsplit(',')
            .filter_map(Self::parse)
            // `PartialObjectMetadata` has a protobuf form even for a custom resource.
            .filter(|((form, is_protobuf), _)| {
                !is_protobuf || *form != Self::Whole || resource.has_protobuf()
            })
            .max_by(|a, b| a.1.total_cmp(&b.1));
        best.map(|(accept, _)| accept)
            .ok_or_else(|| refuse("only the following media types are accepted: application/json"))
    }

    /// A form, whether it is in protobuf, and its `q`.
    fn parse(range: &str) -> Option<((Self, bool), f32)> {
        let mut parts = range.split(';').map(str::trim);
        let is_protobuf = match parts.next()? {
            "application/json" | "application/*" | "*/*" => false,
            PROTOBUF => true,
            _ => return None,
        };
        let param = |name| {
            parts
                .clone()
                .find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
        };
        let accept = match (param("as"), param("g"), param("v")) {
            (None, ..) => Self::Whole,
            (Some("PartialObjectMetadata"), Some("meta.k8s.io"), Some("v1")) => Self::Metadata,
            (Some("PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => {
                Self::MetadataList
            }
            _ => return None,
        };
        Some((
            (accept, is_protobuf),
            param("q").and_then(|q| q.parse().ok()).unwrap_or(1.0),
        ))
    }

    pub(super) fn object_form(self) -> Result<Form, Error> {
        match self {
            Self::Whole => Ok(Form::Whole),
            Self::Metadata => Ok(Form::Metadata),
            Self::MetadataList => Err(refuse(
                "you requested PartialObjectMetadataList, but the requested object is not a list",
            )),
        }
    }

    pub(super) fn item_form(self) -> Result<Form, Error> {
        match self {
            Self::Whole => Ok(Form::Item),
            Self::MetadataList => Ok(Form::Metadata),
            Self::Metadata => Err(refuse(
                "you requested PartialObjectMetadata, but the requested object is a list",
            )),
        }
    }
}

fn refuse(message: &str) -> Error {
    Error::new(StatusCode::NOT_ACCEPTABLE, message)
}
