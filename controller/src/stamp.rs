//! Who and when, as Leases and Events record them.

use jiff::Timestamp;

/// In a pod, the pod's name.
pub(crate) fn host_name() -> String {
    let name = std::env::var("HOSTNAME")
        .ok()
        .filter(|name| !name.is_empty());
    name.unwrap_or_else(|| format!("process-{}", std::process::id()))
}

/// The server wants exactly six decimals.
pub(crate) fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}
