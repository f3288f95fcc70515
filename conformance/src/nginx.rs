//! A real nginx in front of an API server.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::programs::nginx;
use kinformer_testkit::{Port, Process};

/// A running nginx, from [`Cluster::nginx`](crate::Cluster::nginx). Dropping it kills it.
#[derive(Debug)]
pub struct Nginx {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl Nginx {
    /// It serves the certificate in `cluster_dir`, and passes the client's token on.
    pub(crate) async fn start(cluster_dir: &Path, server: SocketAddr, directives: &str) -> Self {
        let dir = TempDir::with_prefix("kinformer-nginx-").expect("create a folder");
        let port = Port::reserve().expect("reserve a port");
        let (address, keys, own) = (port.address(), cluster_dir.display(), dir.path().display());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {own}/{kind};"))
            .concat();
        // As root it would look for the group `nobody`, which Debian lacks. Others ignore `user`.
        let config = format!(
            "daemon off; master_process off; user root; pid {own}/pid; error_log stderr; events {{}}
             http {{ access_log off; {temporary}
                 server {{
                     listen {address} ssl;
                     ssl_certificate {keys}/tls.crt; ssl_certificate_key {keys}/tls.key;
                     location / {{ proxy_pass https://{server}; }}
                     {directives}
                 }}
             }}"
        );
        let path = dir.path().join("nginx.conf");
        fs::write(&path, config).expect("write nginx.conf");
        let args = ["-e", "stderr", "-c", &path.to_string_lossy()].map(String::from);
        let mut process =
            Process::spawn(&nginx(), &args, dir.path(), "nginx.log").expect("start nginx");
        (process.wait_until(|| async { TcpStream::connect(address).await.is_ok() }))
            .await
            .expect("wait for nginx");
        Self {
            _process: process,
            port,
            _dir: dir,
        }
    }

    /// Where it serves.
    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }
}
