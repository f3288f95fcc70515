//! Names the protocol's safeguards, so that the simulation can remove each and see the damage.
//!
//! Outside the crate's own tests, [`keeps`] is the constant `true`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    /// A replica stops when it has not renewed its Lease within the renew deadline.
    StopAtDeadline,
    /// The renew deadline counts from when a renewal was sent, and not from its answer.
    CountFromSending,
    /// The gate is asked again at each write.
    CheckEachWrite,
    /// A silent replica is evicted only after its whole lease duration.
    WaitOutLease,
    /// A silent replica keeps its slots until its Lease is overwritten, so a late renewal fails.
    EvictInWriting,
    /// A replica whose Lease was deleted keeps its slots for a lease duration.
    WaitOutDeletedLease,
    /// A slot changes hands only once its giver says that it has drained.
    WaitForGiver,
    /// A slot has not drained while a reconcile runs in it.
    WaitForReconciles,
    /// A slot has not drained while a write that got no answer may still land.
    WaitForUnansweredWrites,
    /// A giver stops only once the receiver has filled its caches.
    FillBeforeDraining,
    /// A giver serves a draining slot again while its receiver makes another list.
    ResumeDuringList,
    /// A receiver waits until its caches have reached the giver's last writes.
    CatchUpWithGiver,
    /// A slot whose owner died opens only after a consistent read that began later.
    ReadAfterCrash,
    /// Nothing is granted while a replica may still act on a record that was deleted.
    WaitOutOldRecord,
    /// Slots are rebalanced only once replicas have stopped joining.
    WaitForQuiet,
    /// A slot's marks are those of its own writes, which its receiver's watch can reach.
    MarkEachSlot,

    /// A dead replica's slot is granted only to one that has listed it since.
    OfferOrphans,
    /// A slot that lacks an owner does not wait for a replica that is slow to list it.
    PassOverTheLate,
    /// After a crash, a replica that has just started gets no slots if another can take them.
    TryNewcomers,
    /// A replica whose caches do not work gives up its slots.
    RelieveUnfit,
    /// After a failure that every replica had, the first to recover does not take every slot.
    WaitForOthersToRecover,
    /// A blind replica that holds up slots has its Lease deleted.
    DismissTheBlind,

    /// If the server has lost one of its renewals, a replica stops, and lets its Lease expire.
    NoticeRestore,
    /// After a break in its renewals, a replica looks at the record before it goes on.
    LookAfterLapse,
    /// A Lease counts as retired only if its replica or an evictor says so.
    DistrustHolder,
    /// A Lease lasts as long as its replica's report says.
    DistrustDuration,
    /// A record that no replica wrote is discarded.
    SealRecord,
    /// So is one that is older than a replica's report.
    RefuseOlderRecord,
    /// So is one that takes a slot from a replica which reports work in it.
    RefuseContradictedRecord,
    /// A replica tells newcomers of one whose Lease was deleted along with the record.
    SpeakForTheMissing,
}

#[cfg(not(test))]
pub(crate) const fn keeps(_: Safeguard) -> bool {
    true
}

#[cfg(test)]
thread_local! {
    pub(crate) static REMOVED: std::cell::RefCell<Vec<Safeguard>> = const { std::cell::RefCell::new(Vec::new()) };
}

#[cfg(test)]
pub(crate) fn keeps(safeguard: Safeguard) -> bool {
    REMOVED.with_borrow(|removed| !removed.contains(&safeguard))
}
