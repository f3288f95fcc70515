//! [`Api::list`] and [`Api::pages`]: a one-off, consistent list, read from the server in pages and
//! not cached.

use std::collections::HashSet;
use std::fmt;
use std::hash::BuildHasher;

use http::Method;
use kinformer_watch::{
    Cacheable, Codec, Decoder, Encoding, FieldSelector, Frame, LabelSelector, ListMeta, Object,
    ResourceVersion, Undecodable,
};

use super::{Api, Target, undecodable};
use crate::client::with_body_deadline;
use crate::{Body, Error, ErrorKind};

const PAGE_SIZE: u32 = 500;
/// By default that is fifty million objects. A server that offers more is assumed to be looping.
const MAX_PAGES: usize = 100_000;

/// Which objects to list. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    labels: LabelSelector,
    fields: FieldSelector,
    skips_undecodable: bool,
    page_size: Option<u32>,
}

/// The objects that matched at one version.
#[derive(Clone, Debug)]
pub struct List<T> {
    objects: Vec<Object<T>>,
    undecodable: Vec<Undecodable>,
    nameless: Vec<kinformer_watch::Error>,
    resource_version: Option<ResourceVersion>,
}

/// A list that is read a page at a time. Made by [`Api::pages`].
#[must_use = "no page is read until it is asked for"]
pub struct Pages<T> {
    api: Api<T>,
    options: ListOptions,
    /// The `continue` token of the next page. It is empty for the first, and `None` after the last.
    token: Option<String>,
    /// A hash of each token so far.
    seen: HashSet<u64>,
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

    /// How many objects to ask for at a time: 500 by default. Zero asks for all at once.
    #[must_use]
    #[doc(alias = "limit")]
    pub fn page_size(mut self, objects: u32) -> Self {
        self.page_size = Some(objects);
        self
    }

    /// The query parameter of each selector that excludes anything.
    pub(super) fn selectors(&self) -> Vec<(&'static str, String)> {
        let mut selectors = vec![
            ("labelSelector", self.labels.to_string()),
            ("fieldSelector", self.fields.to_string()),
        ];
        selectors.retain(|(_, text)| !text.is_empty());
        selectors
    }
}

impl<T> List<T> {
    fn empty() -> Self {
        Self {
            objects: Vec::new(),
            undecodable: Vec::new(),
            nameless: Vec::new(),
            resource_version: None,
        }
    }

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
    /// If the list's version expires before its last page, it is read once more, in one piece.
    /// A list of more than 100,000 pages, or whose pages go in a circle, is an error.
    #[doc(alias = "pager")]
    pub async fn list(&self, options: &ListOptions) -> Result<List<T>, Error> {
        let mut pages = self.pages(options);
        match pages.read_all().await {
            // A second paged list could be as slow as the first, and expire too.
            Err(error) if error.kind() == ErrorKind::Gone && !pages.seen.is_empty() => {
                let whole = options.clone().page_size(0);
                self.pages(&whole).read_all().await
            }
            list => list,
        }
    }

    /// Goes through a list once, and holds only one page at a time.
    ///
    /// ```no_run
    /// # use kinformer_client::{Api, Error, ListOptions, Metadata};
    /// # async fn example(pods: Api<Metadata>) -> Result<(), Error> {
    /// let mut pages = pods.pages(&ListOptions::default());
    /// while let Some(page) = pages.next().await? {
    ///     page.objects().iter().for_each(|pod| println!("{}", pod.key()));
    /// }
    /// # Ok(()) }
    /// ```
    #[doc(alias = "EachListItem", alias = "ListPager")]
    pub fn pages(&self, options: &ListOptions) -> Pages<T> {
        Pages {
            api: self.clone(),
            options: options.clone(),
            token: Some(String::new()),
            seen: HashSet::new(),
        }
    }
}

impl<T: Cacheable> Pages<T> {
    /// The next page, which may be empty, or `None` after the last. All pages are of one version.
    ///
    /// A server keeps that version for about five minutes. After that this fails with
    /// [`Gone`](ErrorKind::Gone), since to start again would repeat objects. After any other
    /// failure, the next call asks for the same page.
    ///
    /// Cancel safety: safe. The next call asks for the same page.
    pub async fn next(&mut self) -> Result<Option<List<T>>, Error> {
        let mut page = List::empty();
        Ok(self.read_into(&mut page).await?.then_some(page))
    }

    async fn read_all(&mut self) -> Result<List<T>, Error> {
        let mut list = List::empty();
        while self.read_into(&mut list).await? {}
        Ok(list)
    }

    /// Adds the next page to `list`, and says whether there was one.
    async fn read_into(&mut self, list: &mut List<T>) -> Result<bool, Error> {
        let Some(token) = self.token.clone() else {
            return Ok(false);
        };
        let next = self.fetch(&token, list).await;
        self.token = next.map_err(|error| self.api.describe("list", Target::Collection, error))?;
        Ok(true)
    }

    /// Returns the token of the page after this one.
    async fn fetch(&mut self, token: &str, list: &mut List<T>) -> Result<Option<String>, Error> {
        let Self {
            api, options, seen, ..
        } = self;
        api.check_type(&Method::GET, Target::Collection)?;
        let (limit, selectors) = (options.page_size.unwrap_or(PAGE_SIZE), options.selectors());
        let limit = limit.to_string();
        let mut query = Vec::from_iter((limit != "0").then_some(("limit", &*limit)));
        query.extend(selectors.iter().map(|(name, value)| (*name, &**value)));
        query.extend((!token.is_empty()).then_some(("continue", token)));
        let body = (api.open(api.read_request(Target::Collection, &query)?)).await?;
        let page = with_body_deadline(read_page(body, list)).await?;
        if let Some(bad) = (list.undecodable.first()).filter(|_| !options.skips_undecodable) {
            return Err(undecodable(bad.error().clone()).context(bad.header().key()));
        }
        if let Some(error) = (list.nameless.first()).filter(|_| !options.skips_undecodable) {
            return Err(undecodable(error.clone()));
        }
        list.resource_version = page.resource_version();
        if let Some(next) = page.continue_token()
            && (!seen.insert(seen.hasher().hash_one(next)) || seen.len() > MAX_PAGES)
        {
            let message = "the server's pages go in a circle, or have no end";
            return Err(Error::new(ErrorKind::Decode, message));
        }
        Ok(page.continue_token().map(String::from))
    }
}

impl<T> fmt::Debug for Pages<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pages")
            .field("api", &self.api)
            .field("options", &self.options)
            .finish_non_exhaustive()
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
