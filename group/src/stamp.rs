//! The host name and the time format in a group's Leases. The manager's elector and its Event
//! recorder write the same.

use jiff::Timestamp;

/// In a pod, the pod's name.
pub fn host_name() -> String {
    let name = std::env::var("HOSTNAME")
        .ok()
        .filter(|name| !name.is_empty());
    name.unwrap_or_else(|| format!("process-{}", std::process::id()))
}

/// Formats a `MicroTime`, for which the server wants exactly six decimals.
pub fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}
