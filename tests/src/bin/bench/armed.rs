//! What an armed agent on the webhook's node adds to a packet.
//!
//! Its tracepoint fires for the whole kernel, so it also slows the nodes that have no tool. They are
//! therefore measured just before and just after each arming.

use std::io::BufRead;
use std::net::Shutdown;
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use webhook_trace_lab::agent::arm;
use webhook_trace_lab::bpf::links_held_by;
use webhook_trace_lab::host::Netns;
use webhook_trace_lab::tiny_program::TinyProgram;
use webhook_trace_lab::wait;

use crate::figures::{Rounds, table};
use crate::packets::{Field, on_webhooks_node};
use crate::stand::OTHER_PORT;
use crate::tool::WATCHED_PORT;

const ROUNDS: usize = 31;
/// Three records each are fewer than the agent may report in a second.
const CAPTURED_TRIPS: usize = 3_000;
const TRIPS: usize = 10_000;
/// The agent's budget of packets is renewed after it.
const BUDGET_PERIOD: Duration = Duration::from_secs(1);

pub fn run() -> Result<()> {
    let headings = [
        "Packets",
        "Empty programs",
        "Unarmed agent",
        "Armed agent",
        "Of that, in its process",
        "Of that, for sharing a kernel",
        "tcpdump",
        "Armed and alone, against tcpdump",
        "What arming adds, against tcpdump",
    ];
    table("What each tool adds to a packet, in ns", &headings);
    for (name, port, is_capture) in [
        ("Unrelated", OTHER_PORT, false),
        ("The backend's, armed by `why`", WATCHED_PORT, false),
        ("The backend's, in a capture", WATCHED_PORT, true),
    ] {
        let [floor, unarmed, armed, in_process, shared, tcpdump] = measure(port, is_capture)?;
        let alone = armed.against(&shared, |a, b| a - b);
        let added = alone.against(&unarmed, |a, b| a - b);
        println!(
            "| {name} | {floor} | {unarmed} | {armed} | {in_process} | {shared} | {tcpdump} | \
             {:.2} | {:.2} |",
            alone.over(&tcpdump),
            added.over(&tcpdump)
        );
    }
    Ok(())
}

/// The table's columns, up to tcpdump's.
fn measure(port: u16, is_capture: bool) -> Result<[Rounds; 6]> {
    let mut field = Field::new(port, on_webhooks_node)?;
    let (agent, net) = (
        field.tools[2][0].usage().0,
        field.pairs[2].webhook.host.net.clone(),
    );
    let trips = if is_capture { CAPTURED_TRIPS } else { TRIPS };
    let mut round = || {
        let costs = field.round(trips, |it| it.call(1_000))?;
        // A trip is two packets.
        let times = [0, 1, 2, 3].map(|tool| costs[tool].whole / 2.0);
        anyhow::Ok((times, costs[2].in_process / 2.0))
    };
    let mut columns = [(); 6].map(|()| Rounds::default());
    for _ in 0..ROUNDS {
        let tap = TinyProgram::empty_on_tracepoint(c"netif_receive_skb")?;
        let empty = round()?.0;
        drop(tap);
        let before = round()?.0;
        let (during, in_process) = while_armed(agent, &net, is_capture, || {
            // A capture's first packets fill its buffers. tcpdump's are long filled.
            if is_capture {
                round()?;
                sleep(BUDGET_PERIOD);
            }
            round()
        })?;
        let after = round()?.0;
        let [bare, _, unarmed, tcpdump] = [0, 1, 2, 3].map(|at| before[at].midpoint(after[at]));
        // Of a trip's two packets, one arrives at the caller's node.
        let elsewhere = |times: [f64; 4]| (times[0] - bare) / 2.0;
        let row = [
            empty[1] - bare - elsewhere(empty),
            unarmed - bare,
            during[2] - bare,
            in_process,
            elsewhere(during),
            tcpdump - bare,
        ];
        for (column, figure) in columns.iter_mut().zip(row) {
            column.0.push(figure);
        }
    }
    Ok(columns)
}

/// Fails if the agent lost a packet, which would make it look cheaper.
fn while_armed<T>(
    agent: u32,
    net: &Netns,
    is_capture: bool,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let unarmed = links_held_by(agent)?;
    let (status, lines) = arm(net, &format!("backend=webhook&seconds=60&all={is_capture}"))?;
    let stream = lines.get_ref().try_clone()?;
    ensure!(status.contains("200"), "the agent was not armed: {status}");
    let (result, last_report) = scope(|scope| {
        let reports = lines.lines().map_while(Result::ok);
        let reader = scope.spawn(|| reports.filter(|it| it.starts_with("{\"report")).last());
        let result = work();
        stream.shutdown(Shutdown::Both)?;
        anyhow::Ok((result, reader.join().ok().flatten()))
    })?;
    drop(stream);
    let last_report: Value = serde_json::from_str(&last_report.context("no report came")?)?;
    ensure!(last_report["report"]["lost"] == 0, "{last_report}");
    wait::until("the agent to be disarmed", || {
        Ok(links_held_by(agent)? == unarmed)
    })?;
    result
}
