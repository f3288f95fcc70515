//! Who holds what, from one list of a group's Leases, for `kinformer shards --group`.
//!
//! One look cannot time a replica's silence as the protocol does, so this compares each Lease's
//! `renewTime` with our own clock.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::time::Duration;

use jiff::Timestamp;
use kinformer::Client;
use kinformer::sharding::ShardField;

use crate::config::ShardGroup;
use crate::leases::Leases;
use crate::record::{Slot, field_name};
use crate::report::served_by;

/// A group at one moment.
#[derive(Debug)]
#[non_exhaustive]
pub struct Overview {
    /// `uid` or `namespace`.
    pub field: &'static str,
    /// The replicas that have a Lease, in order of identity.
    pub replicas: Vec<Holder>,
    /// For each of the equal parts of the hash space, in order, the index of the replica that serves
    /// it, if one does.
    pub slots: Vec<Option<usize>>,
}

/// One replica.
#[derive(Debug)]
#[non_exhaustive]
pub struct Holder {
    /// As it names itself. It is untrusted text.
    pub identity: String,
    /// `serving`, `joining`, `receiving`, `giving`, `leaving`, `unfit`, `expired` or `retired`.
    pub state: &'static str,
    /// The time since its last renewal.
    pub silence: Option<Duration>,
}

impl Overview {
    /// Reads the group with this name.
    pub async fn read(
        client: &Client,
        name: &str,
        namespace: &str,
    ) -> Result<Self, Box<dyn StdError + Send + Sync>> {
        // The field is the record's, whichever is given here.
        let leases = Leases::new(
            client,
            ShardGroup::new(name, ShardField::Uid).namespace(namespace),
        )?;
        let listed = leases.list().await?;
        let (mut record, mut members) = (None, Vec::new());
        for lease in &listed.leases {
            let (header, decoded) = (lease.header(), &**lease);
            if let Some(id) = leases.replica_of(header) {
                members.push((id, &decoded.spec, decoded.replica(header)));
            } else if let Some(found) = leases.record_in(header, decoded)? {
                record = Some((header.uid().to_owned(), found));
            }
        }
        let Some((uid, record)) = record else {
            return Err(
                format!("there is no shard group {name:?} in namespace {namespace:?}").into(),
            );
        };
        members.sort_by(|a, b| a.1.holder_identity.cmp(&b.1.holder_identity));

        let (mut replicas, mut working) = (Vec::new(), BTreeMap::new());
        for (id, spec, lease) in &members {
            let renewed = spec.renew_time.as_ref().and_then(|t| t.parse().ok());
            let silence = renewed.map(|at| Timestamp::now().duration_since(at));
            let silence = silence.map(|span| Duration::try_from(span).unwrap_or_default());
            let has = |test: fn(&Slot, bool) -> bool| {
                let mut own = record.slots.iter().filter(|slot| slot.concerns(*id));
                own.any(|slot| test(slot, slot.owner == Some(*id)))
            };
            let state = match &lease.report.status {
                _ if lease.is_retired() => "retired",
                _ if silence.is_none() || silence > lease.duration() => "expired",
                status if status.record.as_ref() != Some(&uid) => "joining",
                status => {
                    working.insert(*id, status);
                    match () {
                        () if status.is_leaving => "leaving",
                        () if status.is_unfit => "unfit",
                        () if has(|_, is_owner| !is_owner) => "receiving",
                        () if has(|slot, _| slot.transfer.is_some()) => "giving",
                        () if has(|_, _| true) => "serving",
                        () => "joining",
                    }
                }
            };
            let identity = spec.holder_identity.clone().filter(|_| lease.has_holder);
            replicas.push(Holder {
                identity: identity.unwrap_or_else(|| id.to_string()),
                state,
                silence,
            });
        }
        let position = |id| members.iter().position(|member| member.0 == id);
        let slots = served_by(&record, working).map(|replica| position(replica?));
        Ok(Self {
            field: field_name(record.field),
            slots: slots.collect(),
            replicas,
        })
    }
}
