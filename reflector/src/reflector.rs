//! [`Reflector`], which gathers what the [`exchange`](crate::exchange) needs to run.

use std::fmt;
use std::sync::Arc;

use kinformer_client::Client;
use kinformer_watch::{Cacheable, Codec, Object, Sink};

use crate::checks::Checks;
use crate::control::Inbox;
use crate::exchange::Exchange;
use crate::known::{Inspect, KnownObjects};
use crate::monitor::Running;
use crate::report::Report;
use crate::seed::Seeds;
use crate::{Control, Error, Monitor, Query, Seed, Turns, mistakes};

/// Lists and watches a [`Query`], and emits every change in order.
///
/// The first list reaches the sink as one `Replace`, and so does each relist. An object that a
/// relist finds unchanged is not decoded again if the sink has kept it: it is the same allocation
/// as before. Of any other, the reflector keeps only the header and a hash. A `Progress` tells of
/// each change in the cache's [status](kinformer_watch::CacheStatus).
///
/// An object of another namespace, or without the selected labels, is left out even if the server
/// sends it. An item without a name is logged, counted and skipped.
///
/// # Lists
///
/// It starts with a watch-list, and makes a paged list where that does not work: see
/// [`Fallback`](crate::Fallback). A list reaches the sink only once it is complete.
///
/// Lists are consistent reads, with one exception. A restart of the server expires every client's
/// version at once, and on etcd 3.4 each consistent list scans the whole resource. So after a 410,
/// a query that has a selector, fits one page and gets no watch-list asks the server's watch cache
/// for a list no older than its own version.
///
/// A watch that is cut after a delete resumes from just before that version, since etcd deletes all
/// the Events of an expired lease at one version.
///
/// # Checks
///
/// Each event is applied, whatever its version. When something suggests that the cache may be
/// wrong, the reflector checks. If the check fails, a new list repairs the cache.
///
/// | When | The check | What it costs the server |
/// |---|---|---|
/// | An event contradicts the cache: an unknown key is modified or deleted, a uid differs, a cached object is added, or a version falls | An [audit](Control::audit) | A list |
/// | A watch opens on a server whose versions are absent or ignored, so that a delete may have gone unseen | An audit | A list |
/// | A watch of a custom or aggregated resource ends early, as it does when its CRD changes | An audit | A list |
/// | A watch is silent for 75 s, or for 5 minutes on a server without usable versions | A second watch of 2 s, from the same version. If it brings an event that the first has not, something holds the first back | A request to the watch cache |
/// | That second watch finds its version expired, as on a quiet resource without bookmarks | One audit. No second watch follows until the first brings something or ends | A list |
/// | A watch breaks or ends early | A [probe](#the-probe), before the watch resumes | One event, or up to three objects read by name |
/// | The probe could not be made, or was inconclusive | The watch resumes, and an audit follows: within 1 to 5 minutes if the server answered 429 | A list |
/// | The [period](Query::audit_every) has passed | An audit | A list from the watch cache |
///
/// A reason for an audit, other than the period, is a *doubt*, and
/// [`in_doubt`](crate::Stats::in_doubt) is true until an audit or a list has settled it. The watch
/// goes on meanwhile. The first audit for a doubt starts within about a second. The pause before
/// the next doubles from 2 s to 10 minutes, so a server that always contradicts itself gets few
/// lists.
///
/// An unknown key or another uid makes the cache
/// [`Contradicted`](kinformer_watch::CacheState::Contradicted), so that nothing acts on it. That
/// audit tries a watch-list if lists fail, and is retried within 30 s if it fails. Any other doubt
/// leaves the cache `Unverified`, and readable. So does a contradiction that follows two in a row
/// which an audit found harmless.
///
/// # The probe
///
/// A server whose etcd was restored accepts a watch from a version that it has lost, and reports no
/// error. So before it resumes a broken watch, the reflector checks that the server still has the
/// history that the cache followed.
///
/// 1. It watches from just before the last event, which must come again unchanged.
/// 2. If the server no longer has that event, or none has come, it looks for events that it never
///    saw, as far back as the server remembers. It also reads the newest object and the last one
///    changed, exactly as they were at the cache's version.
/// 3. If the watch ended early, it reads the oldest object too, since an upgrade may have given
///    that new defaults.
///
/// After more than 150 s out of contact it lists again, unless the last event is no deletion, that
/// event comes again, and those objects agree.
///
/// # Servers without usable versions
///
/// Aggregated servers may send no versions, or ignore ours and replay every object. The cache
/// follows them, but its status has no version. Catch-ups still work, though a late watch may then
/// show an object that came and went before. Audits repair such a cache, and count no
/// [drift](crate::Stats::drifted), since a late event looks like a lost one.
///
/// # Compression
///
/// Since 1.37, kube-apiserver gzips a watch-list for its whole life, and a plain watch never. That
/// pays for the list, but about doubles the CPU of each later event. So after the first event the
/// reflector opens a plain watch from just before it. If that brings the same event again, it takes
/// over, and the watch-list is closed. Events wait for this, for at most 500 ms.
///
/// In any other case, a 410 included, the watch-list goes on, so no event is lost and no list
/// follows. An attempt follows only an event, and the pause between two is at least 1 s, then 4 s,
/// 16 s and so on, plus any `Retry-After`. A kubeconfig's `disable-compression` turns gzip off for
/// lists too.
///
/// # Limits
///
/// | What | Limit | Past it |
/// |---|---|---|
/// | Pages of one list | 1,000,000 | The list is discarded |
/// | Silence in a list | 90 s | It is retried |
/// | A watch-list that gets no nearer to its end | 15 s, or 20 s for its headers | A paged list |
/// | Broken watch-lists in a row | 2 | A paged list |
/// | A watch that outlives its `timeoutSeconds` | 20 s | An error and a probe. A new list, if the probe or the next watch also outlives its timeout |
/// | Resumed watches in a row that bring nothing | 5, or 2 if they get 403, 404 or 405. 401, 429 and failures to connect do not count | A new list, and then one after each failure until a watch works |
/// | Backoff | 500 ms doubling to 30 s, less up to half as jitter, plus `Retry-After` up to 5 minutes | |
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | The version of a list | A consistent watch-list at first. Where that fails, `0`, so a restarted process can read the past. Later, the last version seen | None, which is a consistent read, but for the [exception above](#lists) |
/// | A relist finds an object unchanged | Decodes it again | Keeps the same allocation |
/// | An object does not fit the type | The whole list or watch fails | It is reported, and the rest flow |
/// | etcd is restored to an earlier state | A resumed watch waits in silence for a version in the future | The probe notices, and a new list follows |
/// | The server refuses connections for minutes | Resumes from the old version | Lists again, unless the server can replay the last event |
/// | A watch-list closes before its list is complete | Starts another | Makes a paged list |
/// | A watch is silent, or outlives its timeout | Waits | Checks it with a second watch; counts an error, and changes to short watches or lists |
/// | An event contradicts the cache, or a delete names another uid | Applies it, by name | Applies it too, and audits the cache |
/// | The version to resume from | The last event's, which skips the rest of the deletes with that version | The highest since the list, or after a delete the one before |
/// | An event is lost | Stays wrong until the next list | An audit finds it, within about ten hours |
/// | A watch fails other than by 410, 429 or a refused connection | Mostly lists again | Resumes, and lists again after five failures |
/// | 406 for protobuf | Repeats the request | Asks for JSON |
/// | The server does not filter by shard | Drops other shards' objects after decoding them | Drops them before |
/// | Backoff, with its jitter | From about 1 s to between 30 and 60 s | From under 500 ms to between 15 and 30 s, so twice the calls in an outage |
/// | Resync | The reflector has a timer | A subscriber has the timer, or you call a FIFO's handle |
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
    /// have learnt about the server and its proxies need not be found again. If they are backing
    /// off, so does this one. Call it after any [`transform`](Self::transform), which drops the
    /// seeds.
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
    /// Whenever the future is dropped, the sink has no part of a list or of a change. A new
    /// reflector starts with a new list.
    pub async fn run(self, sink: impl Sink<T>) -> Result<(), Error> {
        let (_running, (control, inbox)) = (self.running, self.control);
        let checks = Checks::new(inbox, self.own.query.audit_period, self.turns);
        let report = Report::new(self.own.monitor.clone(), control);
        let known = KnownObjects::new(self.codec, self.inspect, self.own, self.seeds);
        (Exchange::new(self.client, known, checks, report, sink).run()).await
    }
}

impl<T> fmt::Debug for Reflector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector")
            .field("query", &self.own.query)
            .finish_non_exhaustive()
    }
}
