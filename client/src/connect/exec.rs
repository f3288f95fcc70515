//! Runs a credential plugin, by the `client.authentication.k8s.io` protocol.

use std::io::{self, IsTerminal, Write};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::authorization::bearer;
use super::tls::Identity;
use crate::config::{Input, Interaction, Plugin, text, yaml};
use crate::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(60);
/// Time for a person to sign in through a browser.
const INTERACTIVE_DEADLINE: Duration = Duration::from_secs(600);
/// How long to keep reading the plugin's output after it has exited. A browser that it opened may
/// hold the pipes open indefinitely.
const PIPE_GRACE: Duration = Duration::from_secs(1);
const MAX_STDOUT: usize = 1 << 20;
const STDERR_TAIL: usize = 2 << 10;

pub(super) struct Issued {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) identity: Option<Identity>,
    pub(super) expiry: Option<SystemTime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    api_version: Option<String>,
    status: Option<OutputStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutputStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub(super) async fn run(&self) -> Result<Issued, Error> {
        let mut stderr = Vec::new();
        let stdout = self.execute(&mut stderr).await;
        stdout.and_then(|out| self.parse(&out)).map_err(|cause| {
            // Arguments can hold a client secret, so only the command is named.
            let mut message = format!("exec plugin {:?}: {cause}", self.command);
            if !stderr.trim_ascii().is_empty() {
                message += "; its stderr: ";
                message += String::from_utf8_lossy(&stderr).trim();
            }
            Error::new(ErrorKind::Credentials, message)
        })
    }

    async fn execute(&self, stderr: &mut Vec<u8>) -> Result<Vec<u8>, String> {
        let interactive = self.interaction != Interaction::Never && io::stdin().is_terminal();
        if self.interaction == Interaction::Always && !interactive {
            return Err("interactiveMode is Always, but standard input is not a terminal".into());
        }
        let child = self
            .spawn(interactive)
            .map_err(|error| match &self.install_hint {
                Some(hint) => format!("cannot start it: {error}; {hint}"),
                None => format!("cannot start it: {error}"),
            })?;
        let deadline = if interactive {
            INTERACTIVE_DEADLINE
        } else {
            DEADLINE
        };
        let mut stdout = Vec::new();
        let status = timeout(deadline, supervise(child, &mut stdout, stderr))
            .await
            .map_err(|_| format!("killed, since it did not finish within {deadline:?}"))?
            .map_err(|error| error.to_string())?;
        if !status.success() {
            return Err(format!("failed with {status}"));
        }
        Ok(stdout)
    }

    fn spawn(&self, interactive: bool) -> io::Result<Child> {
        let mut info = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive},
        });
        if let Some(cluster) = &self.cluster {
            info["spec"]["cluster"] = cluster.clone();
        }
        Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
    }

    /// Parses the plugin's `ExecCredential`. No error may quote the output, since that holds the
    /// secret.
    fn parse(&self, stdout: &[u8]) -> Result<Issued, String> {
        let text = text::decode(stdout).map_err(|error| error.to_string());
        let output: Output = (text.and_then(|text| yaml::parse(&text)))
            .map_err(|cause| format!("its output is not an ExecCredential: {cause}"))?
            .ok_or("it printed nothing")?;
        if output.api_version.as_ref() != Some(&self.api_version) {
            let expected = &self.api_version;
            return Err(format!(
                "its output does not have the apiVersion {expected}"
            ));
        }
        let status = output.status.ok_or("its output has no status")?;
        let filled = |field: Option<String>| field.filter(|text| !text.is_empty());
        let pair = (status.client_certificate_data, status.client_key_data);
        let identity = match (filled(pair.0), filled(pair.1)) {
            (None, None) => None,
            (Some(certificate), Some(key)) => {
                let certificate = Input::inline("clientCertificateData", certificate);
                let identity = Identity::read(&certificate, &Input::inline("clientKeyData", key));
                Some(identity.map_err(|error| error.to_string())?)
            }
            _ => return Err("it gave only one of a certificate and its key".into()),
        };
        let authorization = filled(status.token).as_deref().map(bearer).transpose()?;
        if authorization.is_none() && identity.is_none() {
            return Err("it gave neither a token nor a certificate".into());
        }
        let expiry = filled(status.expiration_timestamp).map(|text| parse_expiry(&text));
        Ok(Issued {
            authorization,
            identity,
            expiry: expiry.transpose()?.flatten(),
        })
    }
}

fn parse_expiry(text: &str) -> Result<Option<SystemTime>, &'static str> {
    // Go's zero time and the last day of 9999 both stand for "never".
    if text.starts_with("0001-") || text.starts_with("9999-") {
        return Ok(None);
    }
    let time = text.parse::<jiff::Timestamp>();
    let time = time.map_err(|_| "its expirationTimestamp is not in RFC 3339 form")?;
    let seconds = u64::try_from(time.as_second()).unwrap_or(0);
    Ok(SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
}

/// Collects the child's output until it exits.
async fn supervise(
    mut child: Child,
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let keep = drain(child.stdout.take(), |bytes| {
        if stdout.len() + bytes.len() > MAX_STDOUT {
            return Err(io::Error::other("its output is larger than 1 MiB"));
        }
        stdout.extend_from_slice(bytes);
        Ok(())
    });
    let pass_on = drain(child.stderr.take(), |bytes| {
        // Pass stderr through, since that is where a plugin tells a person which page to open.
        let _ = io::stderr().write_all(bytes);
        stderr.extend_from_slice(bytes);
        stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL));
        Ok(())
    });
    let mut pipes = std::pin::pin!(async { tokio::try_join!(keep, pass_on) });
    tokio::select! {
        drained = &mut pipes => {
            drained?;
            child.wait().await
        }
        status = child.wait() => {
            timeout(PIPE_GRACE, pipes).await.ok().transpose()?;
            status
        }
    }
}

async fn drain(
    pipe: Option<impl AsyncRead + Unpin>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut buffer = vec![0; 4096];
    while let length @ 1.. = pipe.read(&mut buffer).await? {
        take(&buffer[..length])?;
    }
    Ok(())
}
