//! The agent leaves the root cgroup's `connect` hooks to the network plugin, and still sees every
//! dial.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::socket_balancer::SocketBalancer;
use webhook_trace_lab::tiny_program::Hook;
use webhook_trace_lab::{bpf, wait};

use crate::standalone::serve;
use crate::support::{LoneNode, Pace, Side, Test, ensure_eq, expect, only, tests};

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Heavy):
        the_root_cgroup_has_nothing_that_cilium_would_detach,
        a_caller_in_the_root_cgroup_keeps_its_name_and_kind,
        a_dial_with_no_route_is_seen_from_a_new_cgroup,
        a_balancer_that_allows_no_other_program_keeps_running,
    ]
}

fn the_root_cgroup_has_nothing_that_cilium_would_detach(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = node.agent(&[("any", "127.0.0.1:8443".parse()?)])?;
    ensure_eq!(
        bpf::hooks_in_use(node.0.host.cgroup.path())?,
        [Hook::INGRESS.1, Hook::EGRESS.1]
    );
    Ok(())
}

fn a_caller_in_the_root_cgroup_keeps_its_name_and_kind(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let targets = [
        ("v4", "127.0.0.1:8443".parse()?),
        ("v6", "[::1]:8443".parse()?),
    ];
    let agent = node.agent(&targets)?;
    for (name, to) in targets {
        let action = Action::Connect;
        Config { to, action }.run_as("kube-apiserver", &node.0.host)?;
        let events = expect(&[&agent], name, Side::Caller, "refused")?;
        let caller = &only(&events, "refused")?.caller;
        ensure_eq!(caller.process.as_deref(), Some("kube-apiserver"));
        ensure_eq!(caller.kind, "apiserver");
    }
    Ok(())
}

fn a_dial_with_no_route_is_seen_from_a_new_cgroup(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let to = "10.244.9.9:8443".parse()?;
    let agent = node.agent(&[("unrouted", to)])?;
    let host = &node.0.host;
    let pod = host.nested("kubepods/new", host.net.clone())?;
    wait::until("the new cgroup to have the hooks", || {
        let hooks = bpf::hooks_in_use(&host.cgroup.path().join("kubepods"))?;
        Ok(hooks.contains(&Hook::CONNECT4.1))
    })?;
    let action = Action::Connect;
    Config { to, action }.run_as("kube-apiserver", &pod)?;
    let events = expect(&[&agent], "unrouted", Side::Caller, "unreachable")?;
    ensure_eq!(only(&events, "unreachable")?.caller.kind, "apiserver");
    Ok(())
}

fn a_balancer_that_allows_no_other_program_keeps_running(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let (service, endpoint): (SocketAddr, _) =
        ("10.96.0.9:443".parse()?, "127.0.0.1:8443".parse()?);
    SocketBalancer::attach_overridable(&node.0, service, endpoint)?;
    let agent = node.agent(&[("balanced", endpoint)])?;
    let (_server, get) = serve(site, &node, endpoint)?;
    node.dial(service, get)?.success()?;
    expect(&[&agent], "balanced", Side::Caller, "established answered")?;
    let status = agent.status()?.to_string();
    ensure!(status.contains("allows no other"), "{status}");
    Ok(())
}
