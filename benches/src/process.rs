//! The programs of a comparison: building the Go ones, talking to each, and what Linux says it used.

use std::env;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::Result;

/// A running program, which is killed when this is dropped.
#[derive(Debug)]
pub struct Process {
    name: &'static str,
    child: Child,
    pipes: Option<(ChildStdin, BufReader<ChildStdout>)>,
}

impl Process {
    /// Starts a program that answers a line with a line of JSON. It also exits by itself if this
    /// one dies. Errors call it `name`.
    pub fn spawn(name: &'static str, command: &mut Command) -> Result<Self> {
        Self::start(name, command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    /// Starts a program that takes no commands. Whatever it prints goes to standard error.
    pub fn spawn_unattended(name: &'static str, command: &mut Command) -> Result<Self> {
        Self::start(name, command.stdin(Stdio::null()).stdout(io::stderr()))
    }

    fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let spawned = command.spawn();
        let mut child = spawned.map_err(|error| format!("run {command:?}: {error}"))?;
        let output = child.stdout.take().map(BufReader::new);
        let pipes = child.stdin.take().zip(output);
        Ok(Self { name, child, pipes })
    }

    /// Sends a line, and reads the answer.
    pub fn ask<T: DeserializeOwned>(&mut self, command: &str) -> Result<T> {
        let (input, _) = self.pipes.as_mut().ok_or("it takes no commands")?;
        // If it has gone, reading finds that out and says how.
        let _ = input.write_all(format!("{command}\n").as_bytes());
        self.read()
    }

    /// Reads a line of JSON.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (_, output) = self.pipes.as_mut().ok_or("it gives no answers")?;
        let mut line = String::new();
        if output.read_line(&mut line)? == 0 {
            return Err(format!("{} ended with {}", self.name, self.child.wait()?).into());
        }
        Ok(serde_json::from_str(&line)?)
    }

    /// Fails if it has exited.
    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(format!("{} ended with {status}", self.name).into()),
            None => Ok(()),
        }
    }

    /// User and system time of all its threads so far, in hundredths of a second.
    fn ticks(&self) -> Result<u32> {
        let stat = fs::read_to_string(self.proc("stat"))?;
        // Fields 14 and 15; the second is the name, in brackets, and may hold anything.
        let (_, fields) = stat.rsplit_once(')').ok_or("/proc/PID/stat has no name")?;
        let times = fields.split_whitespace().skip(11).take(2);
        times.map(|ticks| Ok(ticks.parse::<u32>()?)).sum()
    }

    /// Its CPU seconds, once it has been idle for a moment (or after 30 s). Work that it puts off,
    /// such as collecting garbage, thus counts towards the phase that caused it.
    pub fn settled_cpu(&self) -> Result<f64> {
        let mut ticks = self.ticks()?;
        for _ in 0..100 {
            sleep(Duration::from_millis(300));
            let before = std::mem::replace(&mut ticks, self.ticks()?);
            if ticks == before {
                break;
            }
        }
        Ok(f64::from(ticks) / 100.0)
    }

    /// Its resident memory, in millions of bytes.
    pub fn rss_mb(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// The highest RSS since [`reset_peak`](Self::reset_peak).
    pub fn peak_mb(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    /// Makes the present RSS the highest.
    pub fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(self.proc("clear_refs"), "5")?)
    }

    fn megabytes(&self, label: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status"))?;
        let mut words = status.split_whitespace().skip_while(|word| *word != label);
        let kibibytes = words.nth(1).ok_or(format!("{} has exited", self.name))?;
        Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Cargo's target folder, in which this program lies.
pub fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).ok_or("no target folder")?.into())
}

/// Another program of this package. Cargo builds them all into one folder.
pub fn rust_command(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// Builds `cmd/NAME` of `conformance` or `conformance/peers` if it is out of date. Go fetches the
/// toolchain that the module names, if its own is older.
pub fn go_command(name: &str) -> Result<PathBuf> {
    let servers = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("conformance");
    let peers = Some(servers.join("peers")).filter(|peers| peers.join("cmd").join(name).exists());
    let program = target_dir()?.join("go").join(name);
    let mut build = Command::new("go");
    build.current_dir(peers.unwrap_or(servers));
    build.env("GOTOOLCHAIN", "auto");
    build.args(["build", "-o"]).arg(&program);
    match build.arg(format!("./cmd/{name}")).status() {
        Ok(status) if status.success() => Ok(program),
        Ok(status) => Err(format!("build the Go command {name}: {status}").into()),
        Err(error) => Err(format!("run go: {error}; is Go installed?").into()),
    }
}
