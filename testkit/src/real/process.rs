//! Server processes that cannot outlive their test, and ports for them.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// How long a server may take over anything, on a machine busy with other work.
pub(super) const TIMEOUT: Duration = Duration::from_secs(300);
/// How often to ask whether it is done.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// A shell script that starts a watchdog in the background and then `exec`s the server. The
/// watchdog kills their process group once standard input closes. That covers a test that is itself
/// killed, where no destructor runs.
const WATCHDOG: &str = r#"exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-"#;

/// A server that cannot outlive its test, such as a kube-controller-manager beside a
/// [`ControlPlane`](super::ControlPlane). Dropping it sends SIGKILL and waits. It is also killed if
/// the test's process is.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program` in `dir`, appending what it prints to the file `log` there.
    pub fn spawn(program: &Path, args: &[String], dir: &Path, log: &str) -> io::Result<Self> {
        let log = dir.join(log);
        let open = || File::options().create(true).append(true).open(&log);
        let child = Command::new("sh")
            .args(["-c", WATCHDOG, "sh"])
            .arg(program)
            .args(args)
            .current_dir(dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(open()?)
            .stderr(open()?)
            .spawn()?;
        Ok(Self { child, log })
    }

    /// Sends the signal called `name`, such as `STOP`.
    pub(super) fn signal(&self, name: &str) -> io::Result<()> {
        run(Command::new("sh").args(["-c", "kill -$0 $1", name, &self.child.id().to_string()]))
    }

    /// Polls until `ready` holds. Fails with the end of the log if the server exits or takes more
    /// than five minutes.
    pub async fn wait_until<F: Future<Output = bool>>(
        &mut self,
        ready: impl Fn() -> F,
    ) -> io::Result<()> {
        let start = Instant::now();
        while tokio::time::timeout(TIMEOUT, ready()).await != Ok(true) {
            if let Some(status) = self.child.try_wait()? {
                return Err(io::Error::other(format!(
                    "the server ended with {status}\n{}",
                    self.log_tail()
                )));
            } else if start.elapsed() >= TIMEOUT {
                return Err(io::Error::other(format!(
                    "the server is not ready\n{}",
                    self.log_tail()
                )));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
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

pub(super) fn run(command: &mut Command) -> io::Result<()> {
    match command.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("{command:?} ended with {status}"))),
    }
}

/// A loopback TCP port for a [`Process`]. It stays reserved while that is down.
///
/// It lies below the range that the kernel hands out, and other tests, in any process, leave it
/// alone because we hold the UDP port of the same number.
#[derive(Debug)]
pub struct Port(UdpSocket);

impl Port {
    /// Finds a free one.
    pub fn reserve() -> io::Result<Self> {
        let free = |number: u16| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self(claim))
        };
        let found = (0..1000).find_map(|_| free(fastrand::u16(20_000..32_000)));
        found.ok_or_else(|| io::Error::other("no free port on loopback"))
    }

    /// The port, on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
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
        let mut server =
            Process::spawn("sleep".as_ref(), &["600".into()], dir.path(), "log").unwrap();
        // All that a server sees of a killed test is this pipe closing.
        drop(server.child.stdin.take());
        assert_eq!(server.child.wait().unwrap().signal(), Some(9));
    }

    #[tokio::test]
    async fn a_server_that_exits_is_reported_with_its_log() {
        let dir = tempfile::tempdir().unwrap();
        let args = ["-c".into(), "echo unknown flag; exit 2".into()];
        let mut server = Process::spawn("sh".as_ref(), &args, dir.path(), "log").unwrap();
        let error = server.wait_until(|| async { false }).await.unwrap_err();
        assert!(error.to_string().contains("unknown flag"), "{error}");
    }
}
