//! [`Floor`]: how far an outdated pipeline has brought the store while its successor was listing. A
//! list from before then would take objects back in time.

use std::cmp::Ordering;
use std::collections::HashSet;

use crate::watch::{Change, Header, ResourceVersion, Snapshot, Undecodable};

#[derive(Default)]
pub(super) struct Floor {
    /// The version of the last change. It is empty if the server gives none, and then nothing
    /// reaches it.
    version: Option<ResourceVersion>,
    /// The uids of the deletions since the version last rose. A version does not prove those: several
    /// deletions may share one, and some have that of the object's last write.
    deleted: HashSet<String>,
    /// Whether that version is of a list. A list does not say what was deleted, so `deleted` is
    /// then incomplete.
    is_of_a_list: bool,
}

impl Floor {
    /// Takes a change that the outdated pipeline has made.
    pub(super) fn raise<T>(&mut self, change: &Change<T>) {
        let version = (change.resource_version().cloned()).unwrap_or_else(|| "".into());
        let is_lower = |own: &ResourceVersion| own.compare(&version).is_none_or(Ordering::is_lt);
        if self.version.as_ref().is_none_or(is_lower) {
            self.version = Some(version);
            self.deleted.clear();
            self.is_of_a_list = false;
        }
        self.is_of_a_list |= matches!(change, Change::Replace(_));
        if let Change::Delete(deletion) = change {
            self.deleted.insert(deletion.header().uid().into());
        }
    }

    /// Takes the successor's list.
    pub(super) fn listed<T>(&mut self, list: &Snapshot<T>) {
        if !self.deleted.is_empty() {
            let good = list.objects().iter().map(|object| object.header());
            let all = good.chain(list.undecodable().iter().map(Undecodable::header));
            self.deleted = (all.map(Header::uid))
                .filter_map(|uid| self.deleted.take(uid))
                .collect();
        }
    }

    /// Takes a change that the successor's watch has brought after its list. Returns whether more
    /// deletions that the store already has may follow, with the same version.
    pub(super) fn watched<T>(&mut self, change: &Change<T>) -> bool {
        let Change::Delete(deletion) = change else {
            return false;
        };
        self.deleted.remove(deletion.header().uid());
        self.is_of_a_list && change.resource_version() == self.version.as_ref()
    }

    /// Whether the successor, at this version, has all that the store has.
    pub(super) fn is_reached(&self, version: Option<&ResourceVersion>) -> bool {
        let reaches = |own| version.and_then(|at| at.compare(own)) >= Some(Ordering::Equal);
        self.deleted.is_empty() && self.version.as_ref().is_none_or(reaches)
    }
}
