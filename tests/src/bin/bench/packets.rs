//! What each tool adds to traffic on open connections: round trips, admission calls and bulk data.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::{Call, Reply};

use crate::figures::{Rounds, table};
use crate::pair::{Pair, Pooled, start_on};
use crate::stand::OTHER_PORT;
use crate::timing::{Cost, in_turns};
use crate::tool::{Running, Tool, WATCHED_PORT, metrics};

const ROUNDS: usize = 9;
const TOOLS: [Tool; 4] = [Tool::Nothing, Tool::Empty, Tool::Agent, Tool::Tcpdump];
const ADDED: [&str; 3] = ["Empty programs add", "webhook-trace adds", "tcpdump adds"];

/// One pair of nodes for each of [`TOOLS`]. Fields are dropped in order.
pub struct Field {
    connections: Vec<Pooled>,
    pub tools: Vec<Vec<Running>>,
    pub pairs: Vec<Pair>,
}

impl Field {
    pub fn new(port: u16, start: impl Fn(&Pair, Tool) -> Result<Vec<Running>>) -> Result<Self> {
        let pairs = TOOLS.iter().map(|_| Pair::new());
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let connections = pairs.iter().map(|pair| pair.pooled_connection(port));
        let tools = pairs.iter().zip(TOOLS);
        Ok(Self {
            connections: connections.collect::<Result<_>>()?,
            tools: (tools.map(|(pair, tool)| start(pair, tool))).collect::<Result<_>>()?,
            pairs,
        })
    }

    /// The cost of a step with each tool.
    pub fn round(
        &mut self,
        steps: usize,
        step: impl Fn(&mut Pooled) -> Result<()> + Send,
    ) -> Result<Vec<Cost>> {
        in_turns(&mut self.connections, &self.tools, steps, step)
    }

    /// A step with no tool, and what each of the others adds.
    fn measure(
        &mut self,
        steps: usize,
        step: impl Fn(&mut Pooled) -> Result<()> + Copy + Send,
    ) -> Result<[Rounds; 4]> {
        let mut figures = TOOLS.map(|_| Rounds::default());
        for _ in 0..ROUNDS {
            let costs = self.round(steps, step)?;
            let bare = costs[0].whole;
            figures[0].0.push(bare);
            (1..4).for_each(|tool| figures[tool].0.push(costs[tool].whole - bare));
        }
        Ok(figures)
    }
}

pub fn on_webhooks_node(pair: &Pair, tool: Tool) -> Result<Vec<Running>> {
    Ok(vec![start_on(&pair.webhook, tool)?])
}

pub fn round_trips() -> Result<()> {
    let headings = [&["With no tool"], &ADDED[..], &["Against tcpdump"]].concat();
    table(
        "An unrelated round trip to a tracing node, in ns",
        &headings,
    );
    let mut field = Field::new(OTHER_PORT, on_webhooks_node)?;
    let [bare, empty, agent, tcpdump] = field.measure(10_000, |it| it.call(64))?;
    let ratio = agent.over(&tcpdump);
    println!("| {bare} | {empty} | {agent} | {tcpdump} | {ratio:.2} |");
    Ok(())
}

pub fn calls() -> Result<()> {
    let sizes = [(1_000, 5_000), (1_000_000, 200)];
    let real = real_calls(sizes.map(|(bytes, _)| bytes))?;
    let more = ["Against tcpdump", "A real call", "webhook-trace, % of it"];
    let headings = [&["Bytes", "Its packets, with no tool"], &ADDED[..], &more].concat();
    table(
        "An admission call with a tool on both nodes, in ns",
        &headings,
    );
    for ((bytes, calls), real) in sizes.into_iter().zip(real) {
        let mut field = Field::new(WATCHED_PORT, Pair::start_on_both)?;
        let [bare, empty, agent, tcpdump] = field.measure(calls, |it| it.call(bytes))?;
        for node in [&field.pairs[2].caller, &field.pairs[2].webhook] {
            let answered = metrics(node)?.outcomes(&[]).remove("answered");
            ensure!(answered == Some((calls * ROUNDS) as u64), "{answered:?}");
        }
        let (ratio, share) = (agent.over(&tcpdump), agent.median() / real * 100.0);
        println!(
            "| {bytes} | {bare} | {empty} | {agent} | {tcpdump} | {ratio:.2} | {real:.0} | \
             {share:.2} |"
        );
    }
    Ok(())
}

/// How long the API server waits for a webhook that allows at once, by its own account.
fn real_calls(sizes: [usize; 2]) -> Result<Vec<f64>> {
    const SUM: &str = "apiserver_admission_webhook_admission_duration_seconds_sum";
    let lab = Lab::start("calls", Mode::Iptables.options())?;
    let installed = Setup::default().install(&lab, "calls")?;
    let seconds = || -> Result<f64> {
        let metrics = lab.api.request("GET", "/metrics", None)?.body;
        let line = metrics.lines().find(|line| line.starts_with(SUM));
        Ok(line
            .and_then(|it| it.rsplit(' ').next())
            .context(SUM)?
            .parse()?)
    };
    let mean = |padding| {
        let call = || {
            let reply = installed.webhook.call(Call {
                padding,
                ..Call::default()
            })?;
            ensure!(matches!(reply, Reply::Allowed(_)), "{reply:?}");
            Ok(())
        };
        call()?;
        let (before, began, mut calls) = (seconds()?, Instant::now(), 0.0);
        while began.elapsed().as_secs() < 3 {
            call()?;
            calls += 1.0;
        }
        Ok((seconds()? - before) / calls * 1e9)
    };
    sizes.into_iter().map(mean).collect()
}

pub fn bulk() -> Result<()> {
    let headings = [
        "Traffic",
        "Gbit/s with no tool",
        "Empty programs",
        "webhook-trace",
        "tcpdump",
    ];
    table(
        "Bulk data to a tracing node: throughput lost, in %",
        &headings,
    );
    for (name, port) in [("Unrelated", OTHER_PORT), ("Traced", WATCHED_PORT)] {
        let mut field = Field::new(port, on_webhooks_node)?;
        let bits = field.connections[0].stream()? as f64 * 8.0;
        let [bare, added @ ..] = field.measure(5_000, |it| it.stream().map(drop))?;
        let lost = |added: f64, bare: f64| added / (bare + added) * 100.0;
        let [empty, agent, tcpdump] = added.map(|added| added.against(&bare, lost));
        let rate = bits / bare.median();
        println!("| {name} | {rate:.1} | {empty:.1} | {agent:.1} | {tcpdump:.1} |");
    }
    Ok(())
}
