//! What each tool adds to unrelated traffic. One thread takes turns among nodes that are alike
//! but for their tool, so whatever else the machine does hits them all.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::Result;

use crate::figures::{Rounds, table};
use crate::stand::{OTHER_PORT, Stand, Tool};

const ROUNDS: usize = 9;
const TRIPS: usize = 20_000;
const TOOLS: [Tool; 4] = [Tool::Nothing, Tool::Empty, Tool::Agent, Tool::Tcpdump];

pub fn run() -> Result<()> {
    let stands = TOOLS
        .into_iter()
        .map(Stand::start)
        .collect::<Result<Vec<_>>>()?;
    let headings = [
        "Bytes",
        "With no tool",
        "Empty programs add",
        "webhook-trace adds",
        "tcpdump adds",
        "webhook-trace / tcpdump",
    ];
    table("Unrelated round trips, in ns", &headings);
    for size in [64, 60_000] {
        let mut medians = TOOLS.map(|_| Rounds::default());
        for _ in 0..ROUNDS {
            for (rounds, times) in medians
                .iter_mut()
                .zip(take_turns(&stands, OTHER_PORT, size)?)
            {
                rounds.0.push(times.median());
            }
        }
        let [empty, agent, tcpdump] = [1, 2, 3]
            .map(|tool| medians[tool].against(&medians[0], |with, without| with - without));
        println!(
            "| {size} | {} | {empty} | {agent} | {tcpdump} | {:.2} |",
            medians[0],
            agent.over(&tcpdump)
        );
    }
    Ok(())
}

/// The time of each trip on each stand, over new connections.
pub fn take_turns(stands: &[Stand], port: u16, size: usize) -> Result<Vec<Rounds>> {
    take_so_many_turns(stands, port, size, TRIPS)
}

pub fn take_so_many_turns(
    stands: &[Stand],
    port: u16,
    size: usize,
    trips: usize,
) -> Result<Vec<Rounds>> {
    let connections = stands.iter().map(|stand| stand.connect(port));
    let connections = connections.collect::<Result<Vec<_>>>()?;
    let (mut times, mut message) = (vec![Rounds::default(); stands.len()], vec![0; size]);
    let (mut order, mut random) = (
        (0..stands.len()).collect::<Vec<_>>(),
        fastrand::Rng::with_seed(1),
    );
    for _ in 0..trips {
        random.shuffle(&mut order);
        for &stand in &order {
            let [client, server] = &connections[stand];
            let began = Instant::now();
            pass(client, server, &mut message)?;
            pass(server, client, &mut message)?;
            times[stand].0.push(began.elapsed().as_nanos() as f64);
        }
    }
    Ok(times)
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, message: &mut [u8]) -> Result<()> {
    from.write_all(message)?;
    Ok(to.read_exact(message)?)
}
