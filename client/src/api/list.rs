//! A one-off, consistent list.

use http::Method;
use kinformer_watch::{
    Cacheable, Decoder, Encoding, FieldSelector, Frame, LabelSelector, ListMeta, Object,
    ResourceVersion,
};

use super::{Api, Target, undecodable};
use crate::client::with_body_deadline;
use crate::{Body, Error, ErrorKind};

const PAGE_SIZE: &str = "500";

/// Which objects to list. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    labels: LabelSelector,
    fields: FieldSelector,
}

/// The objects that matched at one version.
#[derive(Clone, Debug)]
pub struct List<T> {
    objects: Vec<Object<T>>,
    resource_version: Option<ResourceVersion>,
}

impl ListOptions {
    /// Lists only objects whose labels match.
    #[must_use]
    pub fn labels(mut self, selector: LabelSelector) -> Self {
        self.labels = selector;
        self
    }

    /// Lists only objects whose fields match.
    #[must_use]
    pub fn fields(mut self, selector: FieldSelector) -> Self {
        self.fields = selector;
        self
    }
}

impl<T> List<T> {
    /// The objects, in the server's order.
    pub fn objects(&self) -> &[Object<T>] {
        &self.objects
    }

    /// Takes the objects.
    pub fn into_objects(self) -> Vec<Object<T>> {
        self.objects
    }

    /// The version of the list. Resources that cannot be watched may have none.
    pub fn resource_version(&self) -> Option<&ResourceVersion> {
        self.resource_version.as_ref()
    }
}

impl<T: Cacheable> Api<T> {
    /// Reads every matching object from the server, page by page. One that does not fit `T` fails
    /// the list.
    pub async fn list(&self, options: &ListOptions) -> Result<List<T>, Error> {
        let list = self.read_pages(options).await;
        list.map_err(|error| self.describe("list", Target::Collection, error))
    }

    async fn read_pages(&self, options: &ListOptions) -> Result<List<T>, Error> {
        let (labels, fields) = (options.labels.to_string(), options.fields.to_string());
        let mut objects = Vec::new();
        let mut token = String::new();
        loop {
            let mut query = vec![
                ("limit", PAGE_SIZE),
                ("labelSelector", &labels),
                ("fieldSelector", &fields),
                ("continue", &token),
            ];
            query.retain(|(_, value)| !value.is_empty());
            let request = self.request(Method::GET, Target::Collection, &query, None)?;
            let body = self.client.send_patiently(request).await?;
            let page = with_body_deadline(read_page(body, &mut objects)).await?;
            match page.continue_token() {
                Some(next) if next == token => {
                    let message = "the server sent the same page again";
                    return Err(Error::new(ErrorKind::Decode, message));
                }
                Some(next) => token = next.to_owned(),
                None => {
                    return Ok(List {
                        objects,
                        resource_version: page.resource_version(),
                    });
                }
            }
        }
    }
}

async fn read_page<T: Cacheable>(
    mut body: Body,
    objects: &mut Vec<Object<T>>,
) -> Result<ListMeta, Error> {
    let mut decoder = Decoder::list(Encoding::Json);
    let mut end = None;
    while let Some(chunk) = body.chunk().await? {
        let mut input = &chunk[..];
        while let Some(frame) = decoder.decode(&mut input).map_err(undecodable)? {
            match frame {
                Frame::Added(raw) => objects.push(raw.decode().map_err(undecodable)?),
                Frame::ListEnd(meta) => end = Some(meta),
                _ => {}
            }
        }
    }
    decoder.finish().map_err(undecodable)?;
    end.ok_or_else(|| Error::new(ErrorKind::Decode, "the list has no end"))
}
