//! Server processes that cannot outlive their test, and ports for them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// How long a server may take over anything, on a machine busy with other work.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);
/// How often to ask whether it is done.
pub(crate) const POLL: Duration = Duration::from_millis(100);

/// Becomes the server, leaving a watchdog that kills their process group once standard input
/// closes. That covers a test that is itself killed, where no destructor runs.
const WATCHDOG: &str = r#"exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-"#;

/// A running server. Dropping it sends SIGKILL and waits.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program` in `dir`, appending what it prints to the file `log` there.
    pub(crate) fn spawn(program: &Path, args: &[String], dir: &Path, log: &str) -> Self {
        let log = dir.join(log);
        let open = || File::options().create(true).append(true).open(&log);
        let child = Command::new("sh")
            .args(["-c", WATCHDOG, "sh"])
            .arg(program)
            .args(args)
            .current_dir(dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(open().expect("open the log"))
            .stderr(open().expect("open the log"))
            .spawn()
            .expect("run sh");
        Self { child, log }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends the signal called `name`, such as `STOP`.
    pub(crate) fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.id());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.expect("run sh").success(), "{script} failed");
    }

    /// Polls until `ready` holds. Panics with the end of the log if the server exits or is too slow.
    pub(crate) async fn wait_until<F: Future<Output = bool>>(&mut self, ready: impl Fn() -> F) {
        let start = Instant::now();
        while tokio::time::timeout(PATIENCE, ready()).await != Ok(true) {
            if let Some(status) = self.child.try_wait().expect("poll the server") {
                panic!("the server ended with {status}\n{}", self.log_tail());
            }
            assert!(start.elapsed() < PATIENCE, "not ready\n{}", self.log_tail());
            tokio::time::sleep(POLL).await;
        }
    }

    fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..]);
        format!("{} ends:\n{tail}", self.log.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A loopback TCP port that stays ours while its server is down.
///
/// It lies below the range that the kernel hands out, and other tests, in any process, leave it
/// alone because we hold the UDP port of the same number.
#[derive(Debug)]
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn reserve() -> Self {
        let free = |number: u16| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self(claim))
        };
        let found = (0..1000).find_map(|_| free(fastrand::u16(20_000..32_000)));
        found.expect("no free port on loopback")
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("the socket is bound")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[tokio::test]
    async fn a_server_dies_when_its_test_vanishes() {
        let dir = tempfile::tempdir().unwrap();
        let mut server = Process::spawn("sleep".as_ref(), &["600".into()], dir.path(), "log");
        // All that a server sees of a killed test is this pipe closing.
        drop(server.child.stdin.take());
        assert_eq!(server.child.wait().unwrap().signal(), Some(9));
    }

    #[tokio::test]
    #[should_panic(expected = "unknown flag")]
    async fn a_server_that_exits_is_reported_with_its_log() {
        let dir = tempfile::tempdir().unwrap();
        let args = ["-c".into(), "echo unknown flag; exit 2".into()];
        let mut server = Process::spawn("sh".as_ref(), &args, dir.path(), "log");
        server.wait_until(|| async { false }).await;
    }
}
