//! Chooses where slots should go: even shares, with as few moves and as few ranges as it can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::record::{ReplicaId, Slot};
use crate::slots::{SLOTS, SlotSet};

/// Finds one of `takers` for each `loose` slot. With `evens_out`, it also moves slots from the
/// takers that have more than their share. Returns the new destination of each slot that has one.
pub(super) fn destinations(
    slots: &[Slot],
    takers: &[ReplicaId],
    mut loose: SlotSet,
    evens_out: bool,
) -> Vec<(usize, ReplicaId)> {
    let mut held: BTreeMap<_, _> = takers.iter().map(|&id| (id, SlotSet::default())).collect();
    for (index, slot) in slots.iter().enumerate() {
        if let Some(set) = slot.destination().and_then(|id| held.get_mut(&id)) {
            set.insert(index);
        }
    }
    let mut loads: BTreeMap<_, _> = held.iter().map(|(&id, set)| (id, set.len())).collect();
    if evens_out {
        for (id, share) in even_shares(&loads, loose.len()) {
            let surplus = loads[&id].saturating_sub(share);
            for index in cheapest(slots, &held[&id]).take(surplus) {
                loose.insert(index);
                loads.entry(id).and_modify(|load| *load -= 1);
            }
        }
    }
    place(slots, loose, wants(&loads, loose.len()))
}

/// The slots that do not divide evenly stay with those who have the most.
fn even_shares(loads: &BTreeMap<ReplicaId, usize>, loose: usize) -> Vec<(ReplicaId, usize)> {
    let total = loads.values().sum::<usize>() + loose;
    let mut ids: Vec<_> = loads.keys().copied().collect();
    ids.sort_by_key(|id| Reverse(loads[id]));
    let share = |rank: usize| total / loads.len() + usize::from(rank < total % loads.len());
    (ids.into_iter()
        .enumerate()
        .map(|(rank, id)| (id, share(rank))))
    .collect()
}

/// A replica's slots, in the order in which to take them away: first those that it was only
/// offered, then those of its shortest ranges. A slot that is already draining is left to arrive.
fn cheapest(slots: &[Slot], held: &SlotSet) -> impl Iterator<Item = usize> {
    let mut runs = held.runs();
    runs.sort_by_key(ExactSizeIterator::len);
    let mut order: Vec<_> = runs.into_iter().flat_map(Iterator::rev).collect();
    order.retain(|&index| slots[index].draining_since().is_none());
    order.sort_by_key(|&index| slots[index].transfer.is_none());
    order.into_iter()
}

/// How many of `count` slots each replica gets, if each goes to whoever has the fewest.
fn wants(loads: &BTreeMap<ReplicaId, usize>, count: usize) -> BTreeMap<ReplicaId, usize> {
    let mut fewest: BinaryHeap<_> = loads.iter().map(|(&id, &n)| Reverse((n, id))).collect();
    let mut wants = BTreeMap::new();
    for _ in 0..count {
        if let Some(mut next) = fewest.peek_mut() {
            *wants.entry(next.0.1).or_default() += 1;
            next.0.0 += 1;
        }
    }
    wants
}

/// Gives each loose slot, by preference, to its owner, to the holder of the slot beside it, or else
/// to whoever still wants the most.
fn place(
    slots: &[Slot],
    loose: SlotSet,
    mut wants: BTreeMap<ReplicaId, usize>,
) -> Vec<(usize, ReplicaId)> {
    let mut to: Vec<_> = (0..SLOTS)
        .map(|index| {
            slots[index]
                .destination()
                .filter(|_| !loose.contains(index))
        })
        .collect();
    let order: Vec<_> = loose.iter().collect();
    let beside = |to: &[Option<ReplicaId>], index: Option<usize>| *to.get(index?)?;
    for &index in &order {
        to[index] = claim(&mut wants, slots[index].owner);
    }
    for &index in order.iter().rev() {
        to[index] = to[index].or_else(|| claim(&mut wants, beside(&to, Some(index + 1))));
    }
    for &index in &order {
        to[index] = to[index].or_else(|| claim(&mut wants, beside(&to, index.checked_sub(1))));
    }
    for &index in &order {
        let neediest = wants.iter().max_by_key(|(_, n)| **n).map(|(&id, _)| id);
        to[index] = (to[index])
            .or_else(|| claim(&mut wants, beside(&to, index.checked_sub(1))))
            .or_else(|| claim(&mut wants, neediest));
    }
    (order.iter().filter_map(|&index| Some((index, to[index]?)))).collect()
}

/// Takes one from what `id` wants, if it wants any.
fn claim(wants: &mut BTreeMap<ReplicaId, usize>, id: Option<ReplicaId>) -> Option<ReplicaId> {
    let left = wants.get_mut(&id?)?;
    *left = left.checked_sub(1)?;
    id
}
