//! The TCP handshake never completes.

use std::time::Duration;

use super::{DEADLINE, REFUSED};
use crate::cluster::NodeId;
use crate::fault::Fault;
use crate::roles::raw_server::Behaviour;
use crate::scenario::{EVERY_NETWORK, Mode, Plot, Scenario};
use crate::workload::{Listen, PodSpec, PodState, Program, Tls};

const FIREWALL: &str = "NETFILTER_DROP";

pub fn scenarios() -> Vec<Scenario> {
    [refusals(), rejections(), silence()].concat()
}

fn refusals() -> Vec<Scenario> {
    let refused = |name, pod| {
        Scenario::new(name)
            .pods([pod])
            .error(REFUSED)
            .both_sides("refused")
    };
    let (idle, server) = (PodSpec::new(Program::Idle), PodSpec::new(Tls::default()));
    vec![
        refused("not-listening", idle.clone())
            .cause("not_listening")
            .modes(EVERY_NETWORK),
        refused("not-listening-on-callers-node", idle.clone().on(NodeId::Cp))
            .cause("not_listening")
            .modes(EVERY_NETWORK),
        refused("not-listening-on-host-network", idle.on_host_network())
            .cause("not_listening")
            .modes(EVERY_NETWORK),
        refused(
            "listening-on-loopback",
            server.clone().listening(Listen::OnLoopback),
        )
        .cause("listening_on_loopback"),
        refused(
            "wrong-target-port",
            server.clone().listening(Listen::OnPort(10443)),
        )
        .cause("wrong_target_port"),
        refused(
            "only-metrics-port-listens",
            server.listening(Listen::OnPort(8443)),
        )
        .cause("not_listening"),
    ]
}

fn rejections() -> Vec<Scenario> {
    let not_ready = [PodSpec::new(Tls::default()).in_state(PodState::NotReady)];
    vec![
        Scenario::new("webhook-node-resets")
            .cause("dropped_on_webhook_node")
            .fault(Fault::WebhookNodeResets)
            .error(REFUSED)
            .outcomes("refused", "syn_dropped")
            .drop_reason(FIREWALL),
        Scenario::new("webhook-node-rejects")
            .cause("dropped_on_webhook_node")
            .fault(Fault::WebhookNodeRejectsPort)
            .error(REFUSED)
            .outcomes("unreachable", "syn_dropped")
            .drop_reason(FIREWALL)
            .modes(EVERY_NETWORK),
        Scenario::new("webhook-node-prohibits")
            .cause("dropped_on_webhook_node")
            .fault(Fault::WebhookNodeProhibits)
            .error("connect: no route to host")
            .outcomes("unreachable", "syn_dropped")
            .drop_reason(FIREWALL),
        Scenario::new("stale-endpoint")
            .cause("stale_endpoint")
            .fault(Fault::PodVanishes)
            .error("connect: no route to host|context deadline exceeded")
            .outcomes("unreachable|syn_timeout", "syn_dropped?"),
        Scenario::new("no-ready-endpoint")
            .cause("no_ready_endpoints")
            .pods(not_ready.clone())
            .error(REFUSED)
            .outcomes("unreachable", "")
            .modes([Mode::Iptables, Mode::Vxlan, Mode::Ipv6]),
        Scenario::new("no-ready-endpoint")
            .cause("no_ready_endpoints")
            .pods(not_ready)
            .error("no endpoints available for service")
            .both_sides("")
            .modes([Mode::Aggregator]),
    ]
}

fn silence() -> Vec<Scenario> {
    let hangs = |name, fault| Scenario::new(name).fault(fault).error(DEADLINE);
    let on_webhook_node = |name, fault| {
        hangs(name, fault)
            .cause("dropped_on_webhook_node")
            .outcomes("syn_timeout", "syn_dropped")
            .drop_reason(FIREWALL)
    };
    vec![
        on_webhook_node("webhook-node-drops", Fault::WebhookNodeDrops).modes(EVERY_NETWORK),
        // The dial outlives the call by far, and its end must not count as a second failure.
        on_webhook_node("dial-is-given-up", Fault::WebhookNodeDrops).watch_for(33),
        // The late connection is pooled, with no request on it.
        on_webhook_node("dial-succeeds-late", Fault::WebhookNodeDrops)
            .plot(Plot::Heals)
            .outcomes("syn_timeout established", "syn_dropped established")
            .watch_for(16),
        on_webhook_node("host-firewall-drops", Fault::WebhookNodeDrops)
            .pods([PodSpec::new(Tls::default()).on_host_network()]),
        on_webhook_node("tunnel-packet-dropped", Fault::WebhookNodeDropsTunnel)
            .modes([Mode::Vxlan]),
        on_webhook_node("tc-drops", Fault::WebhookNodeDropsInTc)
            .drop_reason("TC_EGRESS")
            .modes([Mode::Iptables, Mode::Aggregator, Mode::Ipv6]),
        hangs("webhook-node-drops-synack", Fault::WebhookNodeDropsReplies)
            .cause("dropped_on_webhook_node")
            .outcomes("syn_timeout", "packet_dropped synack_timeout?")
            .drop_reason(FIREWALL),
        hangs("caller-node-drops", Fault::CallerNodeDrops)
            .cause("dropped_on_caller_node")
            .outcomes("syn_dropped", "")
            .drop_reason(FIREWALL)
            .modes(EVERY_NETWORK),
        hangs("network-drops", Fault::NetworkDrops)
            .cause("dropped_in_network")
            .outcomes("syn_timeout", "")
            .modes(EVERY_NETWORK),
        hangs("network-drops-short-timeout", Fault::NetworkDrops)
            .cause("dropped_in_network")
            .setup(|setup| setup.webhook.timeout = Duration::from_secs(1))
            .outcomes("syn_timeout", ""),
        hangs("network-drops-replies", Fault::NetworkDropsReplies)
            .cause("reply_dropped")
            .outcomes("syn_timeout", "synack_timeout")
            .modes(EVERY_NETWORK),
        Scenario::new("accept-queue-full")
            .cause("accept_queue_full")
            .running(Behaviour::NeverAccept)
            .error(DEADLINE)
            .outcomes("syn_timeout", "syn_ignored")
            .modes([Mode::Iptables, Mode::Ipv6]),
    ]
}
