//! What the [`protocol`](super) is told of each step, and what it makes of that.

use std::time::Duration;

use kinformer_watch::Encoding;

use crate::fault::Fault;

/// How a step went. In the fields, "it" is the step's request.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) fault: Option<Fault>,
    /// It emitted a complete list.
    pub(crate) listed: bool,
    /// After any list, it brought a later version or a deletion.
    pub(crate) had_news: bool,
    pub(crate) ending: Ending,
    /// The time from the request to the end.
    pub(crate) lasted: Duration,
    pub(crate) arrival: Arrival,
    /// The format of its response, if there was one.
    pub(crate) encoding: Option<Encoding>,
}

/// How a watch or a probe ended, if without a fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    #[default]
    Plain,
    /// A watch ended close to its `timeoutSeconds`.
    OnTime,
    /// The server closed a watch before that.
    Early,
    /// A probe found no difference, but too little to be sure.
    Inconclusive,
}

/// When a watch's response came, which tells whether something on the way buffers it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) headers_before_timeout: bool,
    /// For a list, whether its first page was served.
    pub(crate) any_bytes: bool,
    /// A chunk ended exactly at the end of an event, before the timeout. That speaks against a
    /// buffering proxy, whose blocks end in the middle of events.
    pub(crate) event_before_timeout: bool,
}

/// What follows from an outcome.
#[derive(Debug)]
pub(crate) enum Verdict {
    /// Go on after this delay. Nothing is wrong.
    Proceed(Duration),
    /// Report the fault, and go on after a delay.
    Retry(Fault, Duration),
    Stop(Fault),
}
