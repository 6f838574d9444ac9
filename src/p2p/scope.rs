//! Which addresses a peer may name, and which count as one host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// How far an address reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Loopback,
    Private,
    Public,
}

impl Scope {
    /// `None` where no node is to be looked for, as among the link-local addresses.
    pub fn of(ip: IpAddr) -> Option<Self> {
        match ip.to_canonical() {
            ip if ip.is_loopback() => Some(Self::Loopback),
            IpAddr::V4(ip) => match ip.octets() {
                [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => None,
                [100, 64..128, ..] | [198, 18 | 19, ..] => Some(Self::Private),
                _ => Some(if ip.is_private() { Self::Private } else { Self::Public }),
            },
            IpAddr::V6(ip) => match ip.segments() {
                // Teredo and 6to4 wrap an IPv4 address, which may be a private one.
                [0x2001, 0, ..] | [0x2002, ..] => None,
                [0x2000..0x4000, ..] => Some(Self::Public),
                _ => ip.is_unique_local().then_some(Self::Private),
            },
        }
    }
}

/// Whether `address` may be learnt from, or told to, the peer at `peer`: only if it reaches at
/// least as far as the peer's own.
pub(super) fn may_name(peer: IpAddr, address: &SocketAddr) -> bool {
    let least = Scope::of(peer).unwrap_or(Scope::Public);
    address.port() != 0 && Scope::of(address.ip()).is_some_and(|scope| scope >= least)
}

/// The same address, but as IPv4 if it is an IPv4 address written as IPv6.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn prefix(ip: IpAddr, v4_bits: u32, v6_bits: u32) -> IpAddr {
    match ip {
        IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits() & u32::MAX << (32 - v4_bits)).into(),
        IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits() & u128::MAX << (128 - v6_bits)).into(),
    }
}

/// The range that one provider is likely to own, for a public address.
pub(super) fn provider(ip: IpAddr) -> Option<IpAddr> {
    (Scope::of(ip) == Some(Scope::Public)).then(|| prefix(ip, 16, 32))
}

/// What bans and limits apply to: an IPv4 address or an IPv6 /64. Nodes on this machine share their
/// address, so on loopback the port counts too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Host(SocketAddr);

impl Host {
    pub fn of(address: SocketAddr) -> Self {
        let ip = address.ip();
        Self(if ip.is_loopback() { address } else { (prefix(ip, 32, 64), 0).into() })
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.port() == 0 { self.0.ip().fmt(f) } else { self.0.fmt(f) }
    }
}
