//! A TCP proxy on loopback that misbehaves on request.

use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Forwards connections to one server. Dropping it closes them all.
///
/// It has a thread of its own, so it works while a test blocks or pauses its clock.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    thread: Option<thread::JoinHandle<()>>,
}

/// Connections are numbered as they arrive. A fault hits those below some number, which are the
/// ones that were open when it was ordered.
#[derive(Debug, Default)]
struct State {
    accepted: usize,
    /// From the server to clients.
    bytes_down: Arc<AtomicUsize>,
    cut_below: usize,
    silent_below: usize,
    stalled: bool,
    refusing: bool,
    delay: Duration,
    dropped: bool,
}

impl Proxy {
    /// Listens on a free port, and forwards to `server`, which must be on loopback.
    pub fn start(server: SocketAddr) -> Self {
        assert!(server.ip().is_loopback(), "{server} is not on loopback");
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen");
        listener.set_nonblocking(true).expect("listen");
        let address = listener.local_addr().expect("the socket is bound");
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        let thread = thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().expect("start a runtime");
            runtime.block_on(async {
                let mut state = shared.subscribe();
                tokio::select! {
                    _ = state.wait_for(|state| state.dropped) => {}
                    Err(error) = accept(listener, server, &shared) => panic!("accept: {error}"),
                }
            });
        });
        Self {
            address,
            state,
            thread: Some(thread),
        }
    }

    /// How many bytes its clients have been sent.
    pub fn bytes_received(&self) -> usize {
        self.state.borrow().bytes_down.load(Ordering::Relaxed)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections have been made so far.
    pub fn connections(&self) -> usize {
        self.state.borrow().accepted
    }

    /// Holds every read, in both directions, for this long. Zero turns it off.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.state
            .send_modify(|state| state.cut_below = state.accepted);
    }

    /// Silences the open connections for good without closing them, like a NAT that has forgotten
    /// them. New ones work.
    pub fn black_hole(&self) {
        self.state
            .send_modify(|state| state.silent_below = state.accepted);
    }

    /// Holds all traffic, of new connections too, until [`resume`](Self::resume).
    pub fn stall(&self) {
        self.state.send_modify(|state| state.stalled = true);
    }

    /// Closes new connections at once, as when the server is down, until [`resume`](Self::resume).
    pub fn refuse(&self) {
        self.state.send_modify(|state| state.refusing = true);
    }

    /// Ends a refusal or a stall, and delivers what that held.
    pub fn resume(&self) {
        self.state
            .send_modify(|state| (state.stalled, state.refusing) = (false, false));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.dropped = true);
        // If the thread panicked, it has said so.
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

async fn accept(
    listener: std::net::TcpListener,
    server: SocketAddr,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = listener.accept().await?;
        if state.borrow().refusing {
            continue;
        }
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        let state = state.subscribe();
        tokio::spawn(Connection { number, state }.run(client, server));
    }
}

#[derive(Clone)]
struct Connection {
    number: usize,
    state: watch::Receiver<State>,
}

impl Connection {
    async fn run(mut self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let up = self.clone().forward(from_client, to_server, Arc::default());
        let count = Arc::clone(&self.state.borrow().bytes_down);
        let down = self.clone().forward(from_server, to_client, count);
        tokio::select! {
            biased;
            _ = self.state.wait_for(|state| self.number < state.cut_below) => Ok(()),
            ended = async { tokio::try_join!(up, down) } => ended.map(drop),
        }
    }

    async fn forward(
        mut self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        count: Arc<AtomicUsize>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            // A close or a reset is traffic like any other, so it is held back too.
            let read = from.read(&mut buffer).await;
            self.hold().await;
            match read? {
                0 => return to.shutdown().await,
                length => {
                    count.fetch_add(length, Ordering::Relaxed);
                    to.write_all(&buffer[..length]).await?;
                }
            }
        }
    }

    /// Returns when what was just read may pass, which may be never.
    async fn hold(&mut self) {
        let delay = self.state.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let passes = |state: &State| {
            !state.stalled && self.number >= state.silent_below.max(state.cut_below)
        };
        if self.state.wait_for(passes).await.is_err() {
            pending().await
        }
    }
}
