//! The table of kubeconfig variants, each with the user that either program should connect as.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::comparison::Scene;
use crate::pki::{Authority, Pair};

pub(crate) struct Variant {
    pub(crate) name: String,
    /// Relative to the home folder, which is also the current one.
    pub(crate) files: Vec<(&'static str, Vec<u8>)>,
    pub(crate) env: Vec<(&'static str, String)>,
    /// `--kubeconfig` and `--context`.
    pub(crate) flags: Option<(&'static str, &'static str)>,
    /// `None` is a failure.
    pub(crate) kubectl: Option<&'static str>,
    pub(crate) kinformer: Option<&'static str>,
    pub(crate) namespace: Option<&'static str>,
    pub(crate) proxied: bool,
}

/// Both connect as `admin`, with `config` as `~/.kube/config`.
fn variant(name: &str, config: impl Into<Vec<u8>>) -> Variant {
    Variant {
        name: name.into(),
        files: vec![(".kube/config", config.into())],
        env: Vec::new(),
        flags: None,
        kubectl: Some("admin"),
        kinformer: Some("admin"),
        namespace: None,
        proxied: false,
    }
}

impl Variant {
    fn file(mut self, path: &'static str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path, content.into()));
        self
    }

    fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    fn flags(self, path: &'static str, context: &'static str) -> Self {
        Self {
            flags: Some((path, context)),
            ..self
        }
    }

    fn user(self, user: &'static str) -> Self {
        Self {
            kubectl: Some(user),
            kinformer: Some(user),
            ..self
        }
    }

    fn namespace(self, namespace: &'static str) -> Self {
        Self {
            namespace: Some(namespace),
            ..self
        }
    }

    fn proxied(self) -> Self {
        Self {
            proxied: true,
            ..self
        }
    }

    fn fails(self) -> Self {
        Self {
            kinformer: None,
            ..self.only_kinformer()
        }
    }

    fn only_kinformer(self) -> Self {
        Self {
            kubectl: None,
            ..self
        }
    }
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

impl Scene {
    /// A clean file, as kubectl writes it.
    fn yaml(&self) -> String {
        let (url, token) = (self.cluster.url(), self.cluster.admin_token());
        let ca = base64(self.cluster.ca_pem());
        format!(
            "apiVersion: v1
kind: Config
current-context: x
clusters:
- name: c
  cluster:
    server: {url}
    certificate-authority-data: {ca}
contexts:
- name: x
  context:
    cluster: c
    user: u
users:
- name: u
  user:
    token: \"{token}\"
"
        )
    }

    /// The same as JSON, with these changes to its cluster, and with this user.
    fn json(&self, changes: Value, user: Value) -> String {
        let ca = base64(self.cluster.ca_pem());
        let mut cluster = json!({"server": self.cluster.url(), "certificate-authority-data": ca});
        for (field, value) in changes.as_object().unwrap() {
            cluster[field] = value.clone();
        }
        let config = json!({
            "current-context": "x",
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": user}],
        });
        format!("{config:#}")
    }

    fn with_cluster(&self, changes: Value) -> String {
        self.json(changes, json!({"token": self.cluster.admin_token()}))
    }

    fn with_user(&self, user: Value) -> String {
        self.json(json!({}), user)
    }
}

pub(crate) fn all(scene: &Scene) -> Vec<Variant> {
    let groups = [
        spellings,
        choices,
        clusters,
        proxies,
        users,
        certificates,
        plugins,
    ];
    groups.iter().flat_map(|group| group(scene)).collect()
}

#[rustfmt::skip]
fn spellings(scene: &Scene) -> Vec<Variant> {
    let (yaml, json) = (scene.yaml(), scene.with_cluster(json!({})));
    let ca = base64(scene.cluster.ca_pem());
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let broken = "- name: old\n  user: {client-key: absent, auth-provider: {name: gcp}}\n";
    let token = format!("    token: \"{}\"\n", scene.cluster.admin_token());
    let anchored = format!("shared: &login\n{token}{}", yaml.replace(&token, "    <<: *login\n"));
    vec![
        variant("clean YAML", &*yaml),
        variant("JSON", &*json),
        variant("JSON with tabs", json.replace("  ", "\t")),
        variant("JSON with a byte-order mark", format!("\u{feff}{json}")),
        variant("CRLF and a byte-order mark", &*windows),
        variant("CR line ends", yaml.replace('\n', "\r")),
        variant("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
        variant("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
        variant("comments and blank lines", yaml.replace('\n', " # why\n\n")),
        variant("anchors and merge keys", anchored),
        variant("a second document", format!("---\n{yaml}---\ncurrent-context: other\n")),
        variant("a repeated key", format!("current-context: other\n{yaml}")),
        variant("nulls and unknown fields", format!("{yaml}    exec: null\n    colour: [red]\npreferences: ~\n")),
        variant("base64 in a block", yaml.replace(&ca, &format!("|\n      {}\n      {}", &ca[..64], &ca[64..]))),
        variant("a broken user that is not chosen", yaml.clone() + broken),
        variant("an unclosed quote", format!("{yaml}    username: 'a")).fails(),
        variant("another kind", yaml.replace("kind: Config", "kind: Secret")).fails(),
        variant("Windows-1252", [b"# caf\xe9\n", yaml.as_bytes()].concat()).fails(),
        variant("UTF-16 without a byte-order mark", utf16(&yaml, u16::to_le_bytes)).fails(),
        variant("base64 with spaces", yaml.replace(&ca, &format!("{}\n      {}", &ca[..64], &ca[64..]))).only_kinformer(),
        variant("a number as a name", yaml.replace(": u\n", ": 123456789012\n")).only_kinformer(),
        variant("bad base64 in another entry", format!("{yaml}- name: v\n  user: {{client-key-data: '!'}}")).only_kinformer(),
        variant("a repeated name in other entries", format!("{yaml}{broken}{broken}")).only_kinformer(),
    ]
}

#[rustfmt::skip]
fn choices(scene: &Scene) -> Vec<Variant> {
    let yaml = scene.yaml();
    let nobody = format!("users: [{{name: u, user: {{token: '{}'}}}}]", scene.cluster.unprivileged_token());
    let two = yaml.replace("users:", "- name: z\n  context: {cluster: c, user: u, namespace: shop}\nusers:");
    let listed = |name, list| variant(name, "[").env("KUBECONFIG", list);
    let relative = scene.with_user(json!({"tokenFile": "token"}));
    vec![
        variant("a namespace", two.replace("context: x", "context: z")).namespace("shop"),
        variant("flags", "[").file("a", &*two).flags("a", "z").namespace("shop"),
        variant("a flag that names no file", &*yaml).flags("absent", "x").fails(),
        variant("a flag that names no context", &*yaml).flags(".kube/config", "absent").fails(),
        variant("no current context", yaml.replace("current-context: x", "")).fails(),
        variant("a repeated name in the chosen entry", format!("{yaml}- name: u\n  user: {{}}")).fails(),
        variant("an empty KUBECONFIG", &*yaml).env("KUBECONFIG", ""),
        listed("gaps in KUBECONFIG", "absent::empty:a:a").file("empty", "").file("a", &*yaml),
        listed("null lists", "a:b").file("a", "clusters: null\nusers: null").file("b", &*yaml),
        listed("the first user wins", "a:b").file("a", nobody).file("b", &*yaml).user("nobody"),
        listed("the first current context wins", "a:b").file("a", "current-context: z").file("b", two).namespace("shop"),
        listed("paths follow their own file", "a:d/b").file("a", "{}").file("d/b", relative).file("d/token", scene.cluster.admin_token()),
        listed("a broken file in the list", "a:b").file("a", &*yaml).file("b", "[").fails(),
    ]
}

#[rustfmt::skip]
fn clusters(scene: &Scene) -> Vec<Variant> {
    let (url, ca) = (scene.cluster.url(), scene.cluster.ca_pem());
    let cluster = |name, changes| variant(name, scene.with_cluster(changes));
    let data = "certificate-authority-data";
    let other = Authority::new("other").pem();
    let plain = scene.with_cluster(json!({"server": format!("http://{}/prefix", scene.plain)}));
    let userless = scene.yaml().replace(&url, &format!("http://{}/prefix/", scene.plain));
    vec![
        cluster("a CA file", json!({data: null, "certificate-authority": "../ca.crt"})).file("ca.crt", ca),
        cluster("a CA bundle", json!({data: base64(&format!("{other}text\n{ca}"))})),
        cluster("system roots", json!({data: null})).file("roots", ca).env("SSL_CERT_FILE", "roots"),
        cluster("an unknown CA", json!({data: null})).fails(),
        cluster("a wrong CA", json!({data: base64(&other)})).file("roots", ca).env("SSL_CERT_FILE", "roots").fails(),
        cluster("a CA twice", json!({"certificate-authority": "ca.crt"})).file(".kube/ca.crt", ca).fails(),
        cluster("insecure", json!({data: null, "insecure-skip-tls-verify": true})),
        cluster("insecure with a CA", json!({"insecure-skip-tls-verify": true})).fails(),
        cluster("tls-server-name", json!({"tls-server-name": "localhost"})),
        cluster("a wrong tls-server-name", json!({"tls-server-name": "other.test"})).fails(),
        cluster("an IPv6 address", json!({"server": url.replace("127.0.0.1", "[::ffff:127.0.0.1]"), "tls-server-name": "localhost"})),
        cluster("a final slash", json!({"server": format!("{url}/")})),
        cluster("disable-compression", json!({"disable-compression": true})),
        variant("plain HTTP under a path prefix", plain),
        variant("a context without a user", userless.replace("    user: u\n", "")),
        variant("a context whose user is absent", userless.replace("    user: u\n", "    user: v\n")),
        cluster("a blank line in PEM", json!({data: base64(&ca.replacen('\n', "\n\n", 3))})),
        cluster("a server without a scheme", json!({"server": scene.cluster.address().to_string()})).only_kinformer(),
        cluster("a byte-order mark in PEM", json!({data: base64(&format!("\u{feff}{ca}"))})).only_kinformer(),
    ]
}

#[rustfmt::skip]
fn proxies(scene: &Scene) -> Vec<Variant> {
    let (proxy, port) = (scene.proxy.address, scene.cluster.address().port());
    // This address reaches our server on loopback, yet is not exempt from proxies as loopback is.
    let remote = scene.with_cluster(json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "localhost"}));
    let in_env = |name| variant(name, &*remote).env("HTTPS_PROXY", format!("http://{proxy}"));
    let in_file = |name, url: String| variant(name, scene.with_cluster(json!({"proxy-url": url}))).proxied();
    let both = base64(&(scene.ca.pem() + scene.cluster.ca_pem()));
    let secure = json!({"proxy-url": format!("https://{}", scene.tls_proxy.address), "certificate-authority-data": both});
    vec![
        in_file("CONNECT", format!("http://{proxy}")),
        in_file("CONNECT with a login", format!("http://me:p%40ss@{proxy}")),
        in_file("SOCKS5", format!("socks5://{proxy}")),
        in_file("SOCKS5 with a login", format!("socks5://me:pass@{proxy}")),
        in_file("proxy-url over NO_PROXY", format!("http://{proxy}")).env("NO_PROXY", "*"),
        in_file("an unknown proxy scheme", format!("ftp://{proxy}")).fails(),
        variant("an https proxy", scene.with_cluster(secure)).proxied(),
        variant("https_proxy without a scheme", &*remote).env("https_proxy", proxy.to_string()).proxied(),
        variant("loopback skips HTTPS_PROXY", scene.yaml()).env("HTTPS_PROXY", proxy.to_string()),
        variant("HTTP_PROXY is not for https", &*remote).env("HTTP_PROXY", proxy.to_string()),
        in_env("HTTPS_PROXY").proxied(),
        in_env("NO_PROXY by address").env("NO_PROXY", format!("other.test, 0.0.0.0:{port}")),
        in_env("NO_PROXY by network").env("no_proxy", "0.0.0.0/8"),
        in_env("NO_PROXY for another port").env("NO_PROXY", "0.0.0.0:1").proxied(),
    ]
}

#[rustfmt::skip]
fn users(scene: &Scene) -> Vec<Variant> {
    let (token, lesser) = (scene.cluster.admin_token(), scene.cluster.unprivileged_token());
    let user = |name, user| variant(name, scene.with_user(user));
    let extra = json!({"example.com/Team name": ["a", "b"]});
    let payload = BASE64_STANDARD.encode(r#"{"exp":32503680000}"#).replace('=', "");
    let oidc = json!({"name": "oidc", "config": {"idp-issuer-url": scene.cluster.url(), "client-id": "c", "id-token": format!("e30.{payload}.x")}});
    vec![
        user("tokenFile", json!({"tokenFile": "token"})).file(".kube/token", format!("{token}\r\n")),
        user("tokenFile over token", json!({"token": lesser, "tokenFile": "token"})).file(".kube/token", token),
        user("token for a missing tokenFile", json!({"token": token, "tokenFile": "absent"})),
        user("a missing tokenFile", json!({"tokenFile": "absent"})).fails(),
        user("a wrong token", json!({"token": "wrong"})).fails(),
        user("a token and a password", json!({"token": token, "username": "a", "password": "b"})).fails(),
        user("impersonation", json!({"token": token, "as": "zoë"})).user("zoë"),
        user("impersonation in full", json!({"token": token, "as": "a", "as-uid": "1", "as-groups": ["g", "h"], "as-user-extra": extra})).user("a"),
        user("groups without a user", json!({"token": token, "as-groups": ["g"]})).fails(),
        user("`auth-provider: gcp`", json!({"auth-provider": {"name": "gcp"}})).fails(),
        user("`auth-provider: oidc`", json!({"token": token, "auth-provider": oidc})),
        user("an id-token that the server does not know", json!({"auth-provider": oidc})).fails(),
        user("a line end after a token", json!({"token": format!("{token}\n")})).only_kinformer(),
    ]
}

#[rustfmt::skip]
fn certificates(scene: &Scene) -> Vec<Variant> {
    let inline = |pair: &Pair| json!({"client-certificate-data": base64(&pair.certificate), "client-key-data": base64(&pair.key)});
    let user = |name, user| variant(name, scene.with_user(user)).user("me");
    let (mine, other) = (scene.ca.issue("me", &[]), Authority::new("other").issue("me", &[]));
    let mut with_password = inline(&mine);
    (with_password["username"], with_password["password"]) = ("a".into(), "b".into());
    let mut all = vec![
        user("certificate files", json!({"client-certificate": "me.crt", "client-key": "keys/me.key"}))
            .file(".kube/me.crt", &*mine.certificate).file(".kube/keys/me.key", &*mine.key),
        user("a certificate and a password", with_password),
        user("a certificate from another CA", inline(&other)).fails(),
        user("another certificate's key", inline(&Pair { key: other.key, ..mine.clone() })).fails(),
        user("a certificate without a key", json!({"client-certificate-data": base64(&mine.certificate)})).fails(),
    ];
    all.extend(scene.ca.every_key_form("me").iter().map(|(form, pair)| user(form, inline(pair))));
    all
}

#[rustfmt::skip]
fn plugins(scene: &Scene) -> Vec<Variant> {
    const V1: &str = "client.authentication.k8s.io/v1";
    const BETA: &str = "client.authentication.k8s.io/v1beta1";
    let token = json!({"token": scene.cluster.admin_token(), "expirationTimestamp": "2999-01-01T00:00:00Z"});
    let mine = scene.ca.issue("me", &[]);
    let certificate = json!({"clientCertificateData": mine.certificate, "clientKeyData": mine.key});
    let script = |version, status: &Value, first: &str| {
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        format!("#!/bin/sh\nset -e\n{first}\ncat <<'END'\n{answer}\nEND\n")
    };
    let plugin = |name, exec: Value, script: String| variant(name, scene.with_user(json!({"exec": exec}))).file("bin/sign-in", script);
    let beta = json!({"apiVersion": BETA, "command": "sign-in"});
    let v1 = |mode| json!({"apiVersion": V1, "command": "../bin/sign-in", "interactiveMode": mode});
    let told = json!({"apiVersion": BETA, "command": "sign-in", "args": ["a b"], "env": [{"name": "E", "value": "v"}], "provideClusterInfo": true});
    let checks = format!(r#"[ "$1/$E" = 'a b/v' ]; echo "$KUBERNETES_EXEC_INFO" | grep -qF '"server":"{}"'"#, scene.cluster.url());
    let overruled = json!({"token": scene.cluster.admin_token(), "exec": beta});
    vec![
        plugin("exec v1beta1 from PATH", beta.clone(), script(BETA, &token, "")),
        plugin("exec v1 by a relative path", v1(json!("Never")), script(V1, &token, "")),
        plugin("exec with a certificate", v1(json!("IfAvailable")), script(V1, &certificate, "")).user("me"),
        plugin("exec with arguments and cluster info", told, script(BETA, &token, &checks)),
        plugin("exec that needs a terminal", v1(json!("Always")), script(V1, &token, "")).fails(),
        plugin("exec that fails", beta.clone(), script(BETA, &token, "false")).fails(),
        plugin("exec that answers in another version", beta.clone(), script(V1, &token, "")).fails(),
        plugin("exec v1alpha1", json!({"apiVersion": BETA.replace("beta", "alpha"), "command": "sign-in"}), script(BETA, &token, "")).fails(),
        variant("a token over exec", scene.with_user(overruled)).file("bin/sign-in", "#!/bin/sh\nfalse"),
        plugin("exec v1 without `interactiveMode`", v1(json!(null)), script(V1, &token, "")).only_kinformer(),
    ]
}
