//! Logs the server's `Warning` headers, which tell of misspelt fields and deprecated APIs.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use http::HeaderMap;
use http::header::WARNING;

use crate::error::printable;

/// Past this many different warnings, the earlier ones may be logged again.
const REMEMBERED: usize = 4096;

/// Logs each text once in the process, since clients are cloned and wrapped freely.
pub(crate) fn log(headers: &HeaderMap) {
    static LOGGED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

    for header in headers.get_all(WARNING) {
        let mut hasher = DefaultHasher::new();
        header.hash(&mut hasher);
        let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.len() > REMEMBERED {
            logged.clear();
        }
        let is_new = logged.insert(hasher.finish());
        drop(logged);
        if is_new && let Some(text) = text(&String::from_utf8_lossy(header.as_bytes())) {
            tracing::warn!("the server warns: {text}");
        }
    }
}

/// Extracts the text from `299 - "text"`. The API server always uses code 299, so a warning with
/// another code comes from an HTTP cache in between, and is ignored.
fn text(header: &str) -> Option<String> {
    let (_agent, quoted) = header.strip_prefix("299 ")?.split_once(' ')?;
    let unquoted = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned());
    Some(printable(&unquoted))
}
