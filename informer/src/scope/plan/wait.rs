//! Waiting for the driver to carry out the plan: for one namespace to sync, or for all of them.

use std::sync::Arc;

use super::Plan;
use super::state::{LaneView, Phase, State, Status};
use crate::Error;

impl Plan {
    /// Waits until no lane that can be read still shows a list from before the last change of shard.
    pub(crate) async fn relisted(&self) {
        let is_stale = |lane: &LaneView| lane.is_readable && matches!(lane.phase, Phase::Listing);
        self.wait_until_or_stopped(|state| {
            !state.has_untaken_relist() && !state.lanes.values().any(is_stale)
        })
        .await;
    }

    /// Makes each lane that is listing again unreadable, until its list has ended.
    pub(crate) async fn withhold(&self) {
        (self.wait_until_or_stopped(|state| !state.has_untaken_relist())).await;
        self.state.write().withhold_listing_lanes();
    }

    /// Waits until some lane is readable, or the scope is empty.
    pub(crate) async fn partly_readable(&self) {
        self.wait_until_or_stopped(|state| match state.lanes.len() {
            0 => !state.is_in_flux() && !state.is_adding_lanes,
            lanes => state.unreadable < lanes,
        })
        .await;
    }

    /// Waits until every lane has synced or been refused. Fails with the first refusal, if any.
    pub(crate) async fn settled(&self) -> Result<(), Error> {
        self.wait_until(|state| {
            state.is_settled().then(|| {
                let first = state.refused.first().map(|name| &state.lanes[name].phase);
                first.map_or(Ok(()), |phase| state.verdict(phase))
            })
        })
        .await
    }

    /// Waits until every lane has synced.
    pub(crate) async fn synced(&self) -> Result<(), Error> {
        (self
            .wait_until(|state| (state.is_settled() && state.refused.is_empty()).then_some(Ok(()))))
        .await
    }

    pub(crate) async fn wait_for(
        &self,
        namespace: &str,
        fails_if_refused: bool,
    ) -> Result<(), Error> {
        loop {
            let (any_lane, this_lane);
            {
                let state = self.state.read();
                if let Status::Stopped(error) = &state.status {
                    return Err(error.clone());
                }
                (any_lane, this_lane) = match state.lane_for(namespace) {
                    None => return Ok(()),
                    Some(None) => (Some(self.changed.notified()), None),
                    Some(Some(lane)) => match &lane.phase {
                        _ if lane.is_readable => return Ok(()),
                        Phase::Refused(_) if fails_if_refused => return state.verdict(&lane.phase),
                        _ => (None, Some(Arc::clone(&lane.changed).notified_owned())),
                    },
                };
            }
            match (any_lane, this_lane) {
                (Some(changed), _) => changed.await,
                (_, Some(changed)) => changed.await,
                _ => {}
            }
        }
    }

    /// For waits that guard a read. Nothing is read from an informer that has stopped.
    async fn wait_until_or_stopped(&self, is_met: impl Fn(&State) -> bool) {
        drop(
            self.wait_until(|state| is_met(state).then_some(Ok(())))
                .await,
        );
    }

    /// Waits until `verdict` gives a result, or fails once the informer has stopped.
    async fn wait_until(
        &self,
        verdict: impl Fn(&State) -> Option<Result<(), Error>>,
    ) -> Result<(), Error> {
        loop {
            let changed = self.changed.notified();
            {
                let state = self.state.read();
                if let Status::Stopped(error) = &state.status {
                    return Err(error.clone());
                }
                if let Some(verdict) = verdict(&state) {
                    return verdict;
                }
            }
            changed.await;
        }
    }
}
