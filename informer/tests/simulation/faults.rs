//! What goes wrong between a client and its server.

use std::time::Duration;

use fastrand::Rng;
use kinformer_testkit::{Fault, Quirk, Server, Verb, WatchList};

/// What comes and goes with a proxy, or with the server that a load balancer picks.
pub(crate) const PASSING_QUIRKS: [Quirk; 5] = [
    Quirk::BuffersWatches,
    Quirk::BuffersHeaders,
    Quirk::IgnoresTimeout,
    Quirk::RefusesProtobuf,
    Quirk::OldEtcd,
];

/// How the server treats versions, for the whole run. `None` is kube-apiserver's way.
pub(crate) fn any_kind_of_server(rng: &mut Rng) -> Option<Quirk> {
    use Quirk::*;
    let odd = [
        NoListVersion,
        NoVersions,
        IgnoresVersions,
        DeletesKeepVersion,
    ];
    odd.get(rng.usize(..16)).copied()
}

/// Does one bad thing, and says which.
pub(crate) fn strike(server: &Server, plural: &str, rng: &mut Rng) -> String {
    match rng.u8(..22) {
        0..8 => {
            let verb = rng.choice([Verb::List, Verb::Watch]).unwrap();
            let fault = any_fault(rng).times(rng.usize(1..4));
            server.inject(verb, fault.clone());
            format!("next {verb:?}: {fault:?}")
        }
        8..13 => {
            let fault = any_fault(rng);
            server.disrupt_watches(fault.clone());
            format!("open watches: {fault:?}")
        }
        13 => {
            server.compact();
            "compact".into()
        }
        14 => {
            server.restart();
            "restart".into()
        }
        15 => {
            server.bookmark();
            "bookmark".into()
        }
        16 => {
            let enabled = rng.bool();
            server.set_sharding(enabled);
            format!("sharding: {enabled}")
        }
        17 => {
            let delay = Duration::from_secs(rng.u64(..20));
            server.set_watch_delay(plural, delay);
            format!("events come {delay:?} late")
        }
        20.. => {
            let (quirk, enabled) = (rng.choice(PASSING_QUIRKS).unwrap(), rng.u8(..3) == 0);
            server.set_quirk(quirk, enabled);
            format!("{quirk:?}: {enabled}")
        }
        _ => {
            use WatchList::*;
            let modes = [
                Supported,
                Compressed,
                RefusedByStatus,
                RefusedByEvent,
                NeverEnded,
            ];
            let mode = rng.choice(modes).unwrap();
            server.set_watch_list(mode);
            format!("watch-list: {mode:?}")
        }
    }
}

/// A fault that fails a request at once.
pub(crate) fn refusal(rng: &mut Rng) -> Fault {
    match rng.u8(..6) {
        0 => Fault::error_event(rng.choice([410, 500]).unwrap()),
        1 => Fault::reply(502, "text/html", "<html>\nBad gateway\n</html>"),
        2 => Fault::close_after(0),
        3 => Fault::reset_after(0),
        _ => Fault::status(
            rng.choice([401, 403, 404, 410, 429, 500, 503, 504])
                .unwrap(),
        ),
    }
}

fn any_fault(rng: &mut Rng) -> Fault {
    let bytes = rng.usize(..1500);
    match rng.u8(..14) {
        0 | 1 => Fault::close_after(bytes),
        2 => Fault::reset_after(bytes),
        3 => Fault::stall_after(bytes),
        4 => Fault::chunks(rng.usize(1..200)),
        5 => Fault::hang(),
        6 => Fault::delay(Duration::from_secs(rng.u64(..30))),
        7 => Fault::expire_continue(),
        8 => Fault::ignore_limit(),
        9 => Fault::lag(rng.u64(1..10)),
        10 => Fault::status(429).retry_after(rng.u32(1..30)),
        _ => refusal(rng),
    }
}
