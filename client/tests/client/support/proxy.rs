//! A proxy that speaks CONNECT and SOCKS5, and takes every destination for one server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// With `tls`, it is an `https://` proxy.
    pub(crate) async fn start(server: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            asked: Arc::default(),
        };
        let asked = proxy.asked.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (asked, tls) = (asked.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => relay(tls.accept(socket).await?, server, &asked).await,
                        None => relay(socket, server, &asked).await,
                    }
                });
            }
        });
        proxy
    }

    /// Takes the tunnels that were asked for, each as `PROTOCOL host:port user:password`.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock())
    }
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

async fn relay(client: impl Socket, to: SocketAddr, asked: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let (request, granted): (_, &[u8]) = match client.fill_buf().await? {
        [5, ..] => (socks(&mut client).await?, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        _ => (connect(&mut client).await?, b"HTTP/1.1 200 OK\r\n\r\n"),
    };
    asked.lock().push(request.trim().to_owned());
    client.write_all(granted).await?;
    let mut server = TcpStream::connect(to).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

async fn connect(client: &mut BufReader<impl Socket>) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let target = head.split(" HTTP/").next().unwrap();
    let login = head.lines().find_map(|line| line.split_once(": Basic "));
    let login = login.map_or(Vec::new(), |(_, code)| {
        BASE64_STANDARD.decode(code).unwrap()
    });
    Ok(format!("{target} {}", String::from_utf8_lossy(&login)))
}

async fn socks(client: &mut impl Socket) -> io::Result<String> {
    const PASSWORD: u8 = 2;
    client.read_u8().await?;
    let mut login = String::new();
    if counted(client).await?.contains(char::from(PASSWORD)) {
        client.write_all(&[5, PASSWORD]).await?;
        client.read_u8().await?;
        login = format!("{}:{}", counted(client).await?, counted(client).await?);
        client.write_all(&[1, 0]).await?;
    } else {
        client.write_all(&[5, 0]).await?;
    }
    let host = match client.read_u32().await? {
        0x0501_0001 => std::net::Ipv4Addr::from(client.read_u32().await?).to_string(),
        0x0501_0004 => format!("[{}]", std::net::Ipv6Addr::from(client.read_u128().await?)),
        _ => counted(client).await?,
    };
    Ok(format!(
        "SOCKS5 {host}:{} {login}",
        client.read_u16().await?
    ))
}

async fn counted(client: &mut impl Socket) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
