//! A write's `timeout=`. It sets a moment after which a write that got no answer cannot be applied.
//!
//! kube-apiserver counts it from the request's arrival, and it covers the queue of Priority and
//! Fairness, admission and the call to etcd. We count from before the request leaves, and take the
//! time spent on the way to the socket out of the parameter.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use tokio::time::Instant;

use crate::{Error, ErrorKind};

/// What kube-apiserver's handlers allow a create, update, patch or delete in any case.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(34);
/// What kube-apiserver allows a request without `timeout=`, unless `--request-timeout` is set.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);
/// Keeps the sum of an instant and a timeout from overflowing.
const MAX_TIMEOUT: Duration = Duration::from_hours(1);
/// For the way to the server, and for etcd to commit what it was given at the last moment.
const MARGIN: Duration = Duration::from_secs(1);

/// The extension with which a request keeps its deadline through transports that wrap each other.
#[derive(Clone, Copy)]
struct Deadline {
    /// When half of the timeout has passed. A write that has yet to leave had better start afresh.
    leaves_by: Instant,
    times_out: Instant,
    lands_by: Instant,
}

/// Sets the `timeout=` of a write, and returns the moment after which the write cannot land.
///
/// That moment is no later than `limit`, such as the end of a Lease, and the timeout no longer than
/// one that the request has. With neither it is the server's 60 s. The clock starts at the first
/// call for a request, so a [`Transport`](crate::Transport) that holds a write back can call this
/// again to take that time out.
///
/// It fails with [`Connect`](ErrorKind::Connect) if half of the time has passed, and with
/// [`InvalidRequest`](ErrorKind::InvalidRequest) if `timeout=` is not a Go duration.
pub fn limit_write(request: &mut Request<Bytes>, limit: Option<Instant>) -> Result<Instant, Error> {
    let now = Instant::now();
    let given = timeout_of(request)?;
    let own = given.unwrap_or(SERVER_TIMEOUT);
    let earlier = request.extensions().get().copied();
    let mut deadline = earlier.unwrap_or_else(|| Deadline::new(now, own, now + own + MARGIN));
    if let Some(limit) = limit.filter(|limit| *limit < deadline.lands_by) {
        let left = limit.duration_since(now);
        let timeout = left - MARGIN.min(left / 4);
        let timeout = timeout.min(deadline.times_out.duration_since(now));
        deadline = Deadline::new(now, timeout, limit);
    }
    if now >= deadline.leaves_by {
        let message =
            "not sent: too little of its timeout was left after signing in and connecting";
        return Err(Error::new(ErrorKind::Connect, message).retry_at_once());
    }
    let left = own.min(deadline.times_out - now);
    // Each transport on the way calls this, mostly within the same millisecond.
    if earlier.is_none() || given.map(millis) != Some(millis(left)) {
        set_timeout(request, left)?;
    }
    request.extensions_mut().insert(deadline);
    Ok(deadline.lands_by)
}

/// [`limit_write`] for a write that has a `timeout=`. Any other request is left as it is.
pub(crate) fn count_down(request: &mut Request<Bytes>) -> Result<Option<Instant>, Error> {
    let has_timeout = !request.method().is_safe() && matches!(timeout_of(request), Ok(Some(_)));
    has_timeout.then(|| limit_write(request, None)).transpose()
}

/// When a write without `timeout=` can no longer land, if it has left by now.
pub(crate) fn without_timeout() -> Instant {
    Instant::now() + SERVER_TIMEOUT + MARGIN
}

/// As a Go duration, rounded up to a millisecond. It is never zero, which would mean no timeout.
pub(crate) fn format(timeout: Duration) -> String {
    format!("{}s", millis(timeout) as f64 / 1000.0)
}

fn millis(timeout: Duration) -> u128 {
    timeout.min(MAX_TIMEOUT).as_micros().div_ceil(1000).max(1)
}

impl Deadline {
    fn new(now: Instant, timeout: Duration, lands_by: Instant) -> Self {
        Self {
            leaves_by: now + timeout / 2,
            times_out: now + timeout,
            lands_by,
        }
    }
}

fn timeout_of(request: &Request<Bytes>) -> Result<Option<Duration>, Error> {
    let query = request.uri().query().unwrap_or_default();
    let pair = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "timeout");
    let Some((_, text)) = pair.filter(|(_, text)| !matches!(&**text, "" | "0")) else {
        return Ok(None);
    };
    let timeout = parse(&text).ok_or_else(|| {
        let message = format!("timeout={text:?} is not a duration, such as 30s");
        Error::new(ErrorKind::InvalidRequest, message)
    })?;
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

/// Reads a Go duration without a sign, such as `1m30s`.
fn parse(mut text: &str) -> Option<Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut seconds = 0.0;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_number(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_number).unwrap_or(rest.len()));
        let unit = match unit {
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            "ms" => 1e-3,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ns" => 1e-9,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * unit;
        text = rest;
    }
    Duration::try_from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64())).ok()
}

fn set_timeout(request: &mut Request<Bytes>, timeout: Duration) -> Result<(), Error> {
    let is_other =
        |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != "timeout");
    let pairs = request.uri().query().unwrap_or_default().split('&');
    let others: String = pairs
        .filter(is_other)
        .flat_map(|pair| [pair, "&"])
        .collect();
    let uri = format!(
        "{}?{others}timeout={}",
        request.uri().path(),
        format(timeout)
    );
    *request.uri_mut() = (uri.try_into()).map_err(|error: http::uri::InvalidUri| {
        Error::caused_by(ErrorKind::InvalidRequest, &error)
    })?;
    Ok(())
}
