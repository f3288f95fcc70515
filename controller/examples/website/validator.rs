//! A validating webhook for Websites, as a program of its own. `webhook.yaml` has its manifests.

use kinformer_webhook::{BoxError, Certificates, Operation, Request, Verdict, Webhooks};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

/// All that the rules look at.
#[derive(Deserialize, Serialize)]
pub(crate) struct Website {
    spec: Spec,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Spec {
    html: String,
    replicas: Option<u16>,
}

pub(crate) async fn validate(request: Request<Website>) -> Result<Verdict, BoxError> {
    let mut verdict = Verdict::allow();
    // An unchanged spec passes, so that a site from before a rule can still lose its finalizer.
    // An old one that does not fit counts as changed, so that it can be repaired.
    let old = request.old_object().unwrap_or(None);
    let Some(site) = request
        .object()
        .filter(|site| old.is_none_or(|old| old.spec != site.spec))
    else {
        return Ok(verdict);
    };
    if request.operation() == Operation::Create && request.name().contains('.') {
        verdict = verdict.invalid("metadata.name", "its Service's name cannot have a dot");
    }
    if site.spec.html.len() > 1 << 20 {
        verdict = verdict.invalid("spec.html", "a ConfigMap holds at most 1 MiB");
    }
    if site.spec.replicas == Some(1) {
        verdict = verdict.warn("with one replica, every restart is an outage");
    }
    Ok(verdict)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let (listener, stop) = (TcpListener::bind("0.0.0.0:9443").await?, terminated()?);
    let hooks = Webhooks::new().validate("/validate", validate);
    hooks
        .serve(listener, Certificates::in_folder("/certs"), stop)
        .await
}

#[cfg(unix)]
fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut signals = signal(SignalKind::terminate())?;
    Ok(async move { _ = signals.recv().await })
}

#[cfg(not(unix))]
fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

#[tokio::test]
async fn a_page_that_is_too_large_is_denied_unless_it_is_unchanged() -> Result<(), BoxError> {
    let site = || Website {
        spec: Spec {
            html: "x".repeat(2 << 20),
            replicas: Some(1),
        },
    };
    let verdict = validate(Request::new(Operation::Create, Some(site()))).await?;
    assert_eq!(
        verdict.denial().as_deref(),
        Some("spec.html: a ConfigMap holds at most 1 MiB")
    );
    assert_eq!(verdict.warnings().len(), 1);

    let unchanged = Request::new(Operation::Update, Some(site())).with_old_object(&site());
    assert_eq!(validate(unchanged).await?, Verdict::allow());
    Ok(())
}
