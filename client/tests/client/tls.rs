//! Which servers are believed, and which client certificates are understood.

use kinformer_client::{Client, Config, ErrorKind};
use rcgen::{BasicConstraints, IsCa, KeyPair, date_time_ymd};

use crate::support::pki::{Authority, Pair, params};
use crate::support::{Server, assert_says, echo_with, get};

async fn assert_refused(server: &Server, config: Config, cause: &str) {
    let before = server.state().requests;
    let error = echo_with(config.token("secret")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connect, "{error}");
    assert!(error.to_string().to_lowercase().contains(cause), "{error}");
    assert_eq!(server.state().requests, before);
}

#[tokio::test]
async fn a_wrong_ca_is_refused() {
    let server = Server::start().await;
    let trusting = |name| server.config().ca_pem(Authority::new(name).pem());
    assert_refused(
        &server,
        trusting("other"),
        "no trusted certificate authority",
    )
    .await;
    assert_refused(
        &server,
        trusting("CA"),
        "its issuer's name, but another key",
    )
    .await;
}

#[tokio::test]
async fn a_wrong_name_is_refused() {
    let server = Server::start().await;
    assert_refused(
        &server,
        server.config().tls_server_name("other.test"),
        "not valid for name",
    )
    .await;

    server.state().identity = server.ca.issue("127.0.0.1", &["api.test"]);
    assert_refused(&server, server.config(), "not valid for name").await;
    echo_with(server.config().tls_server_name("api.test"))
        .await
        .unwrap();
}

#[tokio::test]
async fn an_expired_certificate_is_refused() {
    let server = Server::start().await;
    let mut expired = params("server", Server::NAMES);
    expired.not_after = date_time_ymd(2001, 1, 1);
    server.state().identity = server.ca.sign(&expired, &KeyPair::generate().unwrap());
    assert_refused(&server, server.config(), "expired").await;
}

#[tokio::test]
async fn a_server_without_the_certificates_key_is_refused() {
    let server = Server::start().await;
    server.state().identity.key = KeyPair::generate().unwrap().serialize_pem();
    assert_refused(&server, server.config(), "badsignature").await;
}

#[tokio::test]
async fn a_self_signed_ca_may_be_the_server_but_is_still_checked() {
    let server = Server::start().await;
    let self_signed = |hosts, years: std::ops::Range<i32>| {
        let (mut params, key) = (params("server", hosts), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(years.start, 1, 1);
        params.not_after = date_time_ymd(years.end, 12, 31);
        let certificate = params.self_signed(&key).unwrap().pem();
        let config = server.config().ca_pem(certificate.clone());
        server.state().identity = Pair {
            certificate,
            key: key.serialize_pem(),
        };
        config
    };
    echo_with(self_signed(Server::NAMES, 1999..9999))
        .await
        .unwrap();
    assert_refused(&server, self_signed(Server::NAMES, 1999..2001), "expired").await;
    assert_refused(
        &server,
        self_signed(Server::NAMES, 3000..3001),
        "not valid before 3000",
    )
    .await;
    assert_refused(
        &server,
        self_signed(&["other.test"], 1999..3000),
        "not valid for name",
    )
    .await;
}

#[tokio::test]
async fn a_version_1_ca_in_a_bundle_is_trusted() {
    let server = Server::start().await;
    let broken = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    let bundle = Authority::new("other").pem() + broken + &server.ca.as_version_1(&server.ca.pem());
    echo_with(server.config().ca_pem(bundle)).await.unwrap();
}

#[tokio::test]
async fn only_the_insecure_flag_skips_verification() {
    let server = Server::start().await;
    let mut stranger = Authority::new("other").issue("stranger", &[]);
    stranger.certificate = server.ca.as_version_1(&stranger.certificate);
    server.state().identity = stranger;
    echo_with(server.config().insecure_skip_tls_verify())
        .await
        .unwrap();
    for not_pem in [
        "",
        "hello",
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----",
    ] {
        let error = Client::new(server.config().ca_pem(not_pem)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect() {
    let (server, other) = (Server::start().await, Server::start().await);
    let client = Client::new(server.config().token("secret")).unwrap();
    let error = get(&client, &format!("/redirect?{}", other.url()))
        .await
        .unwrap_err();
    assert_says(&error, &["307", "redirects are not followed"]);
    assert_eq!(other.state().connections, 0);
}

#[tokio::test]
async fn every_key_form_is_presented() {
    let server = Server::start().await;
    for (form, pair) in server.ca.every_key_form("me") {
        let config = server
            .config()
            .client_certificate_pem(&*pair.certificate, &*pair.key);
        let seen = echo_with(config)
            .await
            .unwrap_or_else(|error| panic!("{form}: {error}"));
        assert_eq!(seen["certificate"], Server::shows(&pair), "{form}");
    }
}

#[test]
fn an_unusable_key_is_explained_and_not_shown() {
    let ca = Authority::new("CA");
    let (mine, other) = (ca.issue("me", &[]), ca.issue("other", &[]));
    for (key, cause) in [
        (other.key.clone(), "does not belong"),
        (
            mine.key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            "encrypted",
        ),
        (mine.key[..100].to_owned(), "no complete PEM block"),
        (
            mine.certificate.replace("CERTIFICATE", "PRIVATE KEY"),
            "malformed",
        ),
    ] {
        let config = Config::new("https://127.0.0.1").ca_pem(ca.pem());
        let error =
            Client::new(config.client_certificate_pem(&*mine.certificate, &*key)).unwrap_err();
        assert_says(&error, &["client key", cause]);
        assert!(!error.to_string().contains(key.lines().nth(1).unwrap()));
    }
}

#[tokio::test]
async fn blank_lines_indents_and_headers_within_pem_change_nothing() {
    let server = Server::start().await;
    let pair = server.ca.issue("me", &[]);
    let edits: [fn(&str) -> String; 3] = [
        |pem| pem.replace('\n', "\n\n"),
        |pem| pem.replace('\n', " \r\n\t"),
        |pem| pem.replacen('\n', "\nComment: mine\n\n", 1),
    ];
    for edit in edits {
        let config = server.config().ca_pem(edit(&server.ca.pem()));
        let config = config.client_certificate_pem(edit(&pair.certificate), edit(&pair.key));
        assert_eq!(
            echo_with(config).await.unwrap()["certificate"],
            Server::shows(&pair)
        );
    }
}

#[test]
fn a_server_name_that_rustls_cannot_send_is_told_the_limit() {
    let config =
        Config::new("https://127.0.0.1").tls_server_name(format!("{}.test", "a".repeat(76)));
    assert_says(&Client::new(config).unwrap_err(), &["76 characters", "63"]);
}
