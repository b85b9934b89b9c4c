//! What an armed agent adds to a packet.
//!
//! Its tracepoint fires for the whole kernel, so it also slows the node that has no tool. That
//! share is measured apart, by turning it on and off in quick succession.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};
use webhook_trace_lab::agent::Ports;
use webhook_trace_lab::bpf::links_held_by;
use webhook_trace_lab::wait;

use crate::figures::{Rounds, table};
use crate::round_trips::take_so_many_turns;
use crate::stand::{OTHER_PORT, Stand, Tool, WATCHED_PORT};

const ROUNDS: usize = 41;
/// Six packets each are fewer than the agent may report in a second, and fit its ring buffer.
const TRIPS: usize = 500;
const TOOLS: [Tool; 3] = [Tool::Nothing, Tool::Agent, Tool::Tcpdump];

pub fn run() -> Result<()> {
    let stands = TOOLS
        .into_iter()
        .map(Stand::start)
        .collect::<Result<Vec<_>>>()?;
    let headings = [
        "Packets",
        "Unarmed agent",
        "Arming adds",
        "Armed agent",
        "tcpdump",
        "Armed / tcpdump",
    ];
    table("What each tool adds to a packet, in ns", &headings);
    for (name, port, is_capture) in [
        ("Unrelated", OTHER_PORT, true),
        ("The backend's, armed by `why`", WATCHED_PORT, false),
        ("The backend's, in a capture", WATCHED_PORT, true),
    ] {
        let measure = || {
            let times = take_so_many_turns(&stands, port, 64, TRIPS)?;
            // A trip is two packets.
            anyhow::Ok([0, 1, 2].map(|tool| times[tool].median() / 2.0))
        };
        let [mut unarmed, mut arming, mut armed, mut tcpdump] = [(); 4].map(|()| Rounds::default());
        for _ in 0..ROUNDS {
            let before = measure()?;
            let during = while_armed(&stands[1], is_capture, measure)?;
            let after = measure()?;
            let [bare, agent, peer] = [0, 1, 2].map(|tool| before[tool].midpoint(after[tool]));
            unarmed.0.push(agent - bare);
            arming.0.push(during[1] - agent);
            armed.0.push(during[1] - bare);
            tcpdump.0.push(peer - bare);
            // The agent may be armed twice a second.
            sleep(Duration::from_millis(500));
        }
        let ratio = armed.over(&tcpdump);
        println!("| {name} | {unarmed} | {arming} | {armed} | {tcpdump} | {ratio:.2} |");
    }
    Ok(())
}

fn while_armed<T>(stand: &Stand, is_capture: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (agent, net) = (stand.usage().0, &stand.node.host.net);
    let unarmed = links_held_by(agent)?;
    let mut stream = net.enter(|| Ok(TcpStream::connect(Ports::DEFAULT.api)?))?;
    write!(
        stream,
        "POST /v1/packets?backend=webhook&seconds=60&all={is_capture} HTTP/1.0\r\n\r\n"
    )?;
    let (mut status, mut lines) = (String::new(), BufReader::new(&stream));
    lines.read_line(&mut status)?;
    ensure!(status.contains("200"), "the agent was not armed: {status}");
    let result = scope(|scope| {
        scope.spawn(move || io::copy(&mut lines, &mut io::sink()));
        let result = work();
        stream.shutdown(Shutdown::Both)?;
        result
    });
    drop(stream);
    wait::until("the agent to be disarmed", || {
        Ok(links_held_by(agent)? == unarmed)
    })?;
    result
}
