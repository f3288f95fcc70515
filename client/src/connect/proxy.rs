//! Chooses the proxy for a server from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, by Go's rules.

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

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        let proxy = from_environment(&Address::parse(server).unwrap(), variable)?;
        Ok(proxy.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_matches_by_host_suffix_address_and_network() {
        for (server, no_proxy, exempt) in [
            ("api.example.com", "", false),
            ("api.example.com", "*", true),
            ("API.example.com", "other, api.EXAMPLE.com ,", true),
            ("api.example.com", "example.com", true),
            ("api.example.com", ".example.com", true),
            ("api.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("badexample.com", "example.com", false),
            ("example.com", "example.com:443", true),
            ("example.com:6443", "example.com:443", false),
            ("example.com", ":443", false),
            ("192.0.2.7", "192.0.2.7", true),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7", "192.0.2.1/24", true),
            ("192.0.2.7", "192.0.2.128/25", false),
            ("192.0.2.7", "2.7", false),
            ("[2001:db8::1]", "2001:db8:0::1", true),
            ("[2001:db8::1]", "[2001:db8::1]:443", true),
            ("[2001:db8::1]", "2001:db8::/32", true),
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
            let proxy = choose(&format!("https://{server}"), &variables).unwrap();
            let expected = (!exempt).then_some("http://proxy:3128");
            assert_eq!(proxy.as_deref(), expected, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable() {
        let variables = [
            ("HTTPS_PROXY", "socks5://upper"),
            ("https_proxy", "lower"),
            ("HTTP_PROXY", ""),
            ("http_proxy", "plain"),
        ];
        assert_eq!(
            choose("https://a", &variables),
            Ok(Some("socks5://upper".into()))
        );
        assert_eq!(
            choose("http://a", &variables),
            Ok(Some("http://plain".into()))
        );
        assert_eq!(choose("https://a", &variables[2..]), Ok(None));
        assert!(
            choose(
                "http://a",
                &[("HTTP_PROXY", "p"), ("REQUEST_METHOD", "GET")]
            )
            .is_err()
        );
        assert!(choose("https://a", &[("HTTPS_PROXY", "p:port")]).is_err());
    }
}
