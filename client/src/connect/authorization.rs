//! Builds the values of `Authorization` and `Proxy-Authorization` headers. They are marked as
//! sensitive, which keeps them out of `Debug` output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;

pub(super) fn basic_auth(user: &str, password: &str) -> HeaderValue {
    let text = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
    let mut value = HeaderValue::try_from(text).expect("base64 is fit for a header");
    value.set_sensitive(true);
    value
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, String> {
    let token = token.trim();
    if token.is_empty() {
        return Err("the token is empty".into());
    }
    let mut value = HeaderValue::from_bytes(format!("Bearer {token}").as_bytes())
        .map_err(|_| "the token has a line break or another control character")?;
    value.set_sensitive(true);
    Ok(value)
}
