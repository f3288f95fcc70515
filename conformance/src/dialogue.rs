//! A child process that answers each line of input with a line of JSON.

use std::process::Stdio;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// A running program that can be asked for its state. Dropping it kills the program.
#[derive(Debug)]
pub struct Dialogue {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Dialogue {
    /// Starts the program. Its standard error is ours.
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().expect("start a program");
        let answers = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Self { child, answers }
    }

    /// Sends an empty line, and reads the answer.
    pub async fn ask<T: DeserializeOwned>(&mut self) -> T {
        let input = self.child.stdin.as_mut().expect("it is piped");
        input.write_all(b"\n").await.expect("ask the program");
        let line = self.answers.next_line().await.expect("read the answer");
        serde_json::from_str(&line.expect("the program has ended")).expect("parse the answer")
    }
}
