//! [`Reflector`], which gathers what the [`exchange`](crate::exchange) needs to run.

use std::fmt;
use std::sync::Arc;

use crate::Turns;
use kinformer_client::Client;
use kinformer_watch::{Cacheable, Codec, Object, Sink};

use crate::checks::Checks;
use crate::control::Inbox;
use crate::exchange::Exchange;
use crate::mirror::{Inspect, Mirror};
use crate::monitor::Running;
use crate::report::Report;
use crate::seed::Seeds;
use crate::{Control, Error, Monitor, Query, Seed, mistakes};

/// Lists and watches a [`Query`], and emits every change in order.
///
/// The objects begin with a `Replace`, and each relist is one too. An object that a relist finds
/// unchanged is not decoded again if the sink has kept it: it is the same allocation as before. Of any
/// other, the reflector keeps only the header and a hash. A `Progress` tells of each change
/// in the cache's [status](kinformer_watch::CacheStatus).
#[must_use = "a reflector does nothing until it is run"]
pub struct Reflector<T> {
    client: Client,
    codec: Codec<T>,
    /// Whether the query or the caller's codec asks for packing, which a transform then keeps.
    packs: bool,
    inspect: Option<Inspect<T>>,
    own: Seed<T>,
    seeds: Seeds<T>,
    control: (Control, Inbox),
    turns: Turns,
    running: Running,
}

impl<T: Cacheable> Reflector<T> {
    /// Makes a reflector that decodes objects as `T`.
    pub fn new(client: &Client, query: Query) -> Self {
        // The codec of a `Packed<T>` packs too, but a transform replaces that type.
        Self {
            packs: query.packed,
            ..Self::with_codec(client, query, Codec::default())
        }
    }
}

impl<T: Send + Sync + 'static> Reflector<T> {
    /// Makes a reflector that decodes objects with `codec`, and packs them if the query says so.
    pub fn with_codec(client: &Client, query: Query, codec: Codec<T>) -> Self {
        let (monitor, query) = (Monitor::new(&query), Arc::new(query));
        Self {
            client: client.clone(),
            packs: query.packed || codec.is_packed(),
            codec: if query.packed { codec.packed() } else { codec },
            inspect: None,
            control: Control::new(Arc::clone(&query)),
            own: Seed::new(query, monitor.clone()),
            seeds: Seeds::default(),
            turns: Turns::default(),
            running: Running(monitor),
        }
    }
}

impl<T: 'static> Reflector<T> {
    /// Emits `transform(value)` in place of each value. The header is kept.
    ///
    /// It must be pure, since it is not called again for an object that has not changed. If the
    /// query is [packed](Query::packed), or the codec given to [`with_codec`](Self::with_codec) is,
    /// the objects stay packed: they keep the bytes of `T`, and each read transforms. Those bytes
    /// have whatever the transform removes, so no view or path reads them.
    #[doc(alias = "TransformFunc")]
    pub fn transform<U: Send + Sync + 'static>(
        self,
        transform: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Reflector<U> {
        let codec = self.codec.transform(transform);
        Reflector {
            client: self.client,
            codec: if self.packs { codec.packed() } else { codec },
            packs: self.packs,
            inspect: None,
            own: Seed::new(self.own.query, self.own.monitor),
            seeds: Seeds::default(),
            control: self.control,
            turns: self.turns,
            running: self.running,
        }
    }

    /// Shows `inspect` each object of a list as soon as it is decoded, which is long before the sink gets
    /// it. A packed object still has its wire bytes then, and its value if that was decoded, so a store's
    /// `prepare` reads it cheaply. If the list fails, the sink never gets the object.
    ///
    /// It replaces any function given before, and a later [`transform`](Self::transform) drops it.
    pub fn inspect(mut self, inspect: impl Fn(&Object<T>) + Send + Sync + 'static) -> Self {
        self.inspect = Some(Box::new(inspect));
        self
    }

    /// Starts from other reflectors of the resource, which may still run and must have the same
    /// transform. An object that one of them has unchanged stays the same allocation, and what they
    /// have learnt about the server and its proxies need not be found again. If they are backing off, so does this one.
    pub fn seeded(mut self, seeds: impl IntoIterator<Item = Seed<T>>) -> Self {
        let seeds = Vec::from_iter(seeds);
        let pauses = seeds.iter().map(|seed| seed.monitor.pause());
        self.own.monitor.set_pause(pauses.max().flatten());
        self.seeds = Seeds::new(&self.own.query, seeds);
        self
    }

    /// Has its audits and catch-ups wait for those of the other reflectors that share `turns`.
    pub fn taking_turns(mut self, turns: &Turns) -> Self {
        self.turns = turns.clone();
        self
    }

    /// The handle with which another reflector is [`seeded`](Self::seeded). It keeps the objects alive.
    pub fn seed(&self) -> Seed<T> {
        self.own.clone()
    }

    /// Finds, without a request, the mistakes for which [`run`](Self::run) fails at once: a namespace
    /// or a resource that no server can have, a type for another kind, and a field whose name
    /// differs from the kind's in case or underscores. See [`check_type`](kinformer_watch::check_type).
    pub fn check(&self) -> Result<(), Error> {
        mistakes::check(&self.own.query, &self.codec)
            .map_err(|fault| Error::new(&self.own.query, "list", fault, true))
    }

    /// A handle that shows the status and the counters while the reflector runs.
    pub fn monitor(&self) -> Monitor {
        self.own.monitor.clone()
    }

    /// A handle that asks for an audit or a relist while the reflector runs.
    pub fn control(&self) -> Control {
        self.control.0.clone()
    }

    /// Feeds `sink` until it closes, or until this future is dropped. A closed sink is noticed
    /// at the next change or request.
    ///
    /// Only an invalid query or type is returned as an error. Every other failure is logged, shown
    /// by the [`monitor`](Self::monitor), and retried with backoff.
    ///
    /// Cancel safety: dropping the future is how a reflector is stopped. The sink never gets part
    /// of a list or of a change. A new reflector starts with a new list.
    pub async fn run(self, sink: impl Sink<T>) -> Result<(), Error> {
        let (_running, (control, inbox)) = (self.running, self.control);
        let checks = Checks::new(inbox, self.own.query.audit_period, self.turns);
        let report = Report::new(self.own.monitor.clone(), control);
        let mirror = Mirror::new(self.codec, self.inspect, self.own, self.seeds);
        (Exchange::new(self.client, mirror, checks, report, sink).run()).await
    }
}

impl<T> fmt::Debug for Reflector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector")
            .field("query", &self.own.query)
            .finish_non_exhaustive()
    }
}
