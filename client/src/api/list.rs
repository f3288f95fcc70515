//! [`Api::list`]: a one-off, consistent list, read from the server in pages and not cached.

use std::collections::HashSet;
use std::hash::BuildHasher;

use http::Method;
use kinformer_watch::{
    Cacheable, Codec, Decoder, Encoding, FieldSelector, Frame, LabelSelector, ListMeta, Object,
    ResourceVersion, Undecodable,
};

use super::{Api, Target, undecodable};
use crate::client::with_body_deadline;
use crate::{Body, Error, ErrorKind};

const PAGE_SIZE: &str = "500";
/// That is fifty million objects. A server that offers more pages is assumed to be looping.
const MAX_PAGES: usize = 100_000;

/// Which objects to list. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    labels: LabelSelector,
    fields: FieldSelector,
    skips_undecodable: bool,
}

/// The objects that matched at one version.
#[derive(Clone, Debug)]
pub struct List<T> {
    objects: Vec<Object<T>>,
    undecodable: Vec<Undecodable>,
    nameless: Vec<kinformer_watch::Error>,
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

    /// Leaves out the objects that do not fit the type or have no name, instead of failing the
    /// list. [`List::undecodable`] and [`List::nameless`] report them.
    #[must_use]
    pub fn skip_undecodable(mut self) -> Self {
        self.skips_undecodable = true;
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

    /// The objects that were [left out](ListOptions::skip_undecodable), each with the reason.
    pub fn undecodable(&self) -> &[Undecodable] {
        &self.undecodable
    }

    /// An error for each item that was [left out](ListOptions::skip_undecodable) because the server
    /// sent it without a name.
    pub fn nameless(&self) -> &[kinformer_watch::Error] {
        &self.nameless
    }

    /// The version of the list. Resources that cannot be watched may have none.
    pub fn resource_version(&self) -> Option<&ResourceVersion> {
        self.resource_version.as_ref()
    }
}

impl<T: Cacheable> Api<T> {
    /// Reads every matching object from the server, page by page. One that does not fit `T` fails
    /// the list, unless it is [skipped](ListOptions::skip_undecodable).
    ///
    /// Cancel safety: safe, since this only reads. The pages read so far are dropped, and the next
    /// call starts from the first page.
    pub async fn list(&self, options: &ListOptions) -> Result<List<T>, Error> {
        let list = self.read_pages(options).await;
        list.map_err(|error| self.describe("list", Target::Collection, error))
    }

    async fn read_pages(&self, options: &ListOptions) -> Result<List<T>, Error> {
        self.check_type(&Method::GET, Target::Collection)?;
        let (labels, fields) = (options.labels.to_string(), options.fields.to_string());
        let mut list = List {
            objects: Vec::new(),
            undecodable: Vec::new(),
            nameless: Vec::new(),
            resource_version: None,
        };
        let (mut token, mut seen) = (String::new(), HashSet::new());
        loop {
            let mut query = vec![
                ("limit", PAGE_SIZE),
                ("labelSelector", &labels),
                ("fieldSelector", &fields),
                ("continue", &token),
            ];
            query.retain(|(_, value)| !value.is_empty());
            let request = self.request(Method::GET, Target::Collection, &query, None)?;
            let body = self.open(request).await?;
            let page = with_body_deadline(read_page(body, &mut list)).await?;
            if let Some(bad) = (list.undecodable.first()).filter(|_| !options.skips_undecodable) {
                return Err(undecodable(bad.error().clone()).context(bad.header().key()));
            }
            if let Some(error) = (list.nameless.first()).filter(|_| !options.skips_undecodable) {
                return Err(undecodable(error.clone()));
            }
            let Some(next) = page.continue_token() else {
                list.resource_version = page.resource_version();
                return Ok(list);
            };
            if !seen.insert(seen.hasher().hash_one(next)) || seen.len() > MAX_PAGES {
                let message = "the server's pages go in a circle, or have no end";
                return Err(Error::new(ErrorKind::Decode, message));
            }
            token = next.to_owned();
        }
    }
}

async fn read_page<T: Cacheable>(mut body: Body, list: &mut List<T>) -> Result<ListMeta, Error> {
    let mut codec = Codec::<T>::default();
    let mut decoder = Decoder::list(Encoding::Json);
    let mut end = None;
    while let Some(chunk) = body.chunk().await? {
        let mut input = &chunk[..];
        while let Some(frame) = decoder.decode(&mut input).map_err(undecodable)? {
            match frame {
                Frame::Added(raw) => match codec.decode(&raw).map_err(undecodable)? {
                    Ok(object) => list.objects.push(object),
                    Err(bad) => list.undecodable.push(bad),
                },
                Frame::Nameless(error) => list.nameless.push(error),
                Frame::ListEnd(meta) => end = Some(meta),
                _ => {}
            }
        }
    }
    decoder.finish().map_err(undecodable)?;
    end.ok_or_else(|| Error::new(ErrorKind::Decode, "the list has no end"))
}
