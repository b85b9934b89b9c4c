//! The ways in which a configuration leads to a pod, or fails to.

use super::{DEADLINE, REFUSED};
use crate::cluster::{Family, NodeId};
use crate::fault::Fault;
use crate::scenario::{EVERY_NETWORK, Mode, Route, Scenario};
use crate::workload::{PodSpec, PodState, Program, Stack, Tls};

pub fn scenarios() -> Vec<Scenario> {
    [services(), urls(), dead_ends()].concat()
}

fn refused(name: &str) -> Scenario {
    Scenario::new(name)
        .running(Program::Idle)
        .error(REFUSED)
        .both_sides("refused")
        .cause("not_listening")
}

fn services() -> Vec<Scenario> {
    let server = PodSpec::new(Tls::default());
    let on_ipv6 = |scenario: Scenario| {
        scenario
            .setup(|setup| setup.service.primary_family = Some(Family::V6))
            .modes([Mode::DualStack])
    };
    vec![
        Scenario::new("named-port-among-others")
            .pods([PodSpec {
                port: 10250,
                ..server.clone()
            }])
            .setup(|setup| setup.service.metrics_port = true)
            .modes([Mode::Iptables, Mode::Aggregator]),
        Scenario::new("other-service-port").setup(|setup| setup.service.port = 8443),
        Scenario::new("host-network")
            .pods([server.clone().on_host_network()])
            .modes(EVERY_NETWORK),
        Scenario::new("host-network-on-callers-node")
            .pods([server.on_host_network().on(NodeId::Cp)])
            .modes([Mode::Iptables, Mode::Aggregator]),
        refused("terminating-endpoint")
            .pods([PodSpec::new(Program::Idle).in_state(PodState::Terminating)]),
        on_ipv6(Scenario::new("healthy-on-second-family")),
        on_ipv6(refused("not-listening-on-second-family")),
        on_ipv6(
            Scenario::new("webhook-node-drops-second-family")
                .cause("dropped_on_webhook_node")
                .fault(Fault::WebhookNodeDrops)
                .error(DEADLINE)
                .outcomes("syn_timeout", "syn_dropped"),
        ),
    ]
}

fn urls() -> Vec<Scenario> {
    let http2 = Tls {
        stack: Stack::Go,
        http2: true,
        ..Tls::default()
    };
    vec![
        Scenario::new("external-name").route(Route::ExternalName),
        refused("external-name-refused").route(Route::ExternalName),
        Scenario::new("url-with-name").route(Route::UrlWithName),
        Scenario::new("url-with-address")
            .route(Route::UrlWithAddress)
            .modes([Mode::Iptables, Mode::Ipv6]),
        refused("url-refused").route(Route::UrlWithAddress),
        // The API server speaks HTTP/2 to loopback URLs, and there requests and answers interleave.
        Scenario::new("http2")
            .pods([PodSpec::new(http2).on_host_network().on(NodeId::Cp)])
            .route(Route::UrlOnLoopback)
            .both_sides("established"),
    ]
}

fn dead_ends() -> Vec<Scenario> {
    let unseen = |name, route| Scenario::new(name).route(route).both_sides("");
    vec![
        unseen("service-missing", Route::MissingService)
            .cause("service_missing")
            .error("service \"webhook\" not found")
            .modes([Mode::Iptables, Mode::Aggregator]),
        unseen("service-port-missing", Route::MissingPort)
            .cause("service_port_missing")
            .error("no service port 444 found for service \"webhook\"")
            .modes([Mode::Iptables, Mode::Aggregator]),
        unseen("proxy-detour", Route::Service)
            .cause("proxy_detour")
            .error("proxyconnect tcp")
            .modes([Mode::HttpsProxy]),
    ]
}
