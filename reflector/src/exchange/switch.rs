//! Moves from a compressed watch-list to a plain watch, once events have begun to come.
//!
//! kube-apiserver compresses a watch-list for its whole life, and a plain watch never. Gzip pays for
//! the list. After it, each event is mostly compressed alone, which doubles what the event costs.
//!
//! The plain watch starts just before the last event, and takes over only if it brings that very event
//! again. So it is known to follow the same history, and to have no gap. In any other case the
//! watch-list goes on, which is why an attempt can never cause a relist.

use std::time::Duration;

use bytes::Bytes;
use kinformer_watch::{Frame, ResourceVersion, Sink};
use tokio::time::{Instant, timeout};

use super::{Exchange, Interrupt, Watch};
use crate::endpoint::{Endpoint, Response};
use crate::fault::Fault;
use crate::request::Ask;
use crate::sighting::{Fingerprint, Likeness, Sighting};
use crate::timing::{BETWEEN_SWITCHES, BRIEF, SWITCH};

/// The attempts to replace one watch-list.
#[derive(Default)]
pub(super) struct Switch {
    failures: u32,
    not_before: Option<Instant>,
}

impl<T, S: Sink<T>> Exchange<T, S> {
    /// Tries to open a plain watch, if it is time to. Returns it with the bytes that have been read
    /// from it and are news. It ends when `watch` would have.
    pub(super) async fn switch_to_plain_watch(
        &mut self,
        switch: &mut Switch,
        watch: &mut Watch,
    ) -> Result<Option<(Response, Bytes)>, Interrupt> {
        let now = Instant::now();
        let left = (watch.watching.sent + watch.timeout).saturating_duration_since(now);
        let is_due = switch.not_before.is_none_or(|at| at <= now) && left > BRIEF;
        let last =
            (self.tracker.last_event()).filter(|_| is_due && self.protocol.trust.is_ordered());
        let Some((from, event)) = last.map(|(from, event)| (from.clone(), event.clone())) else {
            return Ok(None);
        };
        let endpoint = self.endpoint.clone();
        let left = Duration::from_secs((left + Duration::from_millis(500)).as_secs());
        let opening = timeout(SWITCH, open_past(&endpoint, &from, &event, left));
        let opened = self.attend(Some(watch), opening).await?;
        match opened.unwrap_or(Err(Fault::Silent(SWITCH))) {
            Ok(opened) => {
                endpoint.monitor.update(|stats| stats.watches += 1);
                // A proxy may compress this one too, and another attempt would then gain nothing.
                switch.not_before = Some(now + watch.timeout);
                Ok(Some(opened))
            }
            Err(fault) => {
                tracing::debug!(query = %endpoint.query, ?fault, "the compressed watch goes on");
                let pause = BETWEEN_SWITCHES * 4_u32.saturating_pow(switch.failures);
                let asked = fault.retry_after().unwrap_or_default().min(left);
                switch.failures += 1;
                switch.not_before = Some(Instant::now() + pause + asked);
                Ok(None)
            }
        }
    }
}

/// Opens a watch from `from`, and reads its first event, which must be `expected`.
async fn open_past(
    endpoint: &Endpoint,
    from: &ResourceVersion,
    expected: &Sighting,
    timeout: Duration,
) -> Result<(Response, Bytes), Fault> {
    let from = Some(from);
    let mut response = endpoint.open(Ask::Watch { from, timeout }).await?;
    while let Some(chunk) = response.body.chunk().await.map_err(Fault::Broken)? {
        let mut input = &chunk[..];
        let first = match response.decoder.decode(&mut input)? {
            None => continue,
            Some(Frame::Error(status)) => return Err(status.into()),
            Some(Frame::Added(raw) | Frame::Modified(raw)) => {
                Some(Fingerprint::of(&raw, response.encoding))
            }
            Some(_) => None,
        };
        return match Likeness::of(first, Some(expected.fingerprint)) {
            Likeness::Same => Ok((response, chunk.slice_ref(input))),
            _ => Err(Fault::Diverged("it replays other events")),
        };
    }
    Err(Fault::Ended)
}
