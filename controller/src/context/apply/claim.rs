//! Decides whether an apply may write the object that has its child's name, and in which state.
//!
//! The cache can only vouch for the usual cases: there is no such object, or it is this owner's
//! child. Every other case, and so every refusal, is decided on what the server has now.

use std::sync::LazyLock;

use kinformer::client::Patch;
use kinformer::watch::{Cacheable, Header, Key, Owner, Resource};
use kinformer::{FieldPath, Object};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::ownership::{self, Writer};
use crate::caches::Cache;
use crate::memory::Known;
use crate::scheme::Kind;
use crate::{Context, Error, ErrorKind};

/// The state of the child on which it was judged. The server refuses a write to any other.
pub(super) enum Basis {
    Absent,
    /// The version alone would not do: a restored etcd gives it out again.
    At {
        uid: String,
        version: String,
    },
}

impl Basis {
    fn of(child: &Header) -> Self {
        Self::At {
            uid: child.uid().into(),
            version: child.resource_version().as_str().into(),
        }
    }

    /// Adds it to the metadata of a write.
    pub(super) fn require(&self, metadata: &mut Value) {
        match self {
            // The server checks an apply's version only if the object exists, and none has this
            // one, since etcd gives its first write the revision 2. So this creates, or conflicts.
            Self::Absent => metadata["resourceVersion"] = "1".into(),
            Self::At { uid, version } => {
                metadata["uid"] = uid.as_str().into();
                metadata["resourceVersion"] = version.as_str().into();
            }
        }
    }
}

/// Which objects without a controller an apply takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Those that this manager has applied.
    Ours,
    /// All of them.
    Uncontrolled,
}

/// One owner's claim to the object with its child's key.
pub(super) struct Claim<'a, T> {
    pub(super) context: &'a Context,
    pub(super) owner: &'a Object<T>,
    /// The owner reference that the child is to have.
    pub(super) reference: Value,
    pub(super) child: &'a Key,
    pub(super) kind: &'a Kind,
    pub(super) reach: Reach,
    /// The start of each error's message.
    pub(super) doing: String,
}

/// Who controls an object, as seen by the owner that claims it.
enum Control<'a> {
    Nobody,
    Owner,
    /// Another object of the owner's group, kind and name: an earlier one, or else a later one
    /// that our cache has yet to show.
    Namesake,
    Stranger(Owner<'a>),
}

#[derive(Deserialize)]
struct Child {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    managed_fields: Option<Vec<Value>>,
    owner_references: Option<Vec<Value>>,
}

impl<T: 'static> Claim<'_, T> {
    /// The state to apply to, if what is in memory shows that we may. `last` is this
    /// controller's last apply of the child, which the cache may not show yet.
    pub(super) fn by_cache<U: Cacheable>(
        &self,
        cache: &Cache<U>,
        last: Option<&Known>,
    ) -> Option<Basis> {
        let Some(header) = cache.any.header(self.child) else {
            return (last.is_none() && !cache.may_lack(self.child)).then_some(Basis::Absent);
        };
        if !matches!(self.control_of(&header), Control::Owner) {
            return None;
        }
        let is_known = match last.filter(|last| last.uid == header.uid()) {
            Some(last) => header.resource_version().compare(&last.version)?.is_ge(),
            None => self.inherits_nothing(cache, &header),
        };
        is_known.then(|| Basis::of(&header))
    }

    /// Whether the cache shows that the child has no fields to [`inherit`](ownership::inherit).
    /// Only a packed one that keeps `managedFields` can.
    fn inherits_nothing<U: Cacheable>(&self, cache: &Cache<U>, header: &Header) -> bool {
        static PATH: LazyLock<FieldPath> =
            LazyLock::new(|| "metadata.managedFields".parse().expect("a valid path"));

        let cached = cache.informer.store().get(self.child);
        let cached = cached.filter(|cached| cached.header() == header);
        let writers = cached.and_then(|cached| PATH.get::<Vec<Writer>>(&cached).ok()?);
        let manager = &self.context.component.shared.name;
        writers.is_some_and(|all| !all.iter().any(|writer| writer.has_applied_as(manager)))
    }

    /// Reads the child from the server, and makes it ready for our apply if we may write it.
    /// Returns the state to apply to. `given` is any version that the caller has put in the body.
    pub(super) async fn by_server<U: 'static>(&self, given: Option<&str>) -> Result<Basis, Error> {
        let Some(child) = self.context.live::<U, Child>(self.child).await? else {
            return Ok(Basis::Absent);
        };
        let (header, component) = (child.header(), &self.context.component);
        let entries = child.metadata.managed_fields.as_deref().unwrap_or_default();
        let control = self.control_of(header);
        match control {
            Control::Owner => {}
            Control::Stranger(other) => {
                let (kind, name, api_version) = (other.kind(), other.name(), other.api_version());
                return Err(self.refuse(&format!(
                    "belongs to the {kind} {name:?} of {api_version:?}"
                )));
            }
            Control::Nobody
                if self.reach == Reach::Ours
                    && !ownership::is_ours(entries, &component.shared.name) =>
            {
                return Err(self.refuse(
                    "already exists, and someone else made it; delete it, or choose another name",
                ));
            }
            // Our cache may not show yet that the owner is gone, or that the garbage collector has
            // released this child. A reference to it would then have the child collected.
            Control::Nobody | Control::Namesake => {
                let (owner, key) = (
                    self.context.about::<T>(self.owner.header()),
                    self.owner.key(),
                );
                let live = owner.live::<T, IgnoredAny>(key).await?;
                self.check_owner(live.as_ref().map(Object::header))?;
            }
        }
        if let Some(given) = given.filter(|given| *given != header.resource_version().as_str()) {
            // The server is to give the caller its conflict.
            return Ok(Basis::At {
                uid: header.uid().into(),
                version: given.into(),
            });
        }

        let mut metadata = json!({});
        if let Some(entries) =
            ownership::inherit(entries, &component.shared.name, &component.field_manager)
        {
            metadata["managedFields"] = entries.into();
        }
        // An apply cannot remove a reference that another field manager has written, and the
        // server refuses a second controller.
        if let Control::Namesake = control {
            let others = (child.metadata.owner_references.iter().flatten()).filter(|other| {
                other["controller"] != true && other["uid"] != self.reference["uid"]
            });
            metadata["ownerReferences"] = others.chain([&self.reference]).cloned().collect();
        }
        if metadata == json!({}) {
            return Ok(Basis::of(header));
        }
        Basis::of(header).require(&mut metadata);
        let api = self.context.api_in::<U>(self.child.namespace()).await?;
        let patch = Patch::merge(&json!({"metadata": metadata}));
        let answer = (api
            .answering::<IgnoredAny>()
            .patch(self.child.name(), &patch))
        .await;
        Ok(Basis::of(answer.map_err(Error::request)?.header()))
    }

    /// Fails unless `state` is the owner's, and shows that its children are not being released or
    /// deleted by the garbage collector.
    pub(super) fn check_owner(&self, state: Option<&Header>) -> Result<(), Error> {
        let is_the_collectors = |name| matches!(name, "orphan" | "foregroundDeletion");
        let cause = match state.filter(|state| state.uid() == self.owner.header().uid()) {
            None => "the owner has been deleted",
            Some(owner) if owner.is_deleting() && owner.finalizers().any(is_the_collectors) => {
                "the owner is being deleted"
            }
            Some(_) => return Ok(()),
        };
        let message = format!("{}: {cause}", self.doing);
        Err(Error::new(ErrorKind::Config, message))
    }

    fn control_of<'a>(&self, child: &'a Header) -> Control<'a> {
        let Some(other) = child.controller() else {
            return Control::Nobody;
        };
        let ours = &self.reference;
        let api = Resource::new(ours["apiVersion"].as_str().unwrap_or_default(), "");
        if other.group() != api.group()
            || ours["kind"] != other.kind()
            || ours["name"] != other.name()
        {
            Control::Stranger(other)
        } else if ours["uid"] == other.uid() {
            Control::Owner
        } else {
            Control::Namesake
        }
    }

    /// Tells the owner's author too, who chose the name and may not see our log.
    fn refuse(&self, problem: &str) -> Error {
        let note = format!("the {} {} {problem}", self.kind.name, self.child);
        self.context.warning(self.owner, "NotOurs", &note);
        Error::new(ErrorKind::NotOurs, format!("{}: {note}", self.doing))
    }
}
