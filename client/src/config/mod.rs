//! [`Config`]: where a server is, and how to authenticate to it. [`environment`] loads one from
//! kubeconfig files or the pod's service account, and `connect` turns one into a transport.

mod environment;
mod kubeconfig;
mod kuberc;
pub(crate) mod oidc;
mod plugin;
mod schema;
pub(crate) mod text;
pub(crate) mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

pub(crate) use self::plugin::{Interaction, Plugin};
use crate::{Error, ErrorKind};

/// What a [`Client`](crate::Client) needs to reach one API server.
///
/// Load it as kubectl does, or build it. [`Client::new`](crate::Client::new) checks it. Tokens and
/// certificates that are given as files are read again while the client runs, so they can be
/// rotated.
///
/// ```
/// use kinformer_client::Config;
///
/// let config = Config::new("https://api.example.com:6443")
///     .ca_file("ca.crt")
///     .token_file("token")
///     .namespace("shop");
/// ```
#[derive(Clone)]
pub struct Config {
    /// The kubeconfig file and entry that `server` came from, for errors.
    pub(crate) origin: Option<String>,
    pub(crate) server: String,
    pub(crate) namespace: String,
    pub(crate) compression: bool,
    pub(crate) user_agent: String,
    pub(crate) proxy_url: Option<String>,
    pub(crate) trust: Trust,
    pub(crate) tls_server_name: Option<String>,
    /// A certificate chain and its key.
    pub(crate) identity: Option<(Input, Input)>,
    pub(crate) auth: Auth,
    pub(crate) impersonation: Option<Impersonation>,
}

#[derive(Clone)]
pub(crate) enum Trust {
    System,
    Ca(Input),
    Anyone,
}

#[derive(Clone)]
pub(crate) enum Auth {
    Anonymous,
    Basic(String, String),
    Token {
        source: Input,
        /// The token to use until `source` has been read successfully for the first time.
        fallback: Option<String>,
    },
    /// An OpenID Connect token, and when it expires.
    IdToken(Input, Option<SystemTime>),
    Exec(Plugin),
}

#[derive(Clone, Default)]
pub(crate) struct Impersonation {
    pub(crate) user: String,
    pub(crate) uid: Option<String>,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

/// A token, certificate or key, with the name by which errors refer to it.
#[derive(Clone)]
pub(crate) struct Input {
    name: String,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Inline(Vec<u8>),
    File(PathBuf),
}

impl Config {
    /// An anonymous connection to `server`, which trusts the system's root certificates.
    ///
    /// `server` is an `https://` or `http://` URL, and may have a path prefix.
    pub fn new(server: impl Into<String>) -> Self {
        Self {
            origin: None,
            server: server.into(),
            namespace: "default".into(),
            compression: true,
            user_agent: default_user_agent(),
            proxy_url: None,
            trust: Trust::System,
            tls_server_name: None,
            identity: None,
            auth: Auth::Anonymous,
            impersonation: None,
        }
    }

    /// Sets the client's default namespace.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Trusts only these PEM certificates.
    #[must_use]
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.trust = Trust::Ca(Input::inline("CA", pem));
        self
    }

    /// Trusts only the PEM certificates in this file.
    #[must_use]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust = Trust::Ca(Input::file("CA", path));
        self
    }

    /// Accepts any server certificate, so that anyone on the way can take the credentials.
    #[must_use]
    pub fn insecure_skip_tls_verify(mut self) -> Self {
        self.trust = Trust::Anyone;
        self
    }

    /// Expects this name in the server's certificate, in place of the URL's host.
    #[must_use]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls_server_name = Some(name.into());
        self
    }

    /// Authenticates with this PEM certificate chain and key. They replace any earlier client
    /// certificate or exec plugin.
    #[must_use]
    pub fn client_certificate_pem(
        self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let certificate = Input::inline("client certificate", certificate);
        self.present(certificate, Input::inline("client key", key))
    }

    /// Authenticates with the PEM certificate chain and key in these files. They replace any
    /// earlier client certificate or exec plugin.
    #[must_use]
    pub fn client_certificate_files(
        self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        let certificate = Input::file("client certificate", certificate);
        self.present(certificate, Input::file("client key", key))
    }

    /// Sends this bearer token, in place of any other token, password or plugin.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        self.bearer(Input::inline("token", token.into()))
    }

    /// Sends the bearer token in this file, in place of any other token, password or plugin.
    #[must_use]
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        self.bearer(Input::file("token", path))
    }

    /// Acts as another user, who is in `groups`.
    #[must_use]
    pub fn impersonate(mut self, user: impl Into<String>, groups: &[&str]) -> Self {
        self.impersonation = Some(Impersonation {
            user: user.into(),
            groups: groups.iter().map(|&group| group.to_owned()).collect(),
            ..Impersonation::default()
        });
        self
    }

    /// Goes through this `http://`, `https://` or `socks5://` proxy, whatever the environment says.
    #[must_use]
    pub fn proxy_url(mut self, url: impl Into<String>) -> Self {
        self.proxy_url = Some(url.into());
        self
    }

    /// Whether to ask for gzip, as is the default. On a fast network it costs more than it saves.
    #[must_use]
    pub fn compression(mut self, enabled: bool) -> Self {
        self.compression = enabled;
        self
    }

    /// Sets `User-Agent`, from which the server also takes the default field manager.
    #[must_use]
    pub fn user_agent(mut self, user_agent: impl Into<String>) -> Self {
        self.user_agent = user_agent.into();
        self
    }

    fn present(mut self, certificate: Input, key: Input) -> Self {
        self.identity = Some((certificate, key));
        if let Auth::Exec(_) = self.auth {
            self.auth = Auth::Anonymous;
        }
        self
    }

    fn bearer(mut self, source: Input) -> Self {
        let fallback = None;
        self.auth = Auth::Token { source, fallback };
        self
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Leave out any user name and password in the URL.
        let server = self.server.rsplit('@').next().unwrap_or_default();
        f.debug_struct("Config")
            .field("server", &server)
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

impl Input {
    pub(crate) fn inline(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            name: name.into(),
            content: Content::Inline(bytes.into()),
        }
    }

    pub(crate) fn file(name: impl fmt::Display, path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        // A secret pasted into the field for its path must not end up in an error.
        let shown = path.to_string_lossy();
        let name = if shown.len() > 200 || shown.contains('\n') || shown.contains("-----") {
            format!("{name} (whose value does not look like a path)")
        } else {
            format!("{name} {shown:?}")
        };
        Self {
            name,
            // The process may change directory before the file is read again.
            content: Content::File(std::path::absolute(&path).unwrap_or(path)),
        }
    }

    /// Reads the current content, and passes it to `parse`. Any error names this input.
    pub(crate) fn read<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let text = match &self.content {
            Content::Inline(bytes) => text::decode(bytes),
            Content::File(path) => text::read(path),
        };
        text.map_err(|error| error.to_string())
            .and_then(|text| parse(&text))
            .map_err(|cause| invalid(cause).context(&self.name))
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// The program's name comes first, so that two controllers do not share a field manager.
fn default_user_agent() -> String {
    let ours = concat!("kinformer/", env!("CARGO_PKG_VERSION"));
    let path = std::env::current_exe().unwrap_or_default();
    match path.file_stem().and_then(|name| name.to_str()) {
        Some(name) if name != "kinformer" && name.bytes().all(|b| b.is_ascii_graphic()) => {
            format!("{name}/unknown {ours}")
        }
        _ => ours.to_owned(),
    }
}
