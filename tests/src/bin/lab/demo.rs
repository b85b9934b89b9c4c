//! `lab demo`: broken webhooks, called again and again, as two nodes' agents see them.

use std::io::{self, IsTerminal};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::cluster::{Lab, NodeId};
use webhook_trace_lab::host::Process;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, catalog};
use webhook_trace_lab::workload::{Call, Reply};
use webhook_trace_lab::{programs, wait};

const CAST: [(&str, &str); 6] = [
    ("healthy", "works"),
    ("not-listening", "is Ready, and nothing listens in its pod"),
    (
        "webhook-node-drops",
        "is behind a firewall rule on its own node",
    ),
    ("security-group", "is behind a firewall between the nodes"),
    ("reset-after-hello", "resets the TLS handshake"),
    ("slow-handler", "never answers"),
];
const LONGEST_RUN: Duration = Duration::from_mins(10);
const ROUND: Duration = Duration::from_secs(12);

pub fn run() -> Result<()> {
    programs::product()?;
    println!("Starting etcd, kube-apiserver and kube-proxy on three nodes made of namespaces...");
    let lab = Lab::start("demo", Mode::Iptables.options())?;
    println!("Starting a webhook-trace agent on each node...");
    let agents = Agent::start_everywhere(&lab, &[])?;
    println!("Installing {} webhooks:", CAST.len());
    let cast = CAST.iter().map(|(name, story)| {
        println!("  {name:20} {story}");
        install(&lab, &agents, name)
    });
    let cast = cast.collect::<Result<Vec<_>>>()?;

    let interactive = io::stdout().is_terminal();
    println!("\nCalling them. This is `webhook-trace events --follow` on cp and worker1.");
    if interactive {
        println!(
            "It ends after {}, or on Ctrl-C.",
            humantime::format_duration(LONGEST_RUN)
        );
    }
    let follow = |node: NodeId| {
        agents[node as usize]
            .spawn_events(&["--follow"])
            .map(Relay::new)
    };
    let mut relays = [follow(NodeId::Cp)?, follow(NodeId::Worker1)?];

    let start = Instant::now();
    let replies = round(&cast, &mut relays)?;
    println!("\nThe API server itself said only this:");
    for ((name, _), reply) in CAST.iter().zip(replies) {
        println!("  {name:20} {}", summary(&reply));
    }
    let mut next = start + ROUND;
    while interactive && next < start + LONGEST_RUN {
        wait::sleep_until(next);
        println!();
        round(&cast, &mut relays)?;
        next += ROUND;
    }
    Ok(())
}

fn install<'a>(lab: &'a Lab, agents: &[Agent], name: &str) -> Result<(Installed<'a>, Call)> {
    let scenario = catalog::named(name)?;
    let installed = scenario.setup.install(lab, name)?;
    for agent in agents {
        agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
    }
    if let Some(fault) = scenario.fault {
        fault.inject(&installed.pods[0])?;
    }
    // A pooled connection would leave the healthy webhook without an event after the first round.
    let call = match scenario.call.handler {
        Handler::Allow => Handler::AllowAndClose.into(),
        _ => scenario.call,
    };
    Ok((installed, call))
}

/// Calls every webhook at once, and shows events until the last call has been reported.
fn round(cast: &[(Installed, Call)], relays: &mut [Relay]) -> Result<Vec<Reply>> {
    thread::scope(|scope| {
        let calls: Vec<_> = (cast.iter())
            .map(|(installed, call)| scope.spawn(|| installed.webhook.call(call.clone())))
            .collect();
        let mut busy_at = Instant::now();
        while busy_at.elapsed() < Duration::from_secs(1) {
            if !calls.iter().all(thread::ScopedJoinHandle::is_finished) {
                busy_at = Instant::now();
            }
            sleep(Duration::from_millis(50));
            relays.iter_mut().try_for_each(Relay::print_new_lines)?;
        }
        calls
            .into_iter()
            .map(|call| call.join().expect("a call panicked"))
            .collect()
    })
}

fn summary(reply: &Reply) -> &str {
    match reply {
        Reply::Error(error) => error.rsplit_once("\": ").map_or(error, |(_, cause)| cause),
        Reply::Allowed(_) | Reply::FailedOpen => "admitted",
        Reply::HungUp => "nothing",
    }
}

/// Copies a process's output to ours, whole lines at a time.
struct Relay {
    process: Process,
    printed: usize,
}

impl Relay {
    fn new(process: Process) -> Self {
        Self {
            process,
            printed: 0,
        }
    }

    fn print_new_lines(&mut self) -> Result<()> {
        self.process.ensure_running()?;
        let output = self.process.stdout();
        let whole_lines = output.rfind('\n').map_or(0, |end| end + 1);
        print!("{}", &output[self.printed..whole_lines]);
        self.printed = whole_lines;
        Ok(())
    }
}
