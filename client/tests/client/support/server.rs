//! A server on loopback that tells what it was sent.
//!
//! `/watch` sends one line and stays open, `/flood` never stops sending, `/reset` breaks off
//! without an answer, `/redirect?URL` redirects, and any other path echoes the request.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kinformer_client::{Body, Config};
use parking_lot::{Mutex, MutexGuard};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use super::pki::{Authority, Pair};
use super::reply;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Http2 { streams: u32 },
    Http1,
    PlainHttp1,
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) ca: Authority,
    shared: Arc<Shared>,
}

struct Shared {
    protocol: Protocol,
    state: Mutex<State>,
    freeze: Notify,
}

pub(crate) struct State {
    /// What new connections are shown.
    pub(crate) identity: Pair,
    /// If set, a request with another bearer token gets 401.
    pub(crate) required_token: Option<&'static str>,
    pub(crate) connections: usize,
    pub(crate) requests: usize,
    pub(crate) last_uri: String,
}

impl Server {
    pub(crate) const NAMES: &[&str] = &["127.0.0.1", "2001:db8::1", "api.test"];

    pub(crate) async fn start() -> Self {
        Self::speaking(Protocol::Http2 { streams: 100 }).await
    }

    pub(crate) async fn speaking(protocol: Protocol) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let ca = Authority::new("CA");
        let shared = Arc::new(Shared {
            protocol,
            state: Mutex::new(State {
                identity: ca.issue("server", Self::NAMES),
                required_token: None,
                connections: 0,
                requests: 0,
                last_uri: String::new(),
            }),
            freeze: Notify::new(),
        });
        let accepting = shared.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().accept(socket));
            }
        });
        Self {
            address,
            ca,
            shared,
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    pub(crate) fn url(&self) -> String {
        match self.shared.protocol {
            Protocol::PlainHttp1 => format!("http://{}", self.address),
            _ => format!("https://{}", self.address),
        }
    }

    pub(crate) fn config(&self) -> Config {
        Config::new(self.url()).ca_pem(self.ca.pem())
    }

    /// The `cluster` of a kubeconfig.
    pub(crate) fn cluster(&self) -> Value {
        let ca = BASE64_STANDARD.encode(self.ca.pem());
        json!({"server": self.url(), "certificate-authority-data": ca})
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.shared.acceptor()
    }

    /// Makes the open connections go silent, without closing them.
    pub(crate) fn freeze(&self) {
        self.shared.freeze.notify_waiters();
    }

    /// What an echo's `certificate` is for a client that presents `pair`.
    pub(crate) fn shows(pair: &Pair) -> String {
        BASE64_STANDARD.encode(CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap())
    }
}

impl Shared {
    fn acceptor(&self) -> TlsAcceptor {
        let Pair { certificate, key } = self.state.lock().identity.clone();
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).map(Result::unwrap);
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let key = default_provider()
            .key_provider
            .load_private_key(key)
            .unwrap();
        let identity = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(Arc::new(AnyClient))
            .with_cert_resolver(Arc::new(identity));
        if let Protocol::Http2 { .. } = self.protocol {
            config.alpn_protocols = vec![b"h2".into()];
        }
        Arc::new(config).into()
    }

    async fn accept(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        self.state.lock().connections += 1;
        if self.protocol == Protocol::PlainHttp1 {
            return self.serve(socket, None).await;
        }
        let socket = self.acceptor().accept(socket).await?;
        let chain = socket.get_ref().1.peer_certificates();
        let certificate = chain.map(|chain| BASE64_STANDARD.encode(&chain[0]));
        self.serve(socket, certificate).await
    }

    async fn serve(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send,
        certificate: Option<String>,
    ) -> io::Result<()> {
        let io = TokioIo::new(socket);
        let service = service_fn(|request| std::future::ready(self.answer(&request, &certificate)));
        let mut serving = std::pin::pin!(async {
            match self.protocol {
                Protocol::Http2 { streams } => {
                    let mut builder = http2::Builder::new(TokioExecutor::new());
                    builder
                        .max_concurrent_streams(streams)
                        .serve_connection(io, service)
                        .await
                }
                _ => http1::Builder::new().serve_connection(io, service).await,
            }
        });
        tokio::select! {
            served = &mut serving => served.map_err(io::Error::other),
            () = self.freeze.notified() => std::future::pending().await,
        }
    }

    fn answer(
        &self,
        request: &Request<Incoming>,
        certificate: &Option<String>,
    ) -> io::Result<Response<Body>> {
        let mut echo = json!({"uri": request.uri().to_string(), "certificate": certificate});
        for name in request.headers().keys() {
            let values = request.headers().get_all(name).iter();
            let values: Vec<_> = values
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            echo[name.as_str()] = values.join(",").into();
        }
        let mut state = self.state.lock();
        state.requests += 1;
        state.last_uri = request.uri().to_string();
        if (state.required_token)
            .is_some_and(|token| echo["authorization"] != format!("Bearer {token}"))
        {
            return reply(401, &[], Bytes::from("Unauthorized"));
        }
        let frame = |bytes: &'static [u8]| io::Result::Ok(Frame::data(Bytes::from(bytes)));
        match request.uri().path() {
            "/watch" => {
                let frames = stream::iter([frame(b"event\n")]).chain(stream::pending());
                reply(200, &[], Body::new(StreamBody::new(frames)))
            }
            "/flood" => {
                let frames = stream::repeat_with(move || frame(&[b' '; 1 << 16]));
                reply(200, &[], Body::new(StreamBody::new(frames)))
            }
            "/time-out-once" if state.requests == 1 => reply(504, &[], Bytes::new()),
            "/warn" => reply(200, &[("warning", "299 - \"w\""); 4096], Bytes::new()),
            "/reset" => Err(io::ErrorKind::ConnectionReset.into()),
            "/redirect" => reply(
                307,
                &[("location", request.uri().query().unwrap())],
                Bytes::new(),
            ),
            _ => super::json(200, echo),
        }
    }
}

#[allow(deprecated, reason = "ring is our default provider")]
fn default_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Asks for a certificate, and takes any or none. The conformance tests have a server that checks.
#[derive(Debug)]
struct AnyClient;

type Checked<T> = Result<T, rustls::Error>;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let known = default_provider().signature_verification_algorithms;
        [
            known.supported_schemes(),
            vec![SignatureScheme::ECDSA_NISTP521_SHA512],
        ]
        .concat()
    }
}
