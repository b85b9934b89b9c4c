//! What the client costs on a large cluster, near and far.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::forwarder::Forwarders;
use webhook_trace_lab::host::Process;
use webhook_trace_lab::relay::Link;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::{Namespace, Program};

use crate::figures::{Rounds, table};
use crate::large::{self, AGENTS};
use crate::usage::Usage;

const ROUNDS: usize = 3;
const NAME: &str = "refusing";

pub fn run() -> Result<()> {
    let lab = Lab::start("client", Mode::Aggregator.options())?;
    Namespace::create(&lab, AGENTS)?;
    let _forwarders = Forwarders::start(&lab, AGENTS)?;
    large::fill(&lab)?;
    let agents = Agent::start_everywhere(&lab, &[])?;
    let installed = Setup::running(Program::Idle).install(&lab, NAME)?;
    for agent in &agents {
        agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
    }
    // A refusal by a pod that has just turned ready has another cause.
    sleep(Duration::from_secs(65));
    installed.webhook.call(Handler::Allow)?;

    table("The client", &["Work", "Link", "Seconds", "MB", "Peak MiB"]);
    for (title, link) in [("fast", Link::default()), ("VPN", Link::VPN)] {
        row("`why NAME`", title, &lab, link, |desk| why(desk, &[NAME]))?;
        row("`why`", title, &lab, link, |desk| why(desk, &[]))?;
        row("`top`, to its first full screen", title, &lab, link, top)?;
    }

    let stopped = agents[0].process();
    stopped.signal(Signal::SIGSTOP)?;
    row(
        "`why NAME`, with a silent agent",
        "fast",
        &lab,
        Link::default(),
        |desk| why(desk, &[NAME]),
    )?;
    stopped.signal(Signal::SIGCONT)?;

    let saved = lab.site.dir.join("saved.json");
    Desk::new(&lab, [])?.run("why", &[NAME, "--save", &saved.to_string_lossy()])?;
    table("`why --from`", &["Events", "CPU seconds", "Peak MiB"]);
    for events in [9500, 19_000, 38_000] {
        from_file(&lab, &saved, events)?;
    }
    Ok(())
}

/// `work` returns the peak of its memory.
fn row(
    title: &str,
    way: &str,
    lab: &Lab,
    link: Link,
    work: impl Fn(&Desk) -> Result<f64>,
) -> Result<()> {
    let [mut seconds, mut megabytes, mut peak] = [(); 3].map(|()| Rounds::default());
    for _ in 0..ROUNDS {
        let mut desk = Desk::new(lab, [])?;
        let (relay, began) = (desk.move_away(link)?, Instant::now());
        peak.0.push(work(&desk)?);
        seconds.0.push(began.elapsed().as_secs_f64());
        megabytes.0.push(relay.bytes() as f64 / 1e6);
    }
    println!("| {title} | {way} | {seconds:.1} | {megabytes:.2} | {peak:.1} |");
    Ok(())
}

/// Runs `why` until it has named the cause. Returns its CPU seconds and the peak of its memory.
fn measure(desk: &Desk, why: Command) -> Result<(f64, f64)> {
    let process = desk
        .host()
        .net
        .enter(|| Process::spawn(why, &desk.lab.site.logs, "why"))?;
    let (usage, mut peak) = (Usage(process.id()), 0.0);
    // A process that has ended has no memory any more, and still has its clock.
    while let Ok(latest) = usage.peak_mib() {
        peak = latest;
        sleep(Duration::from_millis(5));
    }
    let (cpu, finished) = (usage.cpu_seconds()?, process.finish()?);
    ensure!(
        finished.stdout.contains("not_listening (observed)") && finished.stderr.is_empty(),
        "{finished}"
    );
    Ok((cpu, peak))
}

fn why(desk: &Desk, args: &[&str]) -> Result<f64> {
    let mut why = desk.command("why")?;
    why.args(args);
    Ok(measure(desk, why)?.1)
}

/// A screen is full when every source has answered, and no backend is unknown.
fn top(desk: &Desk) -> Result<f64> {
    let mut top = desk.top(&[], (200, 50))?;
    top.wait_until("a full screen", |screen| {
        screen.contains("1 broken")
            && screen.contains("99 idle")
            && !screen.contains("no answer")
            && !screen.contains("missing")
    })?;
    Usage(top.id()).peak_mib()
}

/// Repeats each agent's first failure on other connections, a few milliseconds apart.
fn from_file(lab: &Lab, saved: &Path, events: usize) -> Result<()> {
    let mut evidence: Value = serde_json::from_slice(&fs::read(saved)?)?;
    let agents = evidence["agents"].as_array_mut().context("no agents")?;
    let each = events / agents.len();
    for agent in agents {
        let first = agent["events"][0].take();
        let time = humantime::parse_rfc3339(first["time"].as_str().context("no event")?)?;
        let repeats = (0..each as u64).rev().map(|number| {
            let mut event = first.clone();
            let earlier = time - Duration::from_millis(number);
            event["time"] = json!(humantime::format_rfc3339_micros(earlier).to_string());
            event["connection"] = json!(format!("{number:08x}"));
            event
        });
        agent["events"] = repeats.collect();
    }
    let file = saved.with_extension("many");
    fs::write(&file, serde_json::to_string_pretty(&evidence)?)?;
    let (desk, [mut cpu, mut peak]) = (Desk::new(lab, [])?, [(); 2].map(|()| Rounds::default()));
    for _ in 0..ROUNDS {
        let mut why = desk.command("why")?;
        why.arg("--from").arg(&file);
        let (seconds, mib) = measure(&desk, why)?;
        cpu.0.push(seconds);
        peak.0.push(mib);
    }
    println!("| {events} | {cpu:.2} | {peak:.0} |");
    Ok(())
}
