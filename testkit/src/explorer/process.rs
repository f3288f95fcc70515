//! One process of the operator: a tokio runtime of its own, whose paused clock the runner moves on.
//! Dropping it is a crash, which also ends every task that the operator has spawned.

use std::io;
use std::sync::Arc;

use kinformer_client::Client;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, advance, sleep_until};

use super::context::{Liveness, RunContext};
use super::transport::FaultyTransport;
use crate::Server;

pub(super) struct OperatorProcess {
    liveness: Arc<Liveness>,
    program: JoinHandle<String>,
    /// Only `None` while it is dropped.
    tasks: Option<LocalSet>,
    clock: Clock,
}

/// A runtime on virtual time.
pub(super) struct Clock(Runtime);

pub(super) enum End {
    /// With the program's result.
    Exited(String),
    /// By a fault, or because the run has failed.
    Killed,
}

impl OperatorProcess {
    pub(super) fn start(
        context: &Arc<RunContext>,
        server: &Server,
        now: Instant,
    ) -> io::Result<Self> {
        let (clock, tasks, liveness) = (Clock::new()?, LocalSet::new(), context.register_process());
        let client = Client::with_transport(FaultyTransport {
            context: Arc::clone(context),
            server: server.clone(),
            liveness: Arc::clone(&liveness),
        });
        let scenario = Arc::clone(&context.scenario);
        let program = clock.at(now, || {
            tasks.spawn_local(async move { (scenario.operator)(client).await })
        });
        Ok(Self {
            liveness,
            program,
            tasks: Some(tasks),
            clock,
        })
    }

    /// Lets it run until `time`, unless it ends before.
    pub(super) fn run_until(&mut self, time: Instant) -> Option<End> {
        self.tasks.as_ref()?.block_on(&self.clock.0, async {
            tokio::select! {
                biased;
                () = self.liveness.ended() => Some(End::Killed),
                result = &mut self.program => {
                    Some(End::Exited(result.unwrap_or_else(|panic| panic.to_string())))
                }
                () = sleep_until(time) => None,
            }
        })
    }
}

impl Drop for OperatorProcess {
    fn drop(&mut self) {
        // A real crash runs no destructors, so none may reach the server.
        self.liveness.end();
        let _inside = self.clock.0.enter();
        self.tasks = None;
    }
}

impl Clock {
    pub(super) fn new() -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().start_paused(true).build().map(Self)
    }

    /// Calls `act` with tokio's time at `now`.
    pub(super) fn at<R>(&self, now: Instant, act: impl FnOnce() -> R) -> R {
        self.0.block_on(async {
            advance(now - Instant::now()).await;
            act()
        })
    }
}
