use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use kinformer_conformance::Proxy;

/// A proxy in front of an echo server.
fn start() -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    proxy
}

fn connect(proxy: &Proxy) -> TcpStream {
    let stream = TcpStream::connect(proxy.address()).unwrap();
    assert_echoes(&stream);
    stream
}

fn read(mut stream: &TcpStream, patience: Duration) -> Result<usize, ErrorKind> {
    stream.set_read_timeout(Some(patience)).unwrap();
    stream.read(&mut [0]).map_err(|error| error.kind())
}

const LONG: Duration = Duration::from_secs(60);

fn assert_echoes(mut stream: &TcpStream) {
    stream.write_all(b"x").unwrap();
    assert_eq!(read(stream, LONG), Ok(1));
}

fn assert_silent(mut stream: &TcpStream) {
    stream.write_all(b"x").unwrap();
    let brief = Duration::from_millis(200);
    assert_eq!(read(stream, brief), Err(ErrorKind::WouldBlock));
}

#[test]
fn a_cut_closes_open_connections_only() {
    let proxy = start();
    let open = connect(&proxy);
    proxy.cut();
    assert_eq!(read(&open, LONG), Ok(0));
    connect(&proxy);
    assert_eq!(proxy.connections(), 2);
}

#[test]
fn a_black_hole_silences_open_connections_only() {
    let proxy = start();
    let open = connect(&proxy);
    proxy.black_hole();
    connect(&proxy);
    assert_silent(&open);
}

#[test]
fn a_stall_holds_everything_and_loses_nothing() {
    let proxy = start();
    let open = connect(&proxy);
    proxy.stall();
    let new = TcpStream::connect(proxy.address()).unwrap();
    assert_silent(&open);
    assert_silent(&new);
    proxy.resume();
    assert_eq!((read(&open, LONG), read(&new, LONG)), (Ok(1), Ok(1)));
}

#[test]
fn a_delay_applies_in_each_direction() {
    let proxy = start();
    let open = connect(&proxy);
    let delay = Duration::from_millis(100);
    proxy.delay(delay);
    let start = Instant::now();
    assert_echoes(&open);
    assert!(start.elapsed() >= 2 * delay);
}

#[test]
fn dropping_the_proxy_closes_its_connections() {
    let open = connect(&start());
    assert_eq!(read(&open, LONG), Ok(0));
}
