//! Which proxy the environment chooses for a server, by Go's rules.

use std::net::IpAddr;

use ipnet::IpNet;

use super::address::{Address, Scheme};

pub(super) fn from_environment(
    server: &Address,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Address>, String> {
    let set = |name: &str| variable(name).filter(|value| !value.is_empty());
    let either_case = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
    let name = match server.scheme {
        Scheme::Https => "HTTPS_PROXY",
        _ => "HTTP_PROXY",
    };
    let Some(url) = either_case(name) else {
        return Ok(None);
    };
    if is_exempt(server, &either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    if name == "HTTP_PROXY" && set("REQUEST_METHOD").is_some() {
        return Err("HTTP_PROXY is refused under CGI, where any request can set it".into());
    }
    let scheme = if url.contains("://") { "" } else { "http://" };
    let proxy = Address::parse(&format!("{scheme}{url}"));
    proxy.map(Some).map_err(|cause| format!("{name}: {cause}"))
}

fn is_exempt(server: &Address, no_proxy: &str) -> bool {
    let ip = parse_ip(&server.host);
    let mut rules = no_proxy.split(',').map(|rule| rule.trim().to_lowercase());
    server.host == "localhost"
        || ip.is_some_and(|ip| ip.is_loopback())
        || rules.any(|rule| rule_matches(&rule, server, ip))
}

fn rule_matches(rule: &str, server: &Address, ip: Option<IpAddr>) -> bool {
    if rule == "*" {
        return true;
    }
    if let Ok(network) = rule.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let (host, port) = match rule.rsplit_once(':') {
        Some((host, port)) if parse_ip(rule).is_none() => (host.trim_matches(['[', ']']), port),
        _ => (rule, ""),
    };
    if host.is_empty() || !(port.is_empty() || port.parse() == Ok(server.port)) {
        return false;
    }
    if ip.is_some() {
        return parse_ip(host) == ip;
    }
    match host.strip_prefix("*.").or(host.strip_prefix('.')) {
        Some(domain) => is_below(&server.host, domain),
        None => server.host == host || is_below(&server.host, host),
    }
}

fn is_below(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain)
        .is_some_and(|rest| rest.ends_with('.'))
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    Some(text.parse::<IpAddr>().ok()?.to_canonical())
}
