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
///
/// # Kubeconfig fields
///
/// | Entry | Fields |
/// |---|---|
/// | Cluster | `server` (IPv6 and path prefixes too), `certificate-authority[-data]` (without one, the system's roots), `tls-server-name`, `insecure-skip-tls-verify`, `proxy-url`, `disable-compression` |
/// | User | `token`, `tokenFile`, `client-certificate[-data]`, `client-key[-data]`, `username`, `password`, `exec`, `auth-provider` (only `oidc`), `as`, `as-uid`, `as-groups`, `as-user-extra` |
/// | Context | `cluster`, `user`, `namespace` |
///
/// A kubeconfig is YAML or JSON, and its aliases may expand to 100,000 YAML events or 32 MiB. It
/// and each file that it names may have 16 MiB and any line ends, in UTF-8 or in UTF-16 with a
/// byte-order mark. An error names the file, the field and the cause, and quotes no secret:
///
/// ```text
/// kubeconfig "config": user "dev": client-key-data: the key does not belong to the certificate
/// ```
///
/// This crate's README lists the differences from kubectl.
///
/// # Keys and certificates
///
/// Keys are RSA (2048 to 8192 bits), P-256, P-384, P-521 or Ed25519, in PKCS #1, SEC 1 or PKCS #8
/// under any `PRIVATE KEY` label, and not encrypted. Client and CA certificates may be of version
/// 1.
///
/// As in Go, the trusted authority is checked like the rest of the chain: its dates, `CA:TRUE`,
/// `pathlen`, key usages, name constraints and critical extensions. A bundle may hold an expired
/// authority beside its renewal.
///
/// # Exec plugins
///
/// A plugin of `client.authentication.k8s.io/v1` or `v1beta1` may return a token, a certificate or
/// both, and gets the cluster if `provideClusterInfo` is set. As in kubectl, a token, password or
/// certificate in the same entry turns the plugin off.
///
/// It runs at the first request or at [`Client::sign_in`](crate::Client::sign_in), when its
/// credentials expire, and after a 401. Requests that arrive meanwhile share that one run, or its
/// failure. It may print 1 MiB. Its stderr goes to the process's, and the last 2 KiB also into the
/// error. It is killed after 60 s, or after 10 minutes if it has the terminal.
/// [`obey_kuberc`](Self::obey_kuberc) refuses a plugin that the user has forbidden.
///
/// # OIDC
///
/// The `id-token` of a legacy `auth-provider: oidc` is sent until it expires. Renewing it would
/// mean rewriting the kubeconfig, so the error then says to run kubectl, or to switch to an exec
/// plugin. For `gcp` and `azure`, the error names the plugin that replaces them.
///
/// # Rotation
///
/// A token, CA or client certificate that comes from a file is read again at the first request
/// after a minute, after a 401, and after a failure to connect. If that finds something new, the
/// failed request is sent once more. While a file is missing or malformed, or a key does not match
/// its certificate, the last good content stays in use. The kubeconfig itself is read only once.
///
/// After a new CA or certificate, requests use new connections. The old ones close 10 s later, so
/// writes finish and watches reconnect.
///
/// # Proxies
///
/// [`proxy-url`](Self::proxy_url) comes first. Otherwise `HTTPS_PROXY` or `HTTP_PROXY` applies, by
/// the server's scheme, in upper or lower case. A proxy is `http://`, `https://` or `socks5://`,
/// with an optional `user:password@`. As in kubectl, the cluster's CA must also vouch for an
/// `https://` proxy.
///
/// `localhost` and loopback addresses skip a proxy from the environment, as does whatever
/// `NO_PROXY` lists:
///
/// | Entry | Matches |
/// |---|---|
/// | `example.com` | That host and those below it |
/// | `.example.com`, `*.example.com` | Only those below it |
/// | `192.0.2.7`, `192.0.2.0/24` | A server given by that address, or in that network |
/// | `example.com:6443` | Only that port |
/// | `*` | Everything |
///
/// # Connections and deadlines
///
/// The client speaks HTTP/2 where TLS offers it, and otherwise HTTP/1.1. It opens another
/// connection whenever all are at the server's stream limit, so writes never queue behind watches.
/// An unread HTTP/2 response buffers at most 1 MiB, and holds up no other.
///
/// | Phase | Deadline |
/// |---|---|
/// | TCP, proxy and TLS | 30 s |
/// | Up to the response's head, with connecting but without an exec plugin's run | 75 s |
/// | The body of an object, a list page or discovery | Another 75 s. [`Client::send`](crate::Client::send) leaves the body to its caller |
/// | One API version, on a server without aggregated discovery | 20 s. The others are used without it |
/// | A silent peer | 40 s, by HTTP/2 pings or TCP keep-alive |
///
/// If you give a request up after its connection has been silent for a second or more, later
/// requests take another connection.
///
/// A request that the server has provably not processed, as after an HTTP/2 `GOAWAY`, is sent again
/// up to seven times. A read is also sent once more if a connection that was already open breaks
/// before the answer begins.
#[doc(alias = "rest.Config")]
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
    /// `server` is an `https://` or `http://` URL, and may have a path prefix. A token that is set
    /// here is sent even to an `http://` server, which a kubeconfig's credentials never are.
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
