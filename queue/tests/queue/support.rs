//! Changes in brief, futures polled by hand, and the runner of model tests.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use kinformer_watch::{Change, Closed, Header, Object, Sink, Snapshot, Undecodable};
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};
use serde_json::json;

/// Reads `name:uid@version`.
fn json(brief: &str) -> Vec<u8> {
    let (name, rest) = brief.split_once(':').unwrap();
    let (uid, version) = rest.split_once('@').unwrap();
    let metadata = json!({"name": name, "uid": uid, "resourceVersion": version});
    json!({"metadata": metadata}).to_string().into_bytes()
}

pub(crate) fn brief(header: &Header) -> String {
    let (key, version) = (header.key(), header.resource_version());
    format!("{key}:{}@{version}", header.uid())
}

pub(crate) fn object(brief: &str) -> Object<()> {
    let decoded = Object::<serde_json::Value>::from_json(&json(brief)).unwrap();
    Object::new(decoded.header().clone(), ())
}

pub(crate) fn undecodable(brief: &str) -> Undecodable {
    let error = Object::<u8>::from_json(&json(brief)).unwrap_err();
    Undecodable::new(object(brief).header().clone(), error)
}

pub(crate) fn put(brief: &str) -> Change<()> {
    Change::Put(object(brief))
}

pub(crate) fn delete(brief: &str) -> Change<()> {
    Change::Delete(object(brief).into())
}

pub(crate) fn list(briefs: &[&str]) -> Change<()> {
    let objects = briefs.iter().copied().map(object).collect();
    Change::Replace(Snapshot::new(objects, "99".into()))
}

pub(crate) async fn ready(sink: &mut impl Sink<()>) -> Result<(), Closed> {
    poll_fn(|cx| sink.poll_ready(cx)).await
}

/// Polls a future once, and cancels it.
pub(crate) fn now<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs `test` on the same `cases` random inputs every time, and shrinks the first that fails.
pub(crate) fn check_model<S: Strategy>(
    cases: u32,
    inputs: S,
    test: impl Fn(S::Value) -> TestCaseResult,
) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 1_000_000,
        max_shrink_time: 60_000,
        ..Config::default()
    });
    match runner.run(&inputs, test) {
        Err(TestError::Fail(reason, input)) => panic!("{reason}\nshrunk to {input:?}"),
        result => result.unwrap(),
    }
}

/// A waker that counts its wake-ups.
#[derive(Default)]
pub(crate) struct Wakes(AtomicUsize);

impl Wakes {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn poll<F: Future>(self: &Arc<Self>, future: F) -> Poll<F::Output> {
        pin!(future).poll(&mut Context::from_waker(&Arc::clone(self).into()))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}
