//! The transport between an operator's process and the server. It notes what the operator does, brings
//! about the faults at its requests, and checks the invariants after each write.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use kinformer_client::{Body, ResponseFuture, Transport};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::context::{Liveness, RunContext, Sent};
use super::report::Problem;
use super::schedule::RequestFault;
use super::snapshot::{LEASES, Name, is_compared};
use crate::object::key;
use crate::{Fault, Request, Server, Verb, api};

/// An operator that sends one request this often within `WINDOW` is in a loop.
const MAX_REPEATS: usize = 500;
const WINDOW: Duration = Duration::from_secs(10);
/// So is one that writes, gets or lists this often in one step.
const MAX_REQUESTS: usize = 5000;

pub(super) struct FaultyTransport {
    pub(super) context: Arc<RunContext>,
    pub(super) server: Server,
    pub(super) liveness: Arc<Liveness>,
}

impl Transport for FaultyTransport {
    fn send(&self, request: http::Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            // So that time passes in a loop of requests, and their order differs between runs.
            sleep(Duration::from_millis(fastrand::u64(1..=3))).await;
            let (parts, body) = request.into_parts();
            let seen = Request::new(parts.clone(), Duration::ZERO);
            self.count(&seen);
            self.stop_if_ended().await;
            let (label, fault) = self.note(&seen, &body).unzip();
            let (label, fault) = (label.unwrap_or_default(), fault.flatten());
            match fault {
                Some(RequestFault::CrashBefore) => self.crash(format!("before {label}")).await,
                Some(RequestFault::ServerError) => {
                    (self.server).inject(seen.verb(), Fault::status(500).on(seen.resource()));
                }
                Some(RequestFault::Conflict) => {
                    let target = &seen.target;
                    let address = (target.id.clone(), key(&target.namespace, &target.name));
                    self.context.write_as_another(&self.server, &address);
                }
                _ => {}
            }
            let request = http::Request::from_parts(parts, body);
            let response = api::deliver(self.server.handle(request).await)?;
            if !label.is_empty() {
                let answer = match (fault, response.status()) {
                    (Some(RequestFault::LostAnswer), _) => ": the answer is lost".into(),
                    (_, status) if status.is_success() => String::new(),
                    (_, status) => format!(": {status}"),
                };
                self.tell(format_args!("{label}{answer}"));
                if !matches!(seen.verb(), Verb::Get | Verb::List) {
                    self.context.check_invariants(&self.server);
                }
            }
            match fault {
                Some(RequestFault::CrashAfter) => self.crash("after that".into()).await,
                Some(RequestFault::LostAnswer) => {
                    Err(io::Error::from(io::ErrorKind::ConnectionReset))?
                }
                _ => {}
            }
            Ok(response.map(Body::new))
        })
    }
}

impl FaultyTransport {
    fn tell(&self, text: impl Display) {
        let text = format_args!("  process {}: {text}", self.liveness.number);
        self.context.tell(Instant::now(), text);
    }

    async fn crash(&self, when: String) {
        self.tell(format_args!("CRASHES {when}"));
        self.liveness.end();
        pending().await
    }

    async fn stop_if_ended(&self) {
        if self.liveness.has_ended() {
            pending().await
        }
    }

    /// Fails the run if the operator is in a loop. A late watch can keep a correct operator in one, as
    /// when it makes children for an owner that is gone, so then the watch's delay ends instead.
    fn count(&self, request: &Request) {
        let (now, mut notes) = (Instant::now(), self.context.notes());
        let (sent, elapsed) = (notes.requests.len(), now - self.context.origin);
        if elapsed.saturating_sub(notes.repeats.0) >= WINDOW {
            notes.repeats = (elapsed, HashMap::new());
        }
        let what = format!("{:?} {}", request.verb(), request.uri().path());
        let repeats = notes.repeats.1.entry(what.clone()).or_default();
        // Each create of a collection has the same path.
        *repeats += usize::from(request.verb() != Verb::Create);
        let is_looping = *repeats > MAX_REPEATS;
        if (notes.late.as_ref()).is_some_and(|(_, limit)| is_looping || sent >= *limit) {
            notes.repeats.1.clear();
            drop(notes);
            self.context.release_watches(&self.server, now);
        } else if is_looping || sent > MAX_REQUESTS {
            drop(notes);
            let text = match is_looping {
                true => format!("it sent {what} {MAX_REPEATS} times within {WINDOW:?}"),
                false => format!("it sent {MAX_REQUESTS} requests in one step"),
            };
            self.context.fail(Problem::unsettled(text));
        }
    }

    /// For a request about something that is compared, returns its label and the fault that it meets.
    fn note(&self, request: &Request, body: &[u8]) -> Option<(String, Option<RequestFault>)> {
        let target = &request.target;
        let verb = match request.verb() {
            Verb::Get => "get",
            Verb::List => "list",
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch if request.header(CONTENT_TYPE).contains("apply") => "apply",
            Verb::Patch => "patch",
            Verb::Delete => "delete",
            Verb::Watch => {
                self.context.notes().watched.insert(target.id.clone());
                return None;
            }
            _ => return None,
        };
        let json = || serde_json::from_slice::<Value>(body).unwrap_or_default();
        if target.id == LEASES && self.context.baseline.is_none() {
            let seconds = json()["spec"]["leaseDurationSeconds"].as_u64();
            let lease = &mut self.context.notes().lease;
            *lease = (*lease).max(seconds.map(Duration::from_secs));
        }
        if !is_compared(&target.id) {
            return None;
        }
        let stored = self
            .server
            .get(&target.id, &key(&target.namespace, &target.name))
            .ok();
        let mut named = stored.clone().unwrap_or_else(json);
        if !target.name.is_empty() && stored.is_none() {
            named = serde_json::json!({"metadata": {"name": target.name}});
        }
        let sent = Sent {
            action: (verb, target.subresource.clone()),
            object: Name::of(&target.id, &target.namespace, &named),
            is_conditional: stored.is_some()
                && String::from_utf8_lossy(body).contains("resourceVersion"),
        };
        let (label, notes) = (
            sent.label(self.context.baseline.as_deref()),
            &mut *self.context.notes(),
        );
        notes.requests.push(sent);
        // Each armed fault counts the requests with its label down to its own.
        let aimed = notes
            .armed
            .iter_mut()
            .filter(|(_, point)| point.request == label);
        aimed.for_each(|(_, point)| point.nth = point.nth.saturating_sub(1));
        let due = notes.armed.extract_if(.., |(_, point)| point.nth == 0);
        let fault = due.last().map(|(fault, _)| fault);
        notes.faults_met += usize::from(fault.is_some());
        Some((label, fault))
    }
}
