//! Supports a kubeconfig's legacy `auth-provider: oidc`, by sending its ID token until that
//! expires.
//!
//! Renewing it is left to kubectl. Many issuers accept a refresh token only once, so using it
//! without rewriting the kubeconfig would sign kubectl out.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

pub(crate) const RENEWAL: &str = "run any kubectl command to renew it and start again, or switch \
    to the exec plugin kubelogin (`kubectl oidc-login`), which renews by itself";

/// Reads the expiry from an ID token's claims. The signature is not checked, since the server does
/// that.
pub(super) fn expiry(token: &str) -> Option<SystemTime> {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }

    let payload = token.split('.').nth(1)?.trim_end_matches('=');
    let claims: Claims = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims.exp).ok()?)
}
