//! `agent --target`, with no cluster at all.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use socket2::{Domain, Socket, Type};
use webhook_trace_lab::agent::{Agent, Ports};
use webhook_trace_lab::cluster::{Authority, NodeId, Subject};
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::client::Action;
use webhook_trace_lab::roles::tls_server::Config;
use webhook_trace_lab::site::Site;

use crate::support::{
    LoneNode, Pace, Side, Test, ensure_eq, expect, expect_silence, only, settle, tests,
};

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Heavy):
        traces_targets,
        runs_from_any_directory,
        ignores_a_twin_on_the_same_kernel,
        sees_a_dropped_reply_to_a_caller_that_looks_watched,
        the_programs_log_only_when_asked,
    ]
}

/// Starts an HTTPS server, and returns it with a request that it answers.
pub fn serve(site: &Site, node: &LoneNode, listen: SocketAddr) -> Result<(Process, Action)> {
    let (authority, ca) = (Authority::new("ca")?, site.dir.join("ca.crt"));
    std::fs::write(&ca, authority.pem())?;
    let server_name = "target.lab.test".to_owned();
    let subject = Subject {
        common_name: "target",
        names: vec![server_name.clone()],
        ..Subject::default()
    };
    let role = Role::TlsServer(Config::new(
        "target",
        listen,
        authority.issue(subject, &site.dir)?,
    ));
    let mut server = node.0.host.spawn("server", role.command()?)?;
    server.wait_for_output("ready")?;
    Ok((server, Action::Get { server_name, ca }))
}

fn traces_targets(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let targets = [
        ("open", "127.0.0.1:8443".parse()?),
        ("closed", "127.0.0.1:8444".parse()?),
        ("closed6", "[::1]:8444".parse()?),
        // The node has no route to anything but loopback.
        ("unrouted", "10.244.9.9:8443".parse()?),
    ];
    let agent = node.agent(&targets)?;
    let (_server, get) = serve(site, &node, targets[0].1)?;
    node.dial(targets[0].1, get)?.success()?;
    for (_, address) in &targets[1..] {
        ensure!(!node.dial(*address, Action::Connect)?.status.success());
    }

    for side in Side::BOTH {
        expect(&[&agent], "open", side, "established answered")?;
    }
    for (name, address) in &targets[1..3] {
        let [caller, webhook] = Side::BOTH.map(|side| expect(&[&agent], name, side, "refused"));
        let (caller, webhook) = (caller?, webhook?);
        let refusal = only(&caller, "refused")?;
        ensure_eq!(refusal.connection, only(&webhook, "refused")?.connection);
        ensure_eq!(refusal.dialed, Some(*address));
        ensure_eq!(refusal.caller.process.as_deref(), Some("client"));
        ensure!(refusal.webhooks.is_empty(), "{refusal:?}");
    }
    expect(&[&agent], "unrouted", Side::Caller, "unreachable").map(drop)
}

fn runs_from_any_directory(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let (elsewhere, target) = (site.dir.join("elsewhere"), "127.0.0.1:8443".parse()?);
    std::fs::create_dir(&elsewhere)?;
    programs::copy(&programs::product()?, &elsewhere.join("webhook-trace"))?;
    let mut agent = command("./webhook-trace");
    agent
        .args(node.agent_command(&[("closed", target)])?.get_args())
        .current_dir(elsewhere);
    let agent = Agent::start(&node.0, Ports::DEFAULT, agent)?;
    node.dial(target, Action::Connect)?;
    expect(&[&agent], "closed", Side::Caller, "refused").map(drop)
}

/// Tracepoints fire for the whole kernel, and the twin uses the very same addresses.
fn ignores_a_twin_on_the_same_kernel(site: &Site) -> Result<()> {
    let (busy, idle) = (
        LoneNode::boot(site, NodeId::Worker1)?,
        LoneNode::boot(site, NodeId::Worker2)?,
    );
    let targets = [
        ("closed", "127.0.0.1:8443".parse()?),
        ("walled", "127.0.0.1:8444".parse()?),
    ];
    let (busy_agent, idle_agent) = (busy.agent(&targets)?, idle.agent(&targets)?);
    busy.0.host.net.wall("output", "tcp dport 8444")?;
    for (_, address) in targets {
        busy.dial(address, Action::Connect)?;
    }
    settle();
    expect(&[&busy_agent], "closed", Side::Caller, "refused")?;
    expect(&[&busy_agent], "walled", Side::Caller, "syn_dropped")?;
    for (name, _) in targets {
        Side::BOTH
            .into_iter()
            .try_for_each(|side| expect_silence(&idle_agent, name, side))?;
    }
    Ok(())
}

/// The early exit may say yes to any address, so it cannot tell which way a packet goes.
fn sees_a_dropped_reply_to_a_caller_that_looks_watched(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Worker1)?;
    let (webhook, caller) = ("127.0.0.1:8443".parse()?, "127.0.0.1:8444".parse()?);
    let agent = node.agent(&[("webhook", webhook), ("lookalike", caller)])?;
    let _server = serve(site, &node, webhook)?;
    let net = &node.0.host.net;
    net.wall("input", "tcp sport 8443")?;
    let socket = net.enter(|| Ok(Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?))?;
    socket.bind(&caller.into())?;
    let _in_progress = socket.connect(&webhook.into());
    let outcomes = "packet_dropped synack_timeout?";
    expect(&[&agent], "webhook", Side::Webhook, outcomes).map(drop)
}

fn the_programs_log_only_when_asked(site: &Site) -> Result<()> {
    let target = "127.0.0.1:8443".parse()?;
    let dial_under = |id, flags: &[&str]| {
        let node = LoneNode::boot(site, id)?;
        let mut command = node.agent_command(&[("walled", target)])?;
        command.args(flags);
        let agent = Agent::start(&node.0, Ports::DEFAULT, command)?;
        node.0.host.net.wall("output", "tcp dport 8443")?;
        node.dial(target, Action::Connect)?;
        expect(&[&agent], "walled", Side::Caller, "syn_dropped")?;
        anyhow::Ok((node, agent))
    };
    let (_quiet_node, quiet) = dial_under(NodeId::Worker1, &[])?;
    let (_verbose_node, verbose) = dial_under(NodeId::Worker2, &["--verbose"])?;
    for message in ["dials slot", ": reason "] {
        let has_logged = |agent: &Process| agent.stderr().contains(message);
        verbose.process().wait_until(has_logged)?;
        ensure!(!has_logged(&quiet.process()), "`{message}` came unasked");
    }
    Ok(())
}
