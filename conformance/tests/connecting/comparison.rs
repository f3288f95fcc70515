//! Runs each kubeconfig variant through kubectl and through the `whoami` example.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;

use kinformer_conformance::{Cluster, Flavor, kubectl};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio_rustls::TlsAcceptor;

use crate::pki::{Authority, Pair};
use crate::proxy::Proxy;
use crate::variants::{self, Variant};

const DOCS: &str = include_str!("../../../client/README.md");

/// Everything that a variant can point at.
pub(crate) struct Scene {
    pub(crate) cluster: Cluster,
    /// Signs client certificates, and that of `tls_proxy`.
    pub(crate) ca: Authority,
    pub(crate) proxy: Proxy,
    pub(crate) tls_proxy: Proxy,
    /// The `host:port` of a `kubectl proxy`, which serves plain HTTP under `/prefix/`.
    pub(crate) plain: String,
    /// Where kubectl goes when it has no server, in place of port 8080.
    nowhere: String,
    _kubectl_proxy: Child,
    _dir: TempDir,
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn kubectl_and_kinformer_agree_or_the_docs_say_why() {
    let scene = Scene::start().await;
    let variants = variants::all(&scene);
    let mut faults = Vec::new();
    for variant in &variants {
        if let Err(fault) = scene.compare(variant).await {
            faults.push(format!("{}: {fault}", variant.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let differing = variants.iter().filter(|v| v.kubectl != v.kinformer).count();
    let counts = format!(
        "{} variants, and they differ on {differing}",
        variants.len()
    );
    assert!(
        DOCS.contains(&counts),
        "client/README.md should say: {counts}"
    );
}

/// No API server is needed: kubectl has accepted a chain once it finishes the handshake.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn kubectl_accepts_the_chains_that_our_tests_say_it_does() {
    let home = tempdir().unwrap();
    let roots = home.path().join("roots");
    for chain in crate::chains::all() {
        fs::write(&roots, &chain.roots).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _kubectl = Command::new(kubectl())
            .args(["get", "--raw=/", "--token=t", "--certificate-authority"])
            .arg(&roots)
            .arg(format!(
                "--server=https://{}",
                listener.local_addr().unwrap()
            ))
            .env_clear()
            .env("HOME", home.path())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        let handshake = acceptor(&chain.server).accept(socket).await.map(drop);
        assert_eq!(
            handshake.is_ok(),
            chain.go_connects,
            "{}: {handshake:?}",
            chain.name
        );
        let differs = chain.go_connects == chain.refusal.is_some();
        assert!(!differs || DOCS.contains(chain.name), "{}", chain.name);
    }
}

impl Scene {
    async fn start() -> Self {
        let (dir, ca) = (tempdir().unwrap(), Authority::new("clients"));
        let ca_file = dir.path().join("clients.crt");
        fs::write(&ca_file, ca.pem()).unwrap();
        let flag = format!("--client-ca-file={}", ca_file.display());
        let cluster = Cluster::start_with(Flavor::OldEtcd, &[&flag]).await;

        let mut child = Command::new(kubectl())
            .args([
                "proxy",
                "--address=127.0.0.1",
                "--port=0",
                "--api-prefix=/prefix/",
            ])
            .env("KUBECONFIG", cluster.kubeconfig())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let serving = lines.next_line().await.unwrap().unwrap();

        let closing = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let nowhere = format!("http://{}", closing.local_addr().unwrap());
        tokio::spawn(async move { while closing.accept().await.is_ok() {} });

        let tls = acceptor(&ca.issue("proxy", &["127.0.0.1", "localhost"]));
        Self {
            proxy: Proxy::start(cluster.address(), None).await,
            tls_proxy: Proxy::start(cluster.address(), Some(tls)).await,
            plain: serving.rsplit(' ').next().unwrap().to_owned(),
            nowhere,
            cluster,
            ca,
            _kubectl_proxy: child,
            _dir: dir,
        }
    }

    async fn compare(&self, variant: &Variant) -> Result<(), String> {
        let home = tempdir().unwrap();
        for (name, content) in &variant.files {
            let path = home.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, content).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        }
        let run = async |program: &OsStr, arguments: &[&str]| {
            let mut command = Command::new(program);
            command
                .args(arguments)
                .current_dir(&home)
                .stdin(Stdio::null())
                .env_clear();
            command.env(
                "PATH",
                format!("{}/bin:/usr/bin:/bin", home.path().display()),
            );
            command
                .env("HOME", home.path())
                .env("KUBERNETES_MASTER", &self.nowhere);
            let output = command.envs(variant.env.clone()).output().await.unwrap();
            let tunnels = [&self.proxy, &self.tls_proxy]
                .map(Proxy::take_requests)
                .concat();
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr).into_owned());
            }
            Ok((
                String::from_utf8(output.stdout).unwrap(),
                tunnels.first().cloned(),
            ))
        };
        let parse = |text: &str| text.parse::<Value>().unwrap();

        let kubectl = kubectl().into_os_string();
        let (mut flags, mut arguments) = (Vec::new(), Vec::new());
        if let Some((path, context)) = variant.flags {
            flags = vec!["--kubeconfig", path, "--context", context];
            arguments = vec![path, context];
        }
        let theirs = run(
            &kubectl,
            &[&flags[..], &["auth", "whoami", "-o=json"]].concat(),
        )
        .await;
        let theirs = theirs.map(|(out, via)| json!([parse(&out)["status"]["userInfo"], via]));
        let answer = run(env!("CARGO_BIN_EXE_whoami").as_ref(), &arguments).await;
        let ours = answer
            .clone()
            .map(|(out, via)| json!([parse(&out)["user"], via]));

        let user =
            |seen: &Result<Value, String>| seen.as_ref().ok().map(|v| v[0]["username"].clone());
        let expected = [variant.kubectl, variant.kinformer].map(|user| user.map(Value::from));
        let disagree = matches!((&theirs, &ours), (Ok(a), Ok(b)) if a != b);
        if [user(&theirs), user(&ours)] != expected || disagree {
            return Err(format!("kubectl: {theirs:?}; kinformer: {ours:?}"));
        }
        if ours
            .as_ref()
            .is_ok_and(|seen| seen[1].is_string() != variant.proxied)
        {
            return Err(format!("the wrong route: {ours:?}"));
        }
        if ours.is_err_and(|error| {
            !error.starts_with("error: ") || error.contains(self.cluster.admin_token())
        }) {
            return Err(format!("not a clean error: {answer:?}"));
        }
        if variant.kubectl != variant.kinformer && !DOCS.contains(&variant.name) {
            return Err("this difference is not in client/README.md".into());
        }
        if let (Some(expected), Ok((out, _))) = (variant.namespace, answer) {
            let view = ["config", "view", "--minify", "-o=jsonpath={..namespace}"];
            let theirs = run(&kubectl, &[&flags[..], &view].concat()).await?.0;
            if theirs != expected || parse(&out)["namespace"] != expected {
                return Err(format!(
                    "kubectl's namespace is {theirs:?}; kinformer: {out}"
                ));
            }
        }
        Ok(())
    }
}

fn acceptor(pair: &Pair) -> TlsAcceptor {
    let chain = CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).map(Result::unwrap);
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    #[allow(deprecated, reason = "ring is our default provider")]
    let provider = rustls::crypto::ring::default_provider();
    // `with_single_cert` would refuse a certificate that rustls cannot parse.
    let key = provider.key_provider.load_private_key(key).unwrap();
    let identity = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
    let config = rustls::ServerConfig::builder_with_provider(provider.into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Arc::new(config.with_cert_resolver(Arc::new(identity))).into()
}
