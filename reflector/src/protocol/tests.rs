use kinformer_watch::Status;

use super::*;
use crate::timing::LASTING;

fn refused(code: u16) -> Option<Fault> {
    Some(Status::from_response(code, b"no").into())
}

/// A response that streamed for this many seconds, and ended so.
fn ended(fault: Option<Fault>, had_news: bool, seconds: u64) -> Outcome {
    Outcome {
        ending: match fault.is_none() && seconds >= 300 {
            true => Ending::OnTime,
            false => Ending::Plain,
        },
        fault,
        had_news,
        lasted: Duration::from_secs(seconds),
        encoding: had_news.then_some(Encoding::Json),
        arrival: Arrival {
            headers_before_timeout: true,
            any_bytes: had_news,
            event_before_timeout: had_news,
        },
        listed: false,
    }
}

fn watching() -> Protocol {
    let mut protocol = Protocol::new(
        &Query::new("v1", "pods"),
        Encoding::Protobuf,
        Learnt::default(),
    );
    protocol.listed(true, false);
    protocol.advance(Outcome {
        listed: true,
        ..ended(None, true, 300)
    });
    protocol
}

#[test]
fn each_end_of_a_watch_leads_to_the_cheapest_safe_step() {
    for (fault, had_news, seconds, next) in [
        (None, true, 300, Step::Watch),
        (None, false, 300, Step::Watch),
        (None, true, 0, Step::Probe),
        (refused(503), false, 0, Step::Probe),
        (refused(406), false, 0, Step::Watch),
        (Some(Fault::Withheld), false, 80, Step::Probe),
        (refused(410), true, 0, Step::WatchList),
        (Some(Fault::Drift), true, 0, Step::WatchList),
        (Some(Fault::Overdue(LASTING)), false, 320, Step::Probe),
    ] {
        let mut protocol = watching();
        protocol.advance(ended(fault.clone(), had_news, seconds));
        assert_eq!(protocol.step, next, "{fault:?} after {seconds} s");
    }
}

#[test]
fn only_a_second_overdue_watch_leads_to_a_list() {
    let mut protocol = watching();
    let overdue = || ended(Some(Fault::Overdue(LASTING)), false, 320);
    protocol.advance(overdue());
    protocol.advance(ended(None, false, 0));
    assert_eq!(protocol.step, Step::Watch);
    protocol.advance(overdue());
    assert_eq!(protocol.step, Step::List);
}

#[test]
fn backoff_is_jittered_doubles_to_a_cap_and_resets_only_after_lasting_health() {
    fastrand::seed(1);
    let mut protocol = watching();
    let mut delay = |had_news, seconds| {
        protocol.step = Step::Watch;
        match protocol.advance(ended(refused(429), had_news, seconds)) {
            Verdict::Retry(_, delay) => delay.as_secs_f64(),
            other => panic!("{other:?}"),
        }
    };
    for ceiling in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0] {
        assert!((ceiling / 2.0..ceiling).contains(&delay(true, 59)));
    }
    assert_ne!(delay(false, 0), delay(false, 0));
    assert!(delay(false, 60) >= 15.0, "a slow refusal is not health");
    assert!(delay(true, 60) < 0.5);
}

#[test]
fn a_server_that_asks_for_patience_never_gets_a_list_for_it() {
    let mut protocol = watching();
    for code in [401, 429].repeat(20) {
        let verdict = protocol.advance(ended(refused(code), false, 0));
        assert!(matches!(verdict, Verdict::Retry(..)));
        assert!(matches!(protocol.step, Step::Probe | Step::Watch));
    }
}

#[test]
fn a_watch_list_that_syncs_ends_the_fallback_to_lists() {
    let mut protocol = watching();
    protocol.given_up = LISTS_ONLY;
    protocol.list_again();
    protocol.advance(ended(refused(403), false, 0));
    assert_eq!(
        (protocol.step, protocol.is_lists_only()),
        (Step::WatchList, true)
    );
    protocol.listed(true, false);
    assert!(!protocol.is_lists_only());
}

#[test]
fn a_query_that_has_worked_is_not_given_up_after_a_change_of_shard() {
    let status = br#"{"kind":"Status","apiVersion":"v1","status":"Failure","code":405,"reason":"MethodNotAllowed"}"#;
    let query = Query::new("v1", "pods").without_watch_list();
    let mut changed = watching();
    changed = Protocol::new(&query, Encoding::Json, changed.learnt());
    for (mut protocol, stops) in [
        (
            Protocol::new(&query, Encoding::Json, Learnt::default()),
            true,
        ),
        (changed, false),
    ] {
        let fault = Some(Status::from_response(405, status).into());
        let verdict = protocol.advance(ended(fault, false, 0));
        assert_eq!(matches!(verdict, Verdict::Stop(_)), stops, "{verdict:?}");
    }
}

#[test]
fn a_list_that_someone_waits_for_skips_a_watch_list_that_stalled() {
    let query = Query::new("v1", "pods");
    for (fault, seconds, next) in [
        (Some(Fault::Silent(SUSPICIOUS)), 15, Step::List),
        (refused(422), 0, Step::WatchList),
    ] {
        let mut protocol = Protocol::new(&query, Encoding::Json, Learnt::default());
        protocol.advance(ended(fault, true, seconds));
        protocol.list_promptly();
        assert_eq!(protocol.step, next);
        protocol = Protocol::new(&query, Encoding::Json, protocol.learnt());
        assert_eq!(protocol.step, next);

        protocol.list_again();
        assert_eq!(protocol.step, Step::WatchList);
        protocol.listed(true, false);
        protocol.list_promptly();
        assert_eq!(protocol.step, Step::WatchList);
    }
}

#[test]
fn a_buffering_proxy_need_not_be_found_again_after_a_change_of_shard() {
    let mut protocol = watching();
    protocol.advance(ended(Some(Fault::Withheld), false, 80));
    protocol = Protocol::new(&Query::new("v1", "pods"), Encoding::Json, protocol.learnt());
    assert_eq!(protocol.step, Step::List);
    assert_eq!(protocol.fallbacks(), [Fallback::ShortWatches]);
}

#[test]
fn a_watch_list_that_stalls_partway_is_followed_by_a_short_watch_that_judges_the_proxy() {
    for (is_held, fallbacks) in [
        (true, &[Fallback::List, Fallback::ShortWatches][..]),
        (false, &[Fallback::List]),
    ] {
        let mut protocol =
            Protocol::new(&Query::new("v1", "pods"), Encoding::Json, Learnt::default());
        protocol.advance(ended(Some(Fault::Silent(SUSPICIOUS)), true, 15));
        protocol.listed(true, false);
        protocol.advance(ended(None, true, 0));
        assert!(protocol.step == Step::Watch && protocol.wants_short_watch());

        let mut short = ended(None, true, 15);
        short.ending = Ending::OnTime;
        short.arrival.event_before_timeout = !is_held;
        protocol.advance(short);
        assert_eq!(protocol.fallbacks(), fallbacks);
    }
}
