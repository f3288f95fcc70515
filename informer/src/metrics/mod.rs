//! [`Metrics`], a scrape that knows the statistics of informers, reflectors and clients. Those are
//! in [`families`].

mod families;
#[cfg(feature = "serve")]
mod server;

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};

#[cfg(feature = "serve")]
pub use self::server::serve_text;
use crate::queue::Scrape;
use crate::watch::Resource;

/// One scrape, in Prometheus' text format. Add snapshots to it, then print it.
///
/// It dereferences to a [`Scrape`], which takes work queues and your own samples.
///
/// ```
/// # use kinformer::{Factory, Metrics};
/// fn scrape(factory: &Factory) -> String {
///     let mut metrics = Metrics::new();
///     for stats in factory.stats() {
///         metrics.informer("my-controller", &stats);
///     }
///     metrics.gauge("build_info", "The running version.", &[("version", "1.2.3")], 1.0);
///     metrics.to_string()
/// }
/// ```
#[derive(Debug, Default)]
#[doc(alias = "MetricsProvider")]
pub struct Metrics {
    scrape: Scrape,
    /// How many informers have been added with each name and resource, to keep their labels apart.
    informers: HashMap<(String, Resource), usize>,
}

impl Metrics {
    /// Makes an empty scrape.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Deref for Metrics {
    type Target = Scrape;

    fn deref(&self) -> &Scrape {
        &self.scrape
    }
}

impl DerefMut for Metrics {
    fn deref_mut(&mut self) -> &mut Scrape {
        &mut self.scrape
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scrape.fmt(f)
    }
}
