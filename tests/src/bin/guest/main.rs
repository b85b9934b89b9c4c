//! The tests that `cargo xtask test-kernels` runs inside a guest, on its true root cgroup.

mod cases;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::{Event, Metrics};
use webhook_trace_lab::cluster::{Authority, Subject};
use webhook_trace_lab::host::{Netns, Process, command};
use webhook_trace_lab::roles::client::{self, Action};
use webhook_trace_lab::roles::tls_server::{self, TlsVersion};
use webhook_trace_lab::roles::{self, Role};
use webhook_trace_lab::{programs, wait};

use cases::{Case, Server};

const DIR: &str = "/tmp/guest";
const CA: &str = "/tmp/guest/ca.crt";
const SERVER_NAME: &str = "webhook.lab.test";

fn main() -> Result<ExitCode> {
    roles::play_if_asked();
    ensure!(
        fs::read_to_string("/proc/cmdline")?.contains("webhook_trace_guest"),
        "this takes over the root cgroup and the network, so it runs only under `cargo xtask \
         test-kernels`"
    );
    let cases = cases::all();
    let pod = cases::build_network()?;
    let _servers = start_servers(&pod, &cases)?;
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

    // Judged only after the last call, so that a late or repeated event shows too.
    let calls: Vec<_> = cases.iter().map(call).collect();
    let mut results = vec![("hooks", hooks_are_attached())];
    for (case, called) in cases.iter().zip(calls) {
        results.push((case.name, called.and_then(|()| judge(case, &feed))));
    }
    agent.ensure_running()?;

    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    for (name, result) in &results {
        let verdict = result
            .as_ref()
            .map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        println!("test {}::{name} ... {verdict}", release.trim());
    }
    let failed = results.iter().filter(|(_, result)| result.is_err()).count();
    if failed > 0 {
        println!("The agent logged:\n{}{}", agent.stderr(), feed.stderr());
    }
    println!("{} passed, {failed} failed", results.len() - failed);
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn start_servers(pod: &Netns, cases: &[Case]) -> Result<Vec<Process>> {
    let ca = Authority::new("guest-ca")?;
    let subject = Subject {
        common_name: "webhook",
        names: vec![SERVER_NAME.to_owned()],
        ..Subject::default()
    };
    let identity = ca.issue(subject, Path::new(DIR))?;
    fs::write(CA, ca.pem())?;
    let mut servers = Vec::new();
    for case in cases {
        let role = match case.server {
            Server::Absent => continue,
            Server::Raw(behaviour) => Role::RawServer(case.address, behaviour),
            Server::Tls => Role::TlsServer(tls_server::Config {
                pod: case.name.to_owned(),
                listen: case.address,
                identity: identity.clone(),
                version: TlsVersion::V13,
                client_ca: None,
                client_certificate_optional: false,
                only_p384: false,
                idle_seconds: 60,
                http2: false,
            }),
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
        .wait_until(|_| get("/readyz").is_ok())
        .with_context(|| agent.stderr())?;
    Ok(agent)
}

fn get(path: &str) -> Result<String> {
    Ok(ureq::get(format!("http://127.0.0.1:19444{path}"))
        .call()?
        .body_mut()
        .read_to_string()?)
}

fn hooks_are_attached() -> Result<()> {
    let metrics = Metrics(get("/metrics")?);
    let hooks = metrics.series("hook_attached", &[]);
    ensure!(
        !hooks.is_empty() && hooks.iter().all(|hook| hook.1 > 0.0),
        "{hooks:?}"
    );
    Ok(())
}

/// Dials once, and fails unless the client met what the case staged.
fn call(case: &Case) -> Result<()> {
    let action = Action::Get {
        server_name: SERVER_NAME.to_owned(),
        ca: CA.into(),
    };
    let client = Role::Client(client::Config {
        to: case.address,
        action,
    })
    .command()?;
    let finished = Process::spawn(client, Path::new(DIR), "client")?.finish()?;
    let as_staged = case.error.map_or(finished.status.success(), |text| {
        finished.stderr.contains(text)
    });
    ensure!(
        as_staged,
        "the client should have met {:?}: {finished}",
        case.error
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
        let named = event.drop_reason.as_deref() == Some("NETFILTER_DROP");
        ensure!(
            named || event.outcome != "syn_dropped",
            "the wrong reason: {event:?}"
        );
    }
    Ok(())
}
