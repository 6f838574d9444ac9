//! The `Host` of a request, and which of them a node on loopback answers.
//!
//! A web page can point its own domain name at 127.0.0.1, and then read the node as its own origin.
//! A proxy in front passes a public name on too, so a name alone does not tell the two apart.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// A host and a port, as RFC 3986 has them.
pub(super) struct Authority<'a> {
    name: &'a str,
    port: Option<u16>,
}

impl<'a> Authority<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, port) =
            text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((text, ""));
        let is_name = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._~%!$&'()*+,;=".contains(&byte)),
        };
        (is_name && port.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| Self { name, port: port.parse().ok() })
    }

    /// Whether nobody else can make the name mean another machine.
    pub fn is_fixed(&self) -> bool {
        self.name.eq_ignore_ascii_case("localhost")
            || self.name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    }
}

pub struct Hosts {
    listen: SocketAddr,
    allowed: Vec<String>,
}

impl Hosts {
    pub fn new(listen: SocketAddr, allowed: &[String]) -> Self {
        Self { listen, allowed: allowed.into() }
    }

    /// Whether to answer a request for this host. Only a browser that comes directly can be
    /// refused: it names the port that it reached, and always says `Connection: keep-alive`, which
    /// no page can change. nginx does neither.
    pub(super) fn admit(&self, host: &Authority<'_>, says_keep_alive: bool) -> bool {
        let is_direct = says_keep_alive || host.port == Some(self.listen.port());
        let is_allowed = |allowed: &String| {
            Authority::parse(allowed.trim())
                .is_some_and(|allowed| allowed.name.eq_ignore_ascii_case(host.name))
        };
        !self.listen.ip().to_canonical().is_loopback()
            || !is_direct
            || host.is_fixed()
            || self.allowed.iter().any(is_allowed)
    }
}
