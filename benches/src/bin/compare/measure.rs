//! Takes one client through the work, and checks that it did all of it.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kinformer_benches::process::Process;
use kinformer_benches::{Moment, Progress, Proof, Result};

use crate::Options;
use crate::clients::{Client, Library};
use crate::report::{Metric, Row};
use crate::server::{Expectation, Served, Server};

/// How long a client may go without taking or delivering anything.
const STALL: Duration = Duration::from_secs(300);
const EVENTS_PER_SECOND: u32 = 1000;

pub(crate) fn measure(
    client: &'static Client,
    program: &Path,
    server: &mut Server,
    options: &Options,
) -> Result<Row> {
    let replayed = options.kubeconfig.is_none();
    if replayed {
        server.process.ask::<()>("reset")?;
    }
    let mut command = Command::new(program);
    command.arg(client.name).arg(&server.kubeconfig);
    let mut run = Run {
        expected: server.expect(client)?,
        started: Instant::now(),
        process: Process::spawn(client.name, &mut command)?,
        server,
        due: options.pods().into(),
        bytes: 0,
        row: Row::new(client),
    };
    match (replayed, options.latency) {
        (true, false) => run.throughput(options)?,
        (true, true) => run.latency(options)?,
        (false, _) => run.real_sync()?,
    }
    let (held, expected) = (run.process.ask::<Proof>("proof")?, run.expected.proof);
    if held != expected && client.library != Library::Floor {
        return Err(format!("its cache is wrong: it has {held:?}, not {expected:?}").into());
    }
    Ok(run.row)
}

struct Run<'a> {
    process: Process,
    started: Instant,
    server: &'a mut Server,
    expected: Expectation,
    /// How many pods the replay server should have sent by the end of this phase.
    due: u64,
    /// How many bytes it had sent by the end of the last.
    bytes: u64,
    row: Row,
}

impl Run<'_> {
    fn throughput(&mut self, options: &Options) -> Result<()> {
        self.catch_up()?;
        let synced = self.process.settled_cpu()?;
        self.row.set(Metric::SyncCpu, synced);
        self.row.set(Metric::Rss, self.process.rss_mb()?);
        let bytes = self.bytes_of_phase()?;
        self.row.set(Metric::SyncWire, bytes / 1e6);

        let played = self.play(0, options.events(), Metric::EventCpu)?;

        let before = self.process.rss_mb()?;
        self.row.set(Metric::RssBeforeRelist, before);
        self.process.reset_peak()?;
        self.advance("expire", options.pods())?;
        let relisted = self.process.settled_cpu()?;
        self.row.set(Metric::RelistCpu, relisted - played);
        self.row.set(Metric::RelistPeak, self.process.peak_mb()?);
        let bytes = self.bytes_of_phase()?;
        self.row.set(Metric::RelistWire, bytes / 1e6);
        Ok(())
    }

    fn latency(&mut self, options: &Options) -> Result<()> {
        self.catch_up()?;
        self.process.ask::<Vec<Moment>>("arrivals")?;
        self.play(EVENTS_PER_SECOND, options.events(), Metric::PacedEventCpu)?;

        if self.row.client.library == Library::Floor {
            return Ok(());
        }
        let published: Vec<Moment> = self.server.process.ask("published")?;
        let published: HashMap<u64, u64> = published.into_iter().collect();
        let mut delays = Vec::new();
        for (version, arrived) in self.process.ask::<Vec<Moment>>("arrivals")? {
            let sent = published.get(&version).ok_or("it made up an event")?;
            delays.push(arrived.checked_sub(*sent).ok_or("the clock went back")?);
        }
        delays.sort_unstable();
        for (metric, percent) in [(Metric::LatencyP50, 50), (Metric::LatencyP99, 99)] {
            let nanoseconds = percentile(&delays, percent).ok_or("it had no event to time")?;
            self.row.set(metric, nanoseconds as f64 / 1e3);
        }
        Ok(())
    }

    fn real_sync(&mut self) -> Result<()> {
        if self.expected.proof.objects == 0 {
            return Err("the server has no pods for it; --load creates some".into());
        }
        self.wait_for_subscriber()?;
        let wall = self.started.elapsed().as_secs_f64();
        self.row.set(Metric::SyncWall, wall);
        self.row.set(Metric::SyncCpu, self.process.settled_cpu()?);
        self.row.set(Metric::Rss, self.process.rss_mb()?);
        Ok(())
    }

    /// Plays the events, and sets `cost` to the CPU that each took. Returns all CPU so far.
    fn play(&mut self, per_second: u32, events: u32, cost: Metric) -> Result<f64> {
        let cpu = self.process.settled_cpu()?;
        let before: Progress = self.process.ask("progress")?;
        self.bytes_of_phase()?;
        self.advance(&format!("play {per_second}"), events)?;
        let played = self.process.settled_cpu()?;
        let after: Progress = self.process.ask("progress")?;
        self.row.set(cost, (played - cpu) * 1e6 / f64::from(events));
        let delivered = after.events - before.events;
        self.row.set(Metric::Delivered, delivered as f64);
        let bytes = self.bytes_of_phase()?;
        self.row.set(Metric::EventWire, bytes / f64::from(events));
        Ok(played)
    }

    /// What the replay server has sent since the last call.
    fn bytes_of_phase(&mut self) -> Result<f64> {
        let served: Served = self.server.process.ask("served")?;
        Ok((served.bytes - mem::replace(&mut self.bytes, served.bytes)) as f64)
    }

    fn advance(&mut self, command: &str, pods: u32) -> Result<()> {
        self.server.process.ask::<()>(command)?;
        self.expected = self.server.expect(self.row.client)?;
        self.due += u64::from(pods);
        self.catch_up()
    }

    /// Waits until the replay server has sent everything, and the subscriber has seen it. The
    /// client is not asked until the server is done, since answering costs it CPU.
    fn catch_up(&mut self) -> Result<()> {
        let encoding = self.row.client.encoding;
        poll("pods sent", || {
            self.process.check_running()?;
            let served: Served = self.server.process.ask("served")?;
            // A few to spare, for one-item lists that probe the server.
            if served.pods > self.due + 10 {
                return Err("it fetched pods twice, so it did other work than the rest".into());
            }
            if served.caught_up && served.encoding != encoding {
                return Err(format!("it asked for {}, not {encoding}", served.encoding).into());
            }
            self.row.wire = format!("{} {}", served.protocol, served.encoding);
            Ok((served.caught_up, served.pods))
        })?;
        match self.row.client.library {
            // It has no subscriber to ask. Flow control means that it has read nearly all that was
            // sent, and its CPU is only measured once it is idle.
            Library::Floor => Ok(()),
            _ => self.wait_for_subscriber(),
        }
    }

    fn wait_for_subscriber(&mut self) -> Result<()> {
        let Expectation { proof, version } = &self.expected;
        poll("events seen", || {
            let seen: Progress = self.process.ask("progress")?;
            let done = seen.events >= proof.objects && seen.version >= *version;
            Ok((done, seen.events))
        })
    }
}

/// Calls `step` until it says that it is done, for as long as its count of `what` moves.
fn poll(what: &str, mut step: impl FnMut() -> Result<(bool, u64)>) -> Result<()> {
    let mut last = (0, Instant::now());
    loop {
        match step()? {
            (true, _) => return Ok(()),
            (_, count) if count != last.0 => last = (count, Instant::now()),
            (_, count) if last.1.elapsed() > STALL => {
                return Err(format!("it is stuck at {count} {what}").into());
            }
            _ => {}
        }
        sleep(Duration::from_millis(10));
    }
}

/// By nearest rank.
fn percentile(sorted: &[u64], percent: usize) -> Option<u64> {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.checked_sub(1)?).copied()
}

#[cfg(test)]
mod tests {
    use super::percentile;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let values: Vec<u64> = (1..=200).collect();
        assert_eq!(percentile(&values, 50), Some(100));
        assert_eq!(percentile(&values, 99), Some(198));
        assert_eq!(percentile(&[7], 50), Some(7));
        assert_eq!(percentile(&[], 99), None);
    }
}
