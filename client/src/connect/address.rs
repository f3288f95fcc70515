//! Parses the URL of a server or a proxy into the parts that dialing needs.

use std::fmt;

use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::authorization::basic_auth;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Http,
    Https,
    Socks5,
}

/// A parsed URL. `Display` leaves out the user name and password.
pub(super) struct Address {
    pub(super) scheme: Scheme,
    /// In lower case, and without the brackets of an IPv6 address.
    pub(super) host: String,
    pub(super) port: u16,
    /// The host and port as written, for the `Host` header.
    pub(super) authority: String,
    /// The path, without a slash at its end.
    pub(super) prefix: String,
    pub(super) login: Option<(String, String)>,
}

impl Address {
    /// The error never quotes `url`, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let uri = Uri::try_from(url.trim()).map_err(|error| format!("not a URL: {error}"))?;
        let (scheme, default_port) = match uri.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http") => (Scheme::Http, 80),
            Some("https") => (Scheme::Https, 443),
            Some("socks5" | "socks5h") => (Scheme::Socks5, 1080),
            _ => return Err("the URL has no scheme, or one that is not supported".into()),
        };
        let full = uri.authority().map_or("", |authority| authority.as_str());
        let (login, authority) = match full.rsplit_once('@') {
            Some((login, rest)) => (Some(login.split_once(':').unwrap_or((login, ""))), rest),
            None => (None, full),
        };
        let host = uri.host().filter(|host| !host.is_empty());
        let host = host.ok_or("the URL has no host")?;
        // `Uri` treats a malformed port as absent, and the default port could reach the wrong
        // server.
        let port = match authority.strip_prefix(host).unwrap_or(authority) {
            "" | ":" => default_port,
            _ => uri.port_u16().ok_or("the URL has an invalid port")?,
        };
        let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            scheme,
            host: host.trim_matches(['[', ']']).to_ascii_lowercase(),
            port,
            authority: authority.to_owned(),
            prefix: uri.path().trim_end_matches('/').to_owned(),
            login: login.map(|(user, password)| (unescape(user), unescape(password))),
        })
    }

    /// The URI to give a hyper connector, with an explicit port. A SOCKS proxy gets the scheme
    /// `http`, which to the connector means plain TCP.
    pub(super) fn dial_uri(&self) -> Result<Uri, http::uri::InvalidUri> {
        let Self { host, port, .. } = self;
        let scheme = if self.scheme == Scheme::Https {
            "https"
        } else {
            "http"
        };
        if host.contains(':') {
            format!("{scheme}://[{host}]:{port}").parse()
        } else {
            format!("{scheme}://{host}:{port}").parse()
        }
    }

    pub(super) fn basic_auth(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        Some(basic_auth(user, password))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::Http => "http",
            Scheme::Https => "https",
            Scheme::Socks5 => "socks5",
        };
        write!(f, "{scheme}://{}", self.authority)
    }
}
