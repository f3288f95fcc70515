//! What is known about whether the cache is right. The cache's status is read off this alone.

use kinformer_watch::CacheState;

/// After this many contradictions in a row that an audit found harmless, further ones leave the
/// cache readable: the server is only careless with its events' types.
const FALSE_ALARMS: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Trust {
    pub(crate) link: Link,
    delivery: Delivery,
    /// The gravest doubt that no audit or list has settled, and its cause.
    pub(crate) doubt: Option<(Doubt, &'static str)>,
    /// How many doubts were ever raised. An audit settles only those from before it began.
    pub(crate) doubts: u64,
    false_alarms: u8,
    pub(crate) history: u64,
}

/// Whether changes reach the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    Unlisted,
    Watching,
    Broken,
    /// The last list was unauthorized, forbidden or not found.
    Refused,
}

/// How this server's watches deliver events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Delivery {
    /// From the version asked for, and in order.
    #[default]
    InOrder,
    /// An earlier watch was out of order, and this one has not been so far. If it runs to its
    /// timeout, that is forgiven.
    Recovering,
    /// In this watch, events came out of order, or twice.
    Disordered,
    /// The list or an event had no version. Only a new list clears this.
    Unversioned,
}

/// How much speaks against the cache, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    /// It has missed no event, but an audit would be wise.
    Suspected,
    /// A watch has opened without its probe, and has yet to bring anything.
    Unprobed,
    /// It may have missed a change.
    Unverified,
    /// It has missed one.
    Contradicted,
    /// The server no longer has the history that it followed.
    Diverged,
}

/// What is odd about an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anomaly {
    Unversioned,
    Disorder(&'static str),
    Contradiction(&'static str),
}

impl Trust {
    pub(crate) fn state(self) -> CacheState {
        match (self.link, self.doubt) {
            (Link::Unlisted, _) => CacheState::Listing,
            (Link::Refused, _) => CacheState::Refused,
            _ if self.weighs(Doubt::Contradicted) => CacheState::Contradicted,
            (Link::Broken, _) => CacheState::Reconnecting,
            (Link::Watching, Some(_)) => CacheState::Unverified,
            (Link::Watching, None) => CacheState::Live,
        }
    }

    pub(crate) fn is_ordered(self) -> bool {
        self.delivery == Delivery::InOrder
    }

    /// Whether the cache is known to hold every change up to the watch's position.
    pub(crate) fn has_version(self) -> bool {
        self.is_ordered() && !self.weighs(Doubt::Unprobed)
    }

    /// Whether there is a doubt at least this grave.
    pub(crate) fn weighs(self, least: Doubt) -> bool {
        self.doubt.is_some_and(|(doubt, _)| doubt >= least)
    }

    pub(crate) fn raise(&mut self, doubt: Doubt, cause: &'static str) {
        self.doubts += 1;
        if !self.weighs(doubt) {
            self.doubt = Some((doubt, cause));
        }
    }

    /// Takes an event, with what was odd about it.
    pub(crate) fn event(&mut self, anomaly: Option<Anomaly>) {
        if let Some((doubt @ Doubt::Unprobed, _)) = &mut self.doubt {
            *doubt = Doubt::Unverified;
        }
        match anomaly {
            None => {}
            Some(Anomaly::Unversioned) => self.delivery = Delivery::Unversioned,
            Some(Anomaly::Disorder(cause)) => {
                if self.delivery != Delivery::Unversioned {
                    self.delivery = Delivery::Disordered;
                }
                self.raise(Doubt::Unverified, cause);
            }
            // Where events are not in order, a contradiction is routine.
            Some(Anomaly::Contradiction(cause)) => {
                match self.is_ordered() && self.false_alarms < FALSE_ALARMS {
                    true => self.raise(Doubt::Contradicted, cause),
                    false => self.raise(Doubt::Unverified, cause),
                }
            }
        }
    }

    /// Takes the end of an audit that found nothing, and began when `doubts` had been raised.
    pub(crate) fn found_right(&mut self, doubts: u64) {
        if self.weighs(Doubt::Contradicted) {
            self.false_alarms = self.false_alarms.saturating_add(1);
        }
        if doubts == self.doubts {
            self.doubt = None;
        } else if let Some((doubt, _)) = &mut self.doubt
            && self.false_alarms >= FALSE_ALARMS
        {
            *doubt = Doubt::Unverified.min(*doubt);
        }
    }

    /// Takes the end of a check that found the cache wrong.
    pub(crate) fn found_wrong(&mut self, doubt: Doubt) {
        self.false_alarms = 0;
        self.raise(doubt, "it differs from a list");
    }

    /// Takes a complete list, which settles every doubt.
    pub(super) fn listed(&mut self, has_version: bool, is_rewound: bool) {
        self.history += u64::from(is_rewound || self.weighs(Doubt::Diverged));
        self.doubt = None;
        self.delivery = match has_version {
            true => Delivery::InOrder,
            false => Delivery::Unversioned,
        };
    }

    /// Takes the opening of a watch, other than a watch-list.
    pub(super) fn watch_began(&mut self) {
        if self.delivery == Delivery::Disordered {
            self.delivery = Delivery::Recovering;
        }
        if !self.is_ordered() {
            let cause = "this server's watches do not tell what was deleted between them";
            self.raise(Doubt::Unverified, cause);
        }
    }

    /// Takes a watch that has run to its timeout.
    pub(super) fn watch_completed(&mut self) {
        if self.delivery == Delivery::Recovering {
            self.delivery = Delivery::InOrder;
        }
    }
}
