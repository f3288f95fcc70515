//! The [`protocol`](super)'s fallbacks within a request: JSON for protobuf, one page for many, and
//! filtering by shard here instead of on the server. Also decides when to try the better ones
//! again.

use std::time::Duration;

use kinformer_client::ErrorKind as ClientKind;
use kinformer_watch::{Encoding, ErrorKind as DecodeKind};

use crate::fault::Fault;
use crate::request::Dialect;
use crate::timing::FALLBACK_LIFETIME;
use crate::{Fallback, Query};

/// Proxies commonly refuse a request line of 8 KiB, and escaping makes a selector longer.
const LONG_SELECTOR: usize = 4096;

/// The options in use. Each starts as the best that the query allows.
pub(crate) struct Options {
    best: Dialect,
    pub(crate) dialect: Dialect,
    pub(super) is_paged: bool,
    page_size: u32,
    /// Protobuf would have lost a field, which a newer server has and our table lacks. It is never
    /// tried again: that would cost a second list, and only a downgrade of the server could help.
    pub(super) needs_json: bool,
    is_encoding_forced: bool,
    has_long_shard: bool,
    /// How long watches have worked since the best options were last restored.
    watched: Duration,
}

impl Options {
    pub(crate) fn new(query: &Query, encoding: Encoding, needs_json: bool) -> Self {
        let best = Dialect {
            encoding,
            sends_shard: query.shard.is_some() && !query.is_sharded_by_controller(),
        };
        let mut options = Self {
            best,
            dialect: best,
            is_paged: true,
            page_size: query.page_size,
            needs_json: needs_json && query.encoding.is_none(),
            is_encoding_forced: query.encoding.is_some(),
            has_long_shard: (query.shard.as_ref())
                .is_some_and(|shard| shard.to_string().len() > LONG_SELECTOR),
            watched: Duration::ZERO,
        };
        options.try_the_best();
        options
    }

    /// The `limit` of a list, where 0 means none.
    pub(crate) fn page_size(&self) -> u32 {
        if self.is_paged { self.page_size } else { 0 }
    }

    /// Gives up the option that may have caused `fault`. Returns false if there is none to give up.
    pub(crate) fn give_way_to(&mut self, fault: &Fault) -> bool {
        match (fault, fault.code()) {
            (_, Some(406 | 415)) => self.use_json(),
            (Fault::TooLong, _) | (_, Some(414 | 431)) => self.filter_locally(),
            (_, Some(400)) => self.has_long_shard && self.filter_locally(),
            // Over HTTP/2, nginx closes the connection when a header is too long.
            (Fault::Unreachable(error), _) if error.kind() == ClientKind::Transport => {
                self.has_long_shard && self.filter_locally()
            }
            _ if fault.decode_kind() == Some(DecodeKind::NeedsJson) => {
                let switches = self.use_json();
                self.needs_json |= switches;
                switches
            }
            _ => false,
        }
    }

    /// Falls back to JSON. Returns whether that changed anything.
    pub(crate) fn use_json(&mut self) -> bool {
        !self.is_encoding_forced
            && std::mem::replace(&mut self.dialect.encoding, Encoding::Json) != Encoding::Json
    }

    /// Stops sending the shard selector. Returns whether that changed anything.
    pub(crate) fn filter_locally(&mut self) -> bool {
        std::mem::take(&mut self.dialect.sends_shard)
    }

    /// Call when a watch has worked for this long.
    pub(crate) fn watched(&mut self, time: Duration) {
        self.watched += time;
        if self.watched >= FALLBACK_LIFETIME {
            self.try_the_best();
        }
    }

    /// Call before a list. If watches have worked meanwhile, the best options are tried again,
    /// since the server may have changed.
    pub(crate) fn before_list(&mut self) {
        if !self.watched.is_zero() {
            self.try_the_best();
        }
    }

    pub(crate) fn fallbacks(&self) -> [(Fallback, bool); 3] {
        let (now, best) = (self.dialect, self.best);
        [
            (Fallback::Json, now.encoding != best.encoding),
            (Fallback::UnpagedList, !self.is_paged),
            (
                Fallback::LocalShardFilter,
                now.sends_shard != best.sends_shard,
            ),
        ]
    }

    fn try_the_best(&mut self) {
        self.dialect = self.best;
        self.is_paged = true;
        self.watched = Duration::ZERO;
        if self.needs_json {
            self.dialect.encoding = Encoding::Json;
        }
    }
}
