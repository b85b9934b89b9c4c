//! One file for each cause or close family. No rule calls another, and their order decides nothing.

pub mod add_up;
mod certificate;
pub mod deadlock;
mod detour;
mod discard;
pub mod explanation;
mod lost_on_node;
mod mtu;
mod network;
mod no_endpoints;
mod node_down;
mod not_routed;
mod queue;
mod refusal;
mod request;
mod restart;
pub mod rule;
pub mod scope;
mod selector;
mod service;
mod shared;
pub mod slow;
mod stale;
mod startup;
mod tls;
mod unexplained;
mod wrong_server;

use self::rule::{Entry, Registered, register};

/// In the order of the manual.
pub static RULES: &[Registered] = &[
    register::<service::Missing>(),
    register::<service::PortMissing>(),
    register::<service::Unusable>(),
    register::<no_endpoints::NoReadyEndpoints>(),
    register::<node_down::NodeDown>(),
    register::<selector::TooBroad>(),
    register::<stale::StaleEndpoint>(),
    register::<startup::ReadyBeforeListening>(),
    register::<restart::PodRestarted>(),
    register::<refusal::Loopback>(),
    register::<refusal::WrongPort>(),
    register::<refusal::NotListening>(),
    register::<queue::QueueFull>(),
    register::<not_routed::NotRouted>(),
    register::<discard::OnCallerNode>(),
    register::<discard::OnWebhookNode>(),
    register::<lost_on_node::LostOnNode>(),
    register::<network::Dropped>(),
    register::<network::ReplyDropped>(),
    register::<mtu::MtuBlackhole>(),
    register::<detour::Proxy>(),
    register::<detour::TunnelDown>(),
    register::<detour::Unroutable>(),
    register::<detour::Unresolved>(),
    register::<tls::Interrupted>(),
    register::<tls::Stalled>(),
    register::<tls::Incompatible>(),
    register::<tls::NoCertificate>(),
    register::<tls::NotTls>(),
    register::<tls::ClientCertRequired>(),
    register::<certificate::Untrusted>(),
    register::<certificate::Expired>(),
    register::<certificate::Misnamed>(),
    register::<certificate::Unacceptable>(),
    register::<wrong_server::WrongServer>(),
    register::<request::Slow>(),
    register::<request::Aborted>(),
    register::<request::HandlerError>(),
    register::<unexplained::Unexplained>(),
];

pub fn entries() -> impl Iterator<Item = &'static Entry> {
    let of_failures = RULES.iter().map(|rule| rule.entry);
    let others = [&slow::ENTRY, &add_up::ENTRY];
    [&deadlock::ENTRY]
        .into_iter()
        .chain(of_failures)
        .chain(others)
}
