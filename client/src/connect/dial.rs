//! Opens one connection for the pool: TCP, then any proxy, then TLS.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tower_service::Service;

use super::address::{Address, Scheme};
use super::{buffered, proxy};
use crate::config::invalid;
use crate::error::BoxError;
use crate::{Config, Error};

/// HTTP/1.1 has no pings, so TCP keepalive has to detect a dead peer. That takes 40 s: this idle
/// time, and then three probes.
const TCP_IDLE: Duration = Duration::from_secs(25);
const TCP_PROBE_INTERVAL: Duration = Duration::from_secs(5);
const TCP_PROBES: u32 = 3;

pub(super) trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

pub(super) struct Socket {
    pub(super) io: Box<dyn Io>,
    pub(super) is_http2: bool,
}

/// How to reach a server: its address, any proxy, and its TLS name.
pub(super) struct Route {
    pub(super) server: Address,
    proxy: Option<Address>,
    /// The name that the server's certificate must have.
    name: ServerName<'static>,
}

impl Route {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let parse = |field, url| Address::parse(url).map_err(|cause| invalid(cause).context(field));
        let server = parse("server", &config.server)?;
        if server.scheme == Scheme::Socks5 {
            return Err(invalid(
                "server: the URL must begin with https:// or http://",
            ));
        }
        let proxy = match &config.proxy_url {
            Some(url) => Some(parse("proxy-url", url)?),
            None => proxy::from_environment(&server, |name| std::env::var(name).ok())
                .map_err(invalid)?,
        };
        let (field, name) = match &config.tls_server_name {
            Some(name) => ("tls-server-name", name),
            None => ("server", &server.host),
        };
        let name = ServerName::try_from(name.clone()).map_err(|_| {
            let cause = match name.split('.').map(str::len).max() {
                Some(length @ 64..) => format!(
                    "has a label of {length} characters, and rustls sends none longer than 63; \
                     with Teleport, connect through `tsh proxy kube`"
                ),
                _ => "is not a host name or IP address".to_owned(),
            };
            invalid(format!("{field}: {name:?} {cause}"))
        })?;
        Ok(Self {
            server,
            proxy,
            name,
        })
    }

    pub(super) fn uses_tls(&self) -> bool {
        let mut hops = self.proxy.iter().chain([&self.server]);
        hops.any(|hop| hop.scheme == Scheme::Https)
    }

    pub(super) async fn dial(&self, tls: &Arc<ClientConfig>) -> Result<Socket, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_IDLE));
        tcp.set_keepalive_interval(Some(TCP_PROBE_INTERVAL));
        tcp.set_keepalive_retries(Some(TCP_PROBES));
        let tcp = buffered::Connector(tcp);
        let Some(proxy) = &self.proxy else {
            return self.reach_server(tcp, tls).await;
        };

        if proxy.scheme == Scheme::Socks5 {
            let mut socks = SocksV5::new(proxy.dial_uri()?, tcp);
            if let Some((user, password)) = proxy.login.clone() {
                socks = socks.with_auth(user, password);
            }
            return self.reach_server(socks, tls).await;
        }
        // As in kubectl, the cluster's CA has to vouch for an https:// proxy too.
        let mut proxy_tls = ClientConfig::clone(tls);
        proxy_tls.alpn_protocols.clear();
        let own_name = Arc::new(DefaultServerNameResolver::default());
        let to_proxy = HttpsConnector::new(tcp, proxy_tls, false, own_name);
        if self.forwarding_proxy().is_some() {
            return open(to_proxy, proxy.dial_uri()?).await;
        }
        let mut tunnel = Tunnel::new(proxy.dial_uri()?, to_proxy);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login);
        }
        self.reach_server(tunnel, tls).await
    }

    /// Adds the server's address and path prefix to a request whose URI is only a path and query.
    pub(super) fn address(
        &self,
        request: &mut Request<Bytes>,
        is_http2: bool,
    ) -> Result<(), http::Error> {
        let Self { server, .. } = self;
        let path = request.uri().path_and_query().map_or("/", |p| p.as_str());
        let forwarder = self.forwarding_proxy();
        *request.uri_mut() = if is_http2 || forwarder.is_some() {
            format!("{server}{}{path}", server.prefix).try_into()?
        } else {
            format!("{}{path}", server.prefix).try_into()?
        };
        if !is_http2 {
            let host = HeaderValue::try_from(&server.authority)?;
            request.headers_mut().insert(HOST, host);
        }
        if let Some(login) = forwarder.and_then(Address::basic_auth) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, login);
        }
        Ok(())
    }

    /// The proxy to which requests are sent one by one, without a tunnel. That is the case for an
    /// `http://` server behind an HTTP proxy.
    fn forwarding_proxy(&self) -> Option<&Address> {
        let proxy = self.proxy.as_ref()?;
        (self.server.scheme == Scheme::Http && proxy.scheme != Scheme::Socks5).then_some(proxy)
    }

    async fn reach_server<C>(&self, below: C, tls: &Arc<ClientConfig>) -> Result<Socket, BoxError>
    where
        HttpsConnector<C>: Service<Uri, Error = BoxError, Response: Io + Connection + 'static>,
    {
        let name = Arc::new(FixedServerNameResolver::new(self.name.clone()));
        let connector = HttpsConnector::new(below, tls.clone(), false, name);
        open(connector, self.server.dial_uri()?).await
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.proxy {
            Some(proxy) => write!(f, "{} through the proxy {proxy}", self.server),
            None => self.server.fmt(f),
        }
    }
}

async fn open<C>(mut connector: C, uri: Uri) -> Result<Socket, BoxError>
where
    C: Service<Uri, Error = BoxError, Response: Io + Connection + 'static>,
{
    poll_fn(|cx| connector.poll_ready(cx)).await?;
    let io = connector.call(uri).await?;
    Ok(Socket {
        is_http2: io.connected().is_negotiated_h2(),
        io: Box::new(io),
    })
}
