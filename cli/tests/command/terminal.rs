//! Runs a program on a real pseudo-terminal, and keeps the screen that a terminal would show.
//!
//! The tests of `top`'s screen, its test on a real server and the README's picture all use it.

use std::ffi::OsStr;
use std::num::NonZeroU16;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use pty_process::{Command, OwnedWritePty, Size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::timeout;
use vt100::{Parser, Screen};

const PATIENCE: Duration = Duration::from_secs(180);

/// Dropping it kills the program.
pub(crate) struct Terminal {
    pub(crate) child: Child,
    keyboard: OwnedWritePty,
    device: OwnedFd,
    modes_before: Vec<u8>,
    parser: watch::Sender<Parser>,
}

impl Terminal {
    /// The command for a terminal with colours, whatever the caller's environment says.
    pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
        (Command::new(program).env("TERM", "xterm")).env_remove("NO_COLOR")
    }

    pub(crate) fn start(command: Command, columns: u16, rows: u16) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(Size::new(rows, columns)).unwrap();
        let device = pty.as_fd().try_clone_to_owned().unwrap();
        let modes_before = modes(&device);
        let child = command.kill_on_drop(true).spawn(pts).unwrap();
        let (mut output, keyboard) = pty.into_split();
        let parser = watch::Sender::new(Parser::new(cells(rows), cells(columns), 0));
        let shared = parser.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer).await {
                shared.send_modify(|parser| parser.process(&buffer[..length]));
            }
        });
        Self {
            child,
            keyboard,
            device,
            modes_before,
            parser,
        }
    }

    pub(crate) async fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).await.unwrap();
    }

    pub(crate) fn resize(&self, columns: u16, rows: u16) {
        (self.parser).send_modify(|parser| parser.set_size(cells(rows), cells(columns)));
        self.keyboard.resize(Size::new(rows, columns)).unwrap();
    }

    /// Returns the first screen that meets the condition.
    pub(crate) async fn until(&self, condition: impl Fn(&Screen) -> bool) -> Screen {
        let mut parser = self.parser.subscribe();
        let waiting = parser.wait_for(|parser| condition(parser.screen()));
        match timeout(PATIENCE, waiting).await {
            Ok(parser) => parser.unwrap().screen().clone(),
            Err(_) => panic!(
                "it never came:\n{}",
                self.parser.borrow().screen().contents()
            ),
        }
    }

    /// Waits for a line that has all of these texts.
    pub(crate) async fn line(&self, texts: &[&str]) -> Screen {
        let has_all = |line: String| texts.iter().all(|text| line.contains(text));
        self.until(|screen| screen.rows(0, u16::MAX).any(has_all))
            .await
    }

    /// Waits for the program to end with the terminal as it found it, and returns its exit code.
    pub(crate) async fn ends_restored(&mut self) -> Option<i32> {
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
        assert_eq!(modes(&self.device), self.modes_before);
        (self.until(|screen| !screen.alternate_screen() && !screen.hide_cursor())).await;
        status.code()
    }
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}

/// Echo, line editing and the rest of what raw mode turns off.
fn modes(device: &OwnedFd) -> Vec<u8> {
    let mut stty = std::process::Command::new("stty");
    let output = stty
        .arg("-g")
        .stdin(device.try_clone().unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}
