//! [`Query`]: what a reflector or an informer lists and watches, and how. It takes the place of
//! client-go's `ListWatch` and `ListOptions`.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use kinformer_sharding::{ShardField, ShardSelector, hash};
use kinformer_watch::{
    Decoder, Encoding, FieldSelector, Header, KeyRef, LabelSelector, RawObject, Resource,
};

use crate::timing::AUDIT_PERIOD;

/// A resource, the part of it that is wanted, and how to fetch it.
///
/// ```
/// # use kinformer_reflector::Query;
/// let query = Query::new("v1", "pods")
///     .namespace("shop")
///     .labels("app=web".parse()?)
///     .without_managed_fields();
/// assert_eq!(query.to_string(), r#"pods in namespace "shop""#);
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
#[doc(alias("ListOptions", "ListWatch", "WithTweakListOptions"))]
pub struct Query {
    pub(crate) resource: Resource,
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) labels: LabelSelector,
    pub(crate) fields: FieldSelector,
    pub(crate) shard: Option<ShardSelector>,
    /// Whether a shard by uid goes by that of each object's controller.
    by_controller: bool,
    pub(crate) metadata_only: bool,
    pub(crate) managed_fields: bool,
    pub(crate) packed: bool,
    pub(crate) encoding: Option<Encoding>,
    pub(crate) watch_list: bool,
    pub(crate) page_size: u32,
    pub(crate) max_object_size: usize,
    pub(crate) audit_period: Duration,
}

impl Query {
    /// Selects all of a resource, by its `apiVersion` (`v1`, `apps/v1`) and lowercase plural.
    pub fn new(api_version: &str, plural: &str) -> Self {
        Resource::new(api_version, plural).into()
    }

    /// Selects one namespace, in place of any chosen before. A name that no namespace can have, such
    /// as `"*"`, makes the query invalid.
    #[doc(alias = "WithNamespace")]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.namespaces([namespace])
    }

    /// Selects a set of namespaces, in place of any chosen before.
    ///
    /// An informer runs one reflector for each. A reflector alone takes no more than one. An empty
    /// set is invalid, unless the informer's scope is set before its driver runs.
    pub fn namespaces<N: Into<String>>(mut self, namespaces: impl IntoIterator<Item = N>) -> Self {
        self.namespaces = Some(namespaces.into_iter().map(N::into).collect());
        self
    }

    /// Selects every namespace, in place of any chosen before.
    pub fn all_namespaces(mut self) -> Self {
        self.namespaces = None;
        self
    }

    /// Selects by labels. An object that stops matching is deleted from the cache.
    pub fn labels(mut self, selector: LabelSelector) -> Self {
        self.labels = selector;
        self
    }

    /// Selects by fields. An object that stops matching is deleted from the cache.
    pub fn fields(mut self, selector: FieldSelector) -> Self {
        self.fields = selector;
        self
    }

    /// Selects one shard. The server is asked to filter, and whatever it sends from other shards is
    /// dropped without being decoded.
    ///
    /// The selector goes to the server as `shardSelector`. Kubernetes obeys it by default from
    /// 1.38, and from 1.36 with the feature gate `ShardedListAndWatch`. Other servers ignore it,
    /// and send each replica every object. [`ShardFiltering`](crate::ShardFiltering) tells which is
    /// the case.
    #[doc(alias("WithShardSelector", "SetShardSelector", "NewShardedListWatch"))]
    pub fn shard(mut self, selector: ShardSelector) -> Self {
        self.shard = Some(selector);
        self
    }

    /// Selects every shard, in place of any chosen before.
    pub fn all_shards(mut self) -> Self {
        self.shard = None;
        self
    }

    /// Puts each object in the shard of its controller, so that a replica caches the children of the
    /// owners that it has. It holds for any shard that is set, now or later.
    ///
    /// A shard by uid then goes by the uid in the controller's reference. An object without one is in
    /// no shard, and one that changes its controller leaves or enters the cache. No server can filter
    /// that way, so every replica receives all objects, and decodes only its own. A shard by namespace
    /// stays as it is, since children already have the namespace of a namespaced owner.
    ///
    /// ```
    /// use kinformer_reflector::Query;
    /// use kinformer_reflector::sharding::{ShardField, ShardSelector};
    ///
    /// let shard = ShardSelector::nth(ShardField::Uid, 0, 3)?;
    /// let owners = Query::new("apps/v1", "replicasets").shard(shard.clone());
    /// let children = Query::new("v1", "pods").shard(shard).shard_by_controller();
    /// # Ok::<(), kinformer_reflector::sharding::Error>(())
    /// ```
    pub fn shard_by_controller(mut self) -> Self {
        self.by_controller = true;
        self
    }

    /// Asks for each object's `metadata` alone, as a `PartialObjectMetadata`. The type must take that
    /// kind, which k8s-openapi's `Pod`, for one, does not.
    #[doc(alias = "metadatainformer")]
    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }

    /// Cuts `metadata.managedFields`, often a third of an object, before decoding.
    pub fn without_managed_fields(mut self) -> Self {
        self.managed_fields = false;
        self
    }

    /// Caches each object as compressed wire bytes, in a small fraction of the memory.
    ///
    /// The type stays the same. An object is decoded as it arrives, for indexes and subscribers,
    /// and again if a [handle](kinformer_watch::Object) to it is dereferenced later. Caching a
    /// [`Packed`](kinformer_watch::Packed) takes the same memory, saves those decodes, and needs no
    /// such call.
    pub fn packed(mut self) -> Self {
        self.packed = true;
        self
    }

    /// Forces a wire format. By default it is protobuf wherever that gives the same values as
    /// JSON. If protobuf is forced and would lose a field, the query is invalid.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = Some(encoding);
        self
    }

    /// Starts with a paged list, without first asking for a streaming watch-list.
    pub fn without_watch_list(mut self) -> Self {
        self.watch_list = false;
        self
    }

    /// Sets the number of objects in a page of a list: 500 by default, and 0 for no paging.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.page_size = objects;
        self
    }

    /// Sets the limit on one object's encoded size: 32 MiB by default. A list or watch with a
    /// larger object fails with [`TooLarge`](kinformer_watch::ErrorKind::TooLarge), naming the
    /// object, and is retried until the object is gone.
    pub fn max_object_size(mut self, bytes: usize) -> Self {
        self.max_object_size = bytes;
        self
    }

    /// [Audits](crate::Control::audit) the cache once a period, give or take a quarter, so that a
    /// lost event is found even if nothing contradicts it. The default is ten hours, and zero means
    /// never. The period starts again at each list or audit.
    ///
    /// Unlike an audit that you ask for, a periodic one:
    ///
    /// - Lists at version `0`, from the server's watch cache, and is paged where there is none. If
    ///   that cache is behind ours and differs, a consistent list decides. So it never takes the
    ///   cache back, and it settles no [doubt](crate::Stats::in_doubt).
    /// - Takes one of an informer's namespaces at a time.
    /// - Gives a quiet watch an eighth of the period to bring a difference, but at least 5 s and at
    ///   most 75 s.
    /// - Waits until the watch has been well for about five minutes, but for no more than a quarter
    ///   of its period.
    ///
    /// The watch cache answers a selection of one node's pods from an index, so that cost does not
    /// grow with the cluster. A selector without an index, such as one of labels, makes it look at
    /// every object in the query's namespaces.
    pub fn audit_every(mut self, period: Duration) -> Self {
        self.audit_period = period;
        self
    }

    /// The resource.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The namespaces in order of name, or `None` for all.
    pub fn selected_namespaces(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.namespaces.as_ref()?.iter().map(String::as_str))
    }

    /// The label selector, which is empty if there is none.
    pub fn selected_labels(&self) -> &LabelSelector {
        &self.labels
    }

    /// The field selector, which is empty if there is none.
    pub fn selected_fields(&self) -> &FieldSelector {
        &self.fields
    }

    /// The shard, if there is one.
    pub fn selected_shard(&self) -> Option<&ShardSelector> {
        self.shard.as_ref()
    }

    /// Whether it asks for [metadata alone](Self::metadata_only).
    pub fn is_metadata_only(&self) -> bool {
        self.metadata_only
    }

    /// Whether objects are cached [`packed`](Self::packed).
    pub fn is_packed(&self) -> bool {
        self.packed
    }

    /// Whether an object lies within the namespaces and the shard. Unlike a match of the label and
    /// field selectors, this never changes during an object's life.
    pub fn covers<'a>(&self, key: impl Into<KeyRef<'a>>, uid: &str) -> bool {
        let key = key.into();
        let namespace = key.namespace().unwrap_or_default();
        // A shard by controller rules no key or uid out, since any object may be adopted.
        let shard = self
            .shard
            .as_ref()
            .filter(|_| !self.is_sharded_by_controller());
        self.has_namespace(key) && shard.is_none_or(|shard| shard.matches(namespace, uid))
    }

    /// Whether an object, as it is now, belongs to the shard. Without a shard, all do.
    pub fn shard_holds(&self, header: &Header) -> bool {
        let Some(shard) = &self.shard else {
            return true;
        };
        match self.is_sharded_by_controller() {
            true => (header.controller()).is_some_and(|owner| shard.contains(hash(owner.uid()))),
            false => shard.matches(header.key().namespace().unwrap_or_default(), header.uid()),
        }
    }

    /// Whether the query selects an object in this state. `None` if that depends on its fields.
    pub fn selects(&self, header: &Header) -> Option<bool> {
        let may_select = self.has_namespace(header.key().into())
            && self.shard_holds(header)
            && self.labels.matches(header.labels());
        (!may_select || self.fields.is_empty()).then_some(may_select)
    }

    pub(crate) fn has_namespace(&self, key: KeyRef<'_>) -> bool {
        let namespace = key.namespace().unwrap_or_default();
        (self.namespaces.as_ref()).is_none_or(|set| set.contains(namespace))
    }

    /// Whether an object that the server has sent belongs in the cache. Not every server heeds the
    /// namespace, the shard or the labels.
    pub(crate) fn takes(&self, raw: &RawObject<'_>) -> bool {
        let has_labels = || (raw.header()).map_or(true, |h| self.labels.matches(h.labels()));
        self.has_namespace(raw.key())
            && self.shard_has(raw)
            && (self.labels.is_empty() || has_labels())
    }

    /// Whether an object can enter or leave the shard during its life.
    pub(crate) fn is_sharded_by_controller(&self) -> bool {
        self.by_controller && self.shard.as_ref().map(ShardSelector::field) == Some(ShardField::Uid)
    }

    pub(crate) fn only_namespace(&self) -> Option<&str> {
        let set = self.namespaces.as_ref().filter(|set| set.len() == 1)?;
        set.first().map(String::as_str)
    }

    /// Like [`shard_holds`](Self::shard_holds), for an object that has not been decoded.
    pub(crate) fn shard_has(&self, raw: &RawObject<'_>) -> bool {
        let Some(shard) = &self.shard else {
            return true;
        };
        match self.is_sharded_by_controller() {
            true => (raw.controller_uid()).is_some_and(|uid| shard.contains(hash(&uid))),
            false => shard.matches(raw.key().namespace().unwrap_or_default(), raw.uid()),
        }
    }
}

impl From<Resource> for Query {
    fn from(resource: Resource) -> Self {
        Self {
            resource,
            namespaces: None,
            labels: LabelSelector::default(),
            fields: FieldSelector::default(),
            shard: None,
            by_controller: false,
            metadata_only: false,
            managed_fields: true,
            packed: false,
            encoding: None,
            watch_list: true,
            page_size: 500,
            max_object_size: Decoder::DEFAULT_MAX_OBJECT_SIZE,
            audit_period: AUDIT_PERIOD,
        }
    }
}

/// Names the resource and its namespaces.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.resource)?;
        match &self.namespaces {
            None => Ok(()),
            Some(set) => match (set.first(), set.len()) {
                (Some(only), 1) => write!(f, " in namespace {only:?}"),
                _ => write!(f, " in namespaces {set:?}"),
            },
        }
    }
}
