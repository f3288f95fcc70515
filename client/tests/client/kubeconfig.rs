//! Kubeconfig files as people have them, and what is said of wrong ones.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use kinformer_client::{Client, Config, ErrorKind};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{Protocol, Server, assert_says, echo, kubeconfig, load};

fn clean(server: &Server, ca: &str) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: café
clusters:
- name: c
  cluster:
    server: {}
    certificate-authority-data: {ca}
contexts:
- name: café
  context: {{cluster: c, user: u, namespace: shop}}
users:
- name: u
  user:
    token: hunter2
",
        server.url()
    )
}

#[tokio::test]
async fn any_spelling_of_a_file_gives_the_same_connection() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let ca = BASE64_STANDARD.encode(server.ca.pem());
    let text = clean(&server, &ca);
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let wrapped = format!("{}\n      {}", &ca[..64], &ca[64..]);
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let broken = "- name: other\n  user: {client-key-data: '!', auth-provider: {name: gcp}}\n";
    let texts = [
        marked.clone(),
        text.replace('\n', "\r"),
        text.replace('\n', " # why\n\n"),
        format!("%YAML 1.1\n---\n{text}...\n"),
        format!("{text}---\ncurrent-context: other\n"),
        format!("current-context: other\n{text}"),
        format!("{text}    token: wrong\n    token: hunter2\n"),
        format!("{text}{broken}- null\n{broken}"),
        format!(
            "{text}    exec: null\n    as-groups: ~\n    tokenFile: ''\npreferences: {{a: [1]}}"
        ),
        format!(
            "x: &t {{token: hunter2}}\n{}",
            text.replace("\n    token: hunter2", " {<<: *t}")
        ),
        text.replace("hunter2", "|\n      hunter2"),
        text.replace("name: u", "name: 0123")
            .replace("user: u", "user: '0123'"),
        clean(&server, &wrapped),
        clean(&server, &format!("|\n      {wrapped}")),
        clean(
            &server,
            &BASE64_STANDARD.encode(format!("\u{feff}{}", server.ca.pem())),
        ),
    ];
    let encodings = [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encodings) {
        let shown = String::from_utf8_lossy(&bytes);
        let client = load(&dir, &bytes).unwrap_or_else(|error| panic!("{error}\n{shown}"));
        assert_eq!(client.default_namespace(), "shop");
        assert_eq!(
            echo(&client).await.unwrap()["authorization"],
            "Bearer hunter2",
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_file_in_an_unmarked_encoding_is_refused_and_told_so() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| [b"# caf\xe9\n", text.as_bytes()].concat(),
    ];
    let config = kubeconfig(&server.cluster(), &json!({"token": "hunter2"}));
    let path = dir.path().join("input");
    for encode in encodings {
        let error = load(&dir, encode(&config)).unwrap_err();
        assert_says(&error, &["kubeconfig", "encoding", "UTF-8"]);

        fs::write(&path, encode("hunter2")).unwrap();
        let error = Client::new(server.config().token_file(&path)).unwrap_err();
        assert_says(&error, &["token", "encoding"]);

        fs::write(&path, encode(&server.ca.pem())).unwrap();
        let error = Client::new(server.config().ca_file(&path)).unwrap_err();
        assert_says(&error, &["CA", "encoding"]);
    }
}

#[tokio::test]
async fn a_users_fields_become_headers() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    fs::write(dir.path().join("token"), "\u{feff}filed\r\n").unwrap();
    let other = json!({"as": "zoë", "as-groups": ["a", "b"], "as-user-extra": {"x.io/k": ["v"]}});
    for (user, header, value) in [
        (
            json!({"username": "a", "password": "b"}),
            "authorization",
            "Basic YTpi",
        ),
        (
            json!({"tokenFile": "token", "token": "t"}),
            "authorization",
            "Bearer filed",
        ),
        (
            json!({"tokenFile": "absent", "token": "t"}),
            "authorization",
            "Bearer t",
        ),
        (other.clone(), "impersonate-user", "zoë"),
        (other.clone(), "impersonate-group", "a,b"),
        (other, "impersonate-extra-x.io%2fk", "v"),
    ] {
        let client = load(&dir, kubeconfig(&server.cluster(), &user)).unwrap();
        assert_eq!(echo(&client).await.unwrap()[header], value);
    }
}

#[tokio::test]
async fn a_plain_server_gets_no_credentials_and_compression_can_be_off() {
    let (server, dir) = (
        Server::speaking(Protocol::PlainHttp1).await,
        tempdir().unwrap(),
    );
    for url in [server.url(), server.address.to_string()] {
        let cluster = json!({"server": url, "disable-compression": true});
        let client = load(&dir, kubeconfig(&cluster, &json!({"token": "t"}))).unwrap();
        let seen = echo(&client).await.unwrap();
        assert!(
            seen["authorization"].is_null() && seen["accept-encoding"].is_null(),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn an_error_names_the_file_the_field_and_the_cause_but_no_secret() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let ca = BASE64_STANDARD.encode(server.ca.pem());
    let text = clean(&server, &ca);
    let user = |fields: &str| text.replace("token: hunter2", &fields.replace("; ", "\n    "));
    let cluster = |field: &str| text.replace("    server:", &format!("    {field}\n    server:"));
    let certificate = format!("client-certificate-data: {ca}");
    for (text, parts) in [
        (user("token: [hunter2]"), ["users[0].user.token", "line 15"]),
        (user("token: 'hunter2"), ["invalid YAML", "line 15"]),
        (user("token: *hunter2"), ["alias", "line 15"]),
        (user("hunter2"), ["users[0].user", "line 15"]),
        (
            user("token: \"hunter2\\nx\""),
            [r#"user "u": token"#, "line break"],
        ),
        (
            user("token: hunter2; password: hunter2"),
            ["username", "remove one"],
        ),
        (user("tokenFile: absent"), ["tokenFile", "absent"]),
        (user("as-groups: [a]"), [r#""u": as"#, "missing"]),
        (user(&certificate), ["client-key", "missing"]),
        (
            user(&format!("{certificate}; client-key-data: hunter2!")),
            ["client-key-data", "base64"],
        ),
        (
            user(&format!("{certificate}; client-key: -----hunter2")),
            ["client-key", "like a path"],
        ),
        (
            user("auth-provider: {name: gcp, config: {t: hunter2}}"),
            ["auth-provider", "gke-gcloud-auth-plugin"],
        ),
        (
            user("auth-provider: {name: azure}"),
            ["auth-provider", "kubelogin"],
        ),
        (
            user("exec: {apiVersion: client.authentication.k8s.io/v1alpha1}"),
            ["exec.apiVersion", "update"],
        ),
        (
            cluster("insecure-skip-tls-verify: true"),
            ["insecure-skip-tls-verify", "remove one"],
        ),
        (
            cluster("insecure-skip-tls-verify: hunter2"),
            ["insecure-skip-tls-verify", "line 7"],
        ),
        (
            cluster("certificate-authority: a"),
            [r#"cluster "c": certificate-authority"#, "remove one"],
        ),
        (
            cluster("proxy-url: ftp://me:hunter2@proxy"),
            ["proxy-url", "scheme"],
        ),
        (
            text.replace(&server.url(), "https://me:hunter2@api.test:99999"),
            ["server", "port"],
        ),
        (
            text.replace(&ca, "DATA+OMITTED"),
            ["certificate-authority-data", "--raw"],
        ),
        (
            text.replace("cluster: c,", "cluster: d,"),
            ["café", r#"no cluster "d""#],
        ),
        (
            text.replace("context: café", "context: tea"),
            [r#"no context "tea""#, "café"],
        ),
        (
            text.replace("current-context: café", "clusters: null"),
            ["current-context", "café"],
        ),
        (format!("{text}- name: u"), [r#"user "u""#, "two entries"]),
        (
            text.replacen(' ', "\u{a0}", 1),
            ["line 1", "no-break space"],
        ),
        (format!("// mine\n{text}"), ["line 1", "begins with #"]),
        (String::new(), ["current-context", "no context is defined"]),
        (
            text.replace("Config", "Secret"),
            ["kind", "not a kubeconfig"],
        ),
    ] {
        let error = load(&dir, &text).expect_err(&text);
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(&error, &[dir.path().file_name().unwrap().to_str().unwrap()]);
        assert_says(&error, &parts);
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn debug_shows_no_secret() {
    let config = Config::new("https://me:hunter2@api.test").token("hunter2");
    assert!(!format!("{:?}", config.proxy_url("http://a:hunter2@b")).contains("hunter2"));
}

#[test]
fn oversized_files_and_alias_bombs_are_refused() {
    let dir = tempdir().unwrap();
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = "a0: &a0 [ha]\n".to_owned() + &String::from_iter((1..12).map(level));
    let long = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(100_000),
        "*a,".repeat(10_000)
    );
    let deep = format!("a: {}{}", "[".repeat(200), "]".repeat(200));
    for text in [laughs, long, deep] {
        assert_says(&load(&dir, text).unwrap_err(), &["too large or too deep"]);
    }
    assert_says(
        &load(&dir, vec![b'#'; 17 << 20]).unwrap_err(),
        &["larger than 16 MiB"],
    );
}

#[tokio::test]
async fn no_damage_to_a_file_panics_or_shows_its_token() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let text = clean(&server, &BASE64_STANDARD.encode(server.ca.pem())).into_bytes();
    let mut rng = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..500 {
        let mut damaged = text.clone();
        for _ in 0..3 {
            let near_the_token = damaged.len() - rng.usize(1..120);
            damaged[near_the_token] = rng.choice(*b"\0\t\n \"'#&*!|>:-[]{},%?\xff").unwrap();
        }
        if let Err(error) = load(&dir, damaged) {
            assert!(!error.to_string().contains("hunter2"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 100);
}

#[tokio::test]
async fn an_id_token_is_sent_until_it_expires() {
    let (server, dir) = (Server::start().await, tempdir().unwrap());
    let ask = async |expires: u64| {
        let claims =
            base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expires}).to_string());
        let token = format!("e30.{claims}.hunter2");
        let user = json!({"auth-provider": {"name": "oidc", "config": {"id-token": token}}});
        let client = load(&dir, kubeconfig(&server.cluster(), &user)).unwrap();
        (echo(&client).await, token)
    };
    let (seen, token) = ask(32_503_680_000).await;
    assert_eq!(seen.unwrap()["authorization"], format!("Bearer {token}"));
    let error = ask(1).await.0.unwrap_err();
    assert_says(&error, &["has expired", "run any kubectl command"]);
    assert!(!error.to_string().contains("hunter2"));
}
