//! `webhook-trace events`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use webhook_trace_lab::agent::{Event, Ports};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::{Finished, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::workload::{Program, Tls};

use crate::support::{Cluster, Pace, Side, Test, allowed, ensure_eq, expect, fails, tests};

pub fn tests() -> Vec<Test> {
    tests![on(Mode::Iptables, Pace::Crowd): filters, text_names_the_essentials, exit_codes]
}

fn refused_then_served<'a>(cluster: &'a Cluster, name: &str) -> Result<Installed<'a>> {
    let mut installed = cluster.install(name, &Setup::running(Program::Idle))?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    installed.pods[0].run(Tls::default())?;
    allowed(&installed.webhook.call(Handler::AllowAndClose)?)?;
    expect(
        &[cluster.cp()],
        installed.backend(),
        Side::Caller,
        "refused established answered",
    )?;
    Ok(installed)
}

fn events(cluster: &Cluster, args: &[&str]) -> Result<Finished> {
    cluster.cp().spawn_events(args)?.finish()
}

fn filters(cluster: &Cluster) -> Result<()> {
    let installed = refused_then_served(cluster, "filtered")?;
    let outcomes = |args: &[&str]| {
        let lines = events(cluster, &[&["-o", "json"], args].concat())?.success()?;
        lines
            .lines()
            .map(|line| Ok(Event::parse(line)?.outcome))
            .collect::<Result<Vec<_>>>()
    };
    let webhook = &installed.webhook;
    for name in [&webhook.backend, &webhook.configuration, &webhook.name] {
        ensure_eq!(outcomes(&[name])?, ["refused", "established"]);
    }
    ensure_eq!(outcomes(&["--failures", &webhook.name])?, ["refused"]);
    sleep(Duration::from_millis(1100));
    ensure_eq!(
        outcomes(&["--since", "1s", &webhook.name])?,
        Vec::<String>::new()
    );
    ensure_eq!(outcomes(&["--since", "90s", &webhook.name])?.len(), 2);
    Ok(())
}

fn text_names_the_essentials(cluster: &Cluster) -> Result<()> {
    let installed = refused_then_served(cluster, "in-words")?;
    let text = events(cluster, &["--failures", installed.backend()])?.success()?;
    let essentials = ["refused", installed.backend(), &installed.pods[0].spec.name];
    ensure!(
        text.lines()
            .any(|line| essentials.iter().all(|word| line.contains(word))),
        "{text}"
    );
    ensure!(
        !text.contains('\x1b'),
        "colour codes went into a file: {text:?}"
    );
    Ok(())
}

fn exit_codes(cluster: &Cluster) -> Result<()> {
    ensure_eq!(
        events(cluster, &["--since", "soon"])?.status.code(),
        Some(2)
    );
    let unknown = events(cluster, &["no-such-webhook"])?;
    ensure!(
        unknown.status.code() == Some(3) && unknown.stderr.contains("no-such-webhook"),
        "{unknown}"
    );

    let cp = cluster.lab.node(NodeId::Cp);
    let nobody = Ports::unused(cp).api.to_string();
    let mut unanswered = command(programs::product()?);
    unanswered.args(["events", "--agent", &nobody]);
    let unanswered = cp.host.run(unanswered)?;
    ensure!(
        unanswered.status.code() == Some(3) && unanswered.stderr.contains(&nobody),
        "{unanswered}"
    );
    Ok(())
}
