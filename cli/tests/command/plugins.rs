//! Exec plugins: how long they may take, and which of them `kuberc` lets run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kinformer::client::TlsAcceptor;
use kinformer_testkit::{Fault, Server, Verb};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

/// A home folder whose kubeconfig has a plugin. `bin/sign-in` is in `PATH`, and `other/sign-in` is
/// not. Each notes its folder in the file `ran`.
struct Home {
    dir: TempDir,
    server: Server,
    url: String,
}

impl Home {
    async fn new(seconds: u32) -> Self {
        let (dir, server) = (tempdir().unwrap(), Server::start().await);
        let path = |name: &str| dir.path().join(name);
        fs::create_dir(path(".kube")).unwrap();
        let answer =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": "t"}});
        for folder in ["bin", "other"] {
            fs::create_dir(path(folder)).unwrap();
            let program = path(folder).join("sign-in");
            let script = format!(
                "#!/bin/sh\nprintf {folder} >\"$HOME/ran\"\n/bin/sleep {seconds}\necho '{answer}'"
            );
            fs::write(&program, script).unwrap();
            fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
        }

        // A kubeconfig's credentials are used only over TLS, which testkit lacks.
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(path("tls.crt"), pair.cert.pem()).unwrap();
        fs::write(path("tls.key"), pair.signing_key.serialize_pem()).unwrap();
        let tls = TlsAcceptor::from_files(&path("tls.crt"), &path("tls.key"), None).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let plain = server.url().replace("http://", "");
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, plain) = (tls.clone(), plain.clone());
                tokio::spawn(async move {
                    let (mut front, mut back) =
                        (tls.accept(socket).await?, TcpStream::connect(plain).await?);
                    tokio::io::copy_bidirectional(&mut front, &mut back).await
                });
            }
        });
        let home = Self { dir, server, url };
        home.set_plugin("sign-in", json!([]));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn set_plugin(&self, command: &str, env: Value) {
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": command, "env": env});
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url, "certificate-authority": "../tls.crt"}}],
            "users": [{"name": "u", "user": {"exec": exec}}],
        });
        fs::write(self.path(".kube/config"), kubeconfig.to_string()).unwrap();
    }

    fn set_kuberc(&self, name: &str, policy: &str) {
        let head = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference";
        fs::write(self.path(name), format!("# Mine.\n---\n{head}\n{policy}\n")).unwrap();
    }

    /// The folder of the plugin that signed in, or the error of a command that ran none.
    async fn watch(&self, flags: &[&str], env: &[(&str, &str)]) -> Result<String, String> {
        drop(fs::remove_file(self.path("ran")));
        let output = Command::new(env!("CARGO_BIN_EXE_kinformer"))
            .args(["watch", "pods", "--once"])
            .args(flags)
            .current_dir(&self.dir)
            .env_clear()
            .envs([("HOME", self.path("")), ("PATH", self.path("bin"))])
            .envs(env.iter().copied())
            .output();
        let output = output.await.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let ran = fs::read_to_string(self.path("ran"));
        assert_eq!(ran.is_ok(), output.status.success(), "{stderr}");
        ran.map_err(|_| stderr)
    }
}

#[tokio::test]
async fn a_slow_sign_in_does_not_count_against_the_timeout() {
    let home = Home::new(6).await;
    // The first list must not be there at the first look.
    home.server
        .inject(Verb::Watch, Fault::status(500).on("pods"));
    assert_eq!(home.watch(&["--timeout", "6s"], &[]).await.unwrap(), "bin");
}

#[tokio::test]
async fn kuberc_decides_which_plugins_run() {
    let home = Home::new(0).await;
    assert_eq!(home.watch(&[], &[]).await.unwrap(), "bin");
    let list = |entry: &str| {
        format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{entry}]")
    };
    let by_path = |name| list(&json!({"command": home.path(name)}).to_string());
    for (command, policy, expected) in [
        ("sign-in", "aliases: []".into(), Ok("bin")),
        (
            "sign-in",
            "credentialPluginPolicy: AllowAll".into(),
            Ok("bin"),
        ),
        (
            "sign-in",
            "credentialPluginPolicy: DenyAll".into(),
            Err("is DenyAll"),
        ),
        (
            "sign-in",
            "credentialPluginPolicy: denyall".into(),
            Err("is not AllowAll"),
        ),
        ("sign-in", "credentialPluginPolicy: [".into(), Err("kuberc")),
        (
            "sign-in",
            "credentialPluginAllowlist: []".into(),
            Err("needs credentialPluginPolicy"),
        ),
        (
            "sign-in",
            "credentialPluginPolicy: Allowlist".into(),
            Err("is not in"),
        ),
        ("sign-in", list("command: sign-in"), Ok("bin")),
        ("sign-in", list("name: sign-in"), Ok("bin")),
        ("sign-in", list("command: aws"), Err("is not in")),
        ("sign-in", by_path("bin/sign-in"), Ok("bin")),
        ("sign-in", by_path("other/sign-in"), Err("is not in")),
        ("../bin/sign-in", list("command: sign-in"), Ok("bin")),
        (
            "../other/sign-in",
            list("command: sign-in"),
            Err("is not in"),
        ),
        ("../other/sign-in", by_path("other/sign-in"), Ok("other")),
    ] {
        home.set_plugin(command, json!([]));
        home.set_kuberc(".kube/kuberc", &policy);
        match (home.watch(&[], &[]).await, expected) {
            (Ok(folder), Ok(expected)) if folder == expected => {}
            (Err(error), Err(cause)) if error.contains(cause) => {}
            (outcome, _) => panic!("{command} under {policy}: {outcome:?}"),
        }
    }

    home.set_plugin(
        "sign-in",
        json!([{"name": "PATH", "value": home.path("other")}]),
    );
    home.set_kuberc(".kube/kuberc", &list("command: sign-in"));
    assert_eq!(home.watch(&[], &[]).await.unwrap(), "bin");
}

#[tokio::test]
async fn kuberc_is_found_and_turned_off_as_in_kubectl() {
    let home = Home::new(0).await;
    home.set_kuberc(".kube/kuberc", "credentialPluginPolicy: DenyAll");
    home.set_kuberc("lax", "credentialPluginPolicy: AllowAll");
    for (flags, variable, runs) in [
        (&[][..], ("KUBERC", ""), false),
        (&[], ("KUBERC", "lax"), true),
        (&[], ("KUBERC", "absent"), false),
        (&[], ("KUBERC", "off"), true),
        (&[], ("KUBECTL_KUBERC", "false"), true),
        (&["--kuberc", ".kube/kuberc"], ("KUBERC", "lax"), false),
    ] {
        let outcome = home.watch(flags, &[variable]).await;
        assert_eq!(outcome.is_ok(), runs, "{flags:?} {variable:?}: {outcome:?}");
    }
}
