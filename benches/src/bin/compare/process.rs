//! The programs of a comparison: building the Go ones, talking to each, and what Linux says it used.

use std::env;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use kinformer_benches::Result;
use serde::de::DeserializeOwned;

/// A program that answers a line with a line of JSON. It also exits by itself if this one dies.
pub(crate) struct Process {
    name: &'static str,
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub(crate) fn spawn(name: &'static str, command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| format!("run {command:?}: {error}"))?;
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self {
            name,
            child,
            input,
            output,
        })
    }

    pub(crate) fn ask<T: DeserializeOwned>(&mut self, command: &str) -> Result<T> {
        // If it has gone, reading finds that out and says how.
        let _ = self.input.write_all(format!("{command}\n").as_bytes());
        self.read()
    }

    pub(crate) fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            return Err(format!("{} ended with {}", self.name, self.child.wait()?).into());
        }
        Ok(serde_json::from_str(&line)?)
    }

    pub(crate) fn check_running(&mut self) -> Result<()> {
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
    pub(crate) fn settled_cpu(&self) -> Result<f64> {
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

    pub(crate) fn rss_mb(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// The highest RSS since [`reset_peak`](Self::reset_peak).
    pub(crate) fn peak_mb(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub(crate) fn reset_peak(&self) -> Result<()> {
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
pub(crate) fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).ok_or("no target folder")?.into())
}

/// Builds `conformance/cmd/NAME` if it is out of date.
pub(crate) fn go_command(name: &str) -> Result<PathBuf> {
    let program = target_dir()?.join("go").join(name);
    let mut build = Command::new("go");
    build.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("conformance"));
    build.args(["build", "-o"]).arg(&program);
    match build.arg(format!("./cmd/{name}")).status() {
        Ok(status) if status.success() => Ok(program),
        Ok(status) => Err(format!("build conformance/cmd/{name}: {status}").into()),
        Err(error) => Err(format!("run go: {error}; is Go installed?").into()),
    }
}
