//! The command's dealings with its surroundings: stderr, signals, and a reader that goes away.

use std::fmt::Display;
use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use tokio::signal::ctrl_c;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::text::escape;

/// Stderr for text that may quote the cluster's users. Only line breaks pass unescaped.
pub(crate) struct EscapedStderr;

impl Write for EscapedStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        let lines: Vec<_> = text.split('\n').map(escape).collect();
        io::stderr().write_all(lines.join("\n").as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn note(line: impl Display) {
    let _ = EscapedStderr.write_all(format!("{line}\n").as_bytes());
}

/// A line on stderr that says how far the first lists are. Dropping it wipes it from a terminal.
pub(crate) struct Progress {
    /// The length of the line that a terminal shows.
    width: usize,
    logged_at: Instant,
}

impl Progress {
    /// How often to call [`show`](Self::show).
    pub(crate) const TICK: Duration = Duration::from_millis(100);
    /// A file or a pipe keeps every line, so it gets fewer.
    const LOG_PERIOD: Duration = Duration::from_secs(5);

    pub(crate) fn new() -> Self {
        Self {
            width: 0,
            logged_at: Instant::now(),
        }
    }

    pub(crate) fn show(&mut self, line: &str) {
        if io::stderr().is_terminal() {
            self.width = self.width.max(line.len());
            let _ = write!(io::stderr(), "{line:0$}\r", self.width);
        } else if self.logged_at.elapsed() >= Self::LOG_PERIOD {
            self.logged_at = Instant::now();
            note(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            self.show("");
        }
    }
}

/// Resolves at Ctrl-C.
pub(crate) fn interrupted() -> impl Future<Output = ()> {
    with_last_resort(async {
        if ctrl_c().await.is_err() {
            pending().await
        }
    })
}

/// Resolves at any signal that asks the process to end. They are caught from this call on, and not
/// from the first poll, so that none can leave a terminal in raw mode.
#[cfg(unix)]
pub(crate) fn asked_to_end() -> io::Result<impl Future<Output = ()>> {
    use futures_util::future::select_all;
    use tokio::signal::unix::{SignalKind as Kind, signal};

    let kinds = [
        Kind::interrupt(),
        Kind::terminate(),
        Kind::hangup(),
        Kind::quit(),
    ];
    let mut signals = (kinds.map(signal).into_iter()).collect::<io::Result<Vec<_>>>()?;
    Ok(with_last_resort(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }))
}

#[cfg(not(unix))]
pub(crate) fn asked_to_end() -> io::Result<impl Future<Output = ()>> {
    Ok(interrupted())
}

/// Passes a signal on, and ends the process if it is still there two seconds later. Printing may be
/// stuck on a full pipe, and then nothing in its task can run.
fn with_last_resort(signal: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> {
    /// The exit code of a process that SIGINT ended.
    const INTERRUPTED: i32 = 130;
    let (tell, told) = oneshot::channel();
    tokio::spawn(async move {
        signal.await;
        let _ = tell.send(());
        sleep(Duration::from_secs(2)).await;
        // `top` may be stuck in drawing. Unlike a write, this cannot block.
        let _ = crossterm::terminal::disable_raw_mode();
        std::process::exit(INTERRUPTED);
    });
    async { _ = told.await }
}

/// Resolves when stdout is a pipe that nobody reads any more, even if there is nothing to write.
pub(crate) async fn reader_gone() {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use tokio::{io::Interest, net::unix::pipe::Sender};
        // Unchecked leaves stdout blocking. Nothing is written through this handle.
        if let Ok(stdout) =
            (io::stdout().as_fd().try_clone_to_owned()).and_then(Sender::from_owned_fd_unchecked)
            && stdout.ready(Interest::ERROR).await.is_ok()
        {
            return;
        }
    }
    pending().await
}
