//! One agent on the guest's true root cgroup, which has both ends of each call.

mod cases;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::{Event, Metrics, START_LIMIT};
use webhook_trace_lab::host::{Cgroup, Netns, Process, command};
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::tiny_program::Hook;
use webhook_trace_lab::{bpf, programs, wait};

use self::cases::{Case, Server};
use crate::webhook::{Certificates, ensure_met};
use crate::{DIR, Results};

pub fn run(root: &Cgroup, certificates: &Certificates) -> Result<Results> {
    let (cases, service) = (cases::all(), root.child("system.slice")?);
    let pod = cases::build_network()?;
    let _servers = start_servers(&pod, &cases, certificates)?;
    let mut agent = start_agent(&cases)?;
    let mut follow = command(programs::product()?);
    follow.args([
        "events",
        "--agent=127.0.0.1:19443",
        "--follow",
        "-o",
        "json",
    ]);
    let feed = Process::spawn(follow, Path::new(DIR), "events")?;

    let call = |case: &Case| {
        // The client starts in this process's cgroup. Only a hook below the root sees this dial.
        let cgroup = if case.name == "no-route" {
            &service
        } else {
            root
        };
        cgroup.procs()?.write_all(b"0")?;
        let client = certificates.client(case.address, Handler::Allow)?;
        ensure_met(
            Process::spawn(client, Path::new(DIR), "client")?,
            case.error,
        )
    };
    // Judged only after the last call, so that a late or repeated event shows too.
    let calls: Vec<_> = cases.iter().map(call).collect();
    let mut results = vec![("hooks".to_owned(), hooks_are_attached(root))];
    for (case, called) in cases.iter().zip(calls) {
        let judged = called.and_then(|()| judge(case, &feed));
        results.push((case.name.to_owned(), judged));
    }
    agent.ensure_running()?;
    if results.iter().any(|(_, result)| result.is_err()) {
        println!("The agent logged:\n{}{}", agent.stderr(), feed.stderr());
    }
    Ok(results)
}

fn start_servers(pod: &Netns, cases: &[Case], certificates: &Certificates) -> Result<Vec<Process>> {
    let mut servers = Vec::new();
    for case in cases {
        let role = match case.server {
            Server::Absent => continue,
            Server::Raw(behaviour) => Role::RawServer(case.address, behaviour),
            Server::Tls => certificates.server(case.address),
        };
        let mut server =
            pod.enter(|| Process::spawn(role.command()?, Path::new(DIR), case.name))?;
        server.wait_for_output("ready")?;
        servers.push(server);
    }
    Ok(servers)
}

fn start_agent(cases: &[Case]) -> Result<Process> {
    let mut agent = command(programs::product()?);
    agent.args(["agent", "--node-name=guest", "--state-dir=/tmp/state"]);
    agent.args(
        cases
            .iter()
            .map(|case| format!("--target={}={}", case.name, case.address)),
    );
    let mut agent = Process::spawn(agent, Path::new(DIR), "agent")?;
    // The whole log, because a verifier's complaint is long.
    agent
        .wait_within(START_LIMIT, |_| get("/readyz").is_ok())
        .with_context(|| agent.stderr())?;
    Ok(agent)
}

fn get(path: &str) -> Result<String> {
    Ok(ureq::get(format!("http://127.0.0.1:19444{path}"))
        .call()?
        .body_mut()
        .read_to_string()?)
}

fn hooks_are_attached(root: &Cgroup) -> Result<()> {
    let metrics = Metrics(get("/metrics")?);
    let hooks = metrics.series("hook_attached", &[]);
    ensure!(
        !hooks.is_empty() && hooks.iter().all(|hook| hook.1 > 0.0),
        "{hooks:?}"
    );
    let on_root = bpf::hooks_in_use(root.path())?;
    ensure!(
        on_root == [Hook::INGRESS.1, Hook::EGRESS.1],
        "the root cgroup has programs of the types {on_root:?}"
    );
    Ok(())
}

fn judge(case: &Case, feed: &Process) -> Result<()> {
    let mut events = Vec::new();
    let arrived = wait::within(std::time::Duration::from_secs(10), "events", || {
        let output = feed.stdout();
        let lines = output
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        events = lines.map(Event::parse).collect::<Result<_>>()?;
        events.retain(|event| event.backend == case.name);
        Ok((events.len() >= case.events.len()).then_some(()))
    });
    let mut seen: Vec<_> = events
        .iter()
        .map(|e| format!("{} {}", e.side, e.outcome))
        .collect();
    seen.sort();
    let comparison = format!("expected {:?}, and got {events:#?}", case.events);
    arrived.context(comparison.clone())?;
    ensure!(seen == case.events, comparison);
    for event in &events {
        ensure!(
            event.connection == events[0].connection,
            "the sides do not join: {events:#?}"
        );
        let is_named = event.caller.process.as_deref() == Some("kube-apiserver");
        ensure!(
            is_named && event.caller.kind == "apiserver",
            "the wrong caller: {event:?}"
        );
        let named = event.drop_reason.as_deref() == Some("NETFILTER_DROP");
        ensure!(
            named || event.outcome != "syn_dropped",
            "the wrong reason: {event:?}"
        );
    }
    Ok(())
}
