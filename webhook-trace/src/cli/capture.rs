//! `webhook-trace capture`.

use std::{
    collections::HashMap,
    fs,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, future::join_all, stream};
use jiff::SignedDuration;
use tokio::time::{Instant, timeout};

use super::{
    WRONG_USAGE,
    asking::{Names, TIMEOUT, find_agents},
    duration,
    output::{is_closed_pipe, tell},
};
use crate::{
    capture::{File, Merge},
    cluster::KubeOptions,
    diagnose::{
        facts::timeline::shift,
        words::{count, list, span},
    },
    evidence::{
        Collector, Period, Remote,
        agents::{AgentOptions, MOST_ARMED_AGENTS, PacketLines, Wanted},
        clock::Offset,
        schedule,
    },
    model::{
        Backend, Evidence, LONGEST_ARMING, MOST_ARMED_BACKENDS, Packet, PacketLine, TapReport,
    },
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.required(true).help(
    "A webhook, a configuration or a backend. Or part of a name, a namespace, a workload, or KIND/NAME"
)))]
pub(super) struct Args {
    #[command(flatten)]
    names: Names,
    /// The pcapng file to write. `-` is standard output, as for `wireshark -k -i -`
    #[arg(short, long, value_name = "FILE")]
    write: PathBuf,
    /// How long to capture, up to 5m. Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "30s", value_parser = length)]
    length: Duration,
    #[command(flatten)]
    agents: AgentOptions,
}

fn length(text: &str) -> Result<Duration, String> {
    let length = duration::parse(text)?;
    let is_allowed = !length.is_zero() && length <= LONGEST_ARMING;
    (is_allowed.then_some(length)).ok_or("a capture lasts more than 0s, and at most 5m".to_owned())
}

/// An armed agent.
struct End {
    clock: Offset,
    /// What is added to its times.
    correction: SignedDuration,
    latest: TapReport,
    /// By cell, what its brief packets are like.
    series: HashMap<u32, Packet>,
    trouble: Option<String>,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let is_piped = args.write == Path::new("-");
    if is_piped && io::stdout().is_terminal() {
        let advice = "a capture is not text. Name a file, or pipe it into `wireshark -k -i -`";
        tell("error", advice);
        return Ok(WRONG_USAGE.into());
    }
    let question = args.names.question(Period::default());
    let collector = Collector::new(Remote::new(kube, &args.agents), question);
    let evidence = locate(&collector).await?;
    let backends = evidence.backends.iter().map(|it| it.backend.clone());
    let backends: Vec<_> = backends.collect();
    let (mut ends, lines) = arm(&collector, &backends, args.length).await?;
    let gaps = gaps(&evidence, &ends);

    // Only now, so that a capture that cannot begin leaves an earlier file as it was.
    let unwritable = || format!("cannot write {}", args.write.display());
    let out: Box<dyn Write> = if is_piped {
        Box::new(io::stdout())
    } else {
        Box::new(fs::File::create(&args.write).with_context(unwritable)?)
    };
    let nodes = ends.iter().map(|end| end.latest.node.clone());
    let mut file = File::begin(BufWriter::new(out), nodes.clone())?;
    let (names, length) = (
        list(backends.iter().map(|it| &it.name)),
        args.length.try_into()?,
    );
    let plan = format!("{names} on {} for {}", list(nodes), span(length));
    tell("capturing", &format!("{plan}. Ctrl-C ends it"));
    let began = Instant::now();
    let written = record(&mut file, &mut ends, lines).await;
    if is_shown() {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
    summarise(&file, &ends, began.elapsed(), &gaps);
    match written {
        Err(error) if !is_closed_pipe(&error) => Err(error.context(unwritable())),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn locate(collector: &Collector<Remote>) -> Result<Evidence> {
    find_agents(collector).await?;
    // The second answer comes over an open connection, and so measures the clock better.
    let read = async {
        schedule::read_agents(collector, std::future::ready(Instant::now())).await;
        schedule::read_agents(collector, std::future::ready(Instant::now())).await;
    };
    let _ = timeout(TIMEOUT, Box::pin(read)).await;
    let evidence = collector.answer()?;
    let found = evidence.backends.len();
    ensure!(
        found <= MOST_ARMED_BACKENDS,
        "the name fits {found} backends, and a capture takes {MOST_ARMED_BACKENDS}"
    );
    Ok(evidence)
}

async fn arm(
    collector: &Collector<Remote>,
    backends: &[Backend],
    length: Duration,
) -> Result<(Vec<End>, Vec<PacketLines>)> {
    let names: Vec<_> = backends.iter().map(|it| it.name.clone()).collect();
    let mut agents = collector.agents();
    agents.retain(|agent| backends.iter().any(|it| agent.may_see(it)));
    agents.truncate(MOST_ARMED_AGENTS);
    let missing = collector.snapshot().agents_missing;
    let armed = agents.iter().map(async |agent| {
        let Some((node, clock)) = collector.node_of(agent) else {
            let why = missing
                .get(&agent.label)
                .map_or("no answer", String::as_str);
            return Err(format!("cannot reach the agent on {}: {why}", agent.label));
        };
        let lines = agent.arm(&names, length, Wanted::All).await;
        let lines = lines.map_err(|why| format!("cannot arm the agent on {node}: {why:#}"))?;
        let end = End {
            clock,
            correction: clock.correction(collector.cluster_ahead()),
            latest: lines.0.clone(),
            series: HashMap::new(),
            trouble: None,
        };
        Ok((end, lines))
    });
    let (mut ends, mut refusals) = (Vec::<(End, _)>::new(), Vec::new());
    for answer in join_all(armed).await {
        match answer {
            Ok((end, _)) if ends.iter().any(|it| it.0.latest.node == end.latest.node) => {}
            Ok(armed) => ends.push(armed),
            Err(why) => refusals.push(why),
        }
    }
    if ends.is_empty() && refusals.is_empty() {
        bail!("no agent runs beside the API server or the backend's pods");
    }
    ensure!(!ends.is_empty(), "{}", refusals.join("\n"));
    for why in &refusals {
        tell("warning", why);
    }
    Ok(ends.into_iter().unzip())
}

/// The ends that the capture lacks.
fn gaps(evidence: &Evidence, ends: &[End]) -> Vec<String> {
    let is_armed = |node: &String| ends.iter().any(|end| end.latest.node == *node);
    let statuses = evidence.agents.iter().map(|agent| &agent.status);
    let callers = statuses.filter(|it| it.runs_api_server).map(|it| &it.node);
    let mut callers = callers.chain(&evidence.cluster.tunnel_nodes);
    let has_webhooks = (evidence.backends.iter()).any(|it| !it.backend.webhooks.is_empty());
    let caller =
        (has_webhooks && !callers.any(is_armed)).then(|| "the API server's end".to_owned());
    let endpoints = evidence
        .backends
        .iter()
        .flat_map(|it| &it.backend.endpoints);
    let unarmed = endpoints.filter_map(|at| at.node.as_ref().filter(|node| !is_armed(node)));
    let pods = Some(list(unarmed)).filter(|nodes| !nodes.is_empty());
    let pods = pods.map(|nodes| format!("the pods on {nodes}"));
    caller.into_iter().chain(pods).collect()
}

fn is_shown() -> bool {
    io::stderr().is_terminal()
}

/// Returns when every agent has ended, or on Ctrl-C.
async fn record(
    file: &mut File<impl Write>,
    ends: &mut [End],
    lines: Vec<PacketLines>,
) -> Result<()> {
    let lines = lines.into_iter().enumerate().map(|(source, (_, lines))| {
        let lines = lines.map(Some).chain(stream::iter([None]));
        lines.map(move |line| (source, line))
    });
    let interrupted = Box::pin(tokio::signal::ctrl_c());
    let mut lines = stream::select_all(lines).take_until(interrupted);
    let (mut merge, began, mut shown) = (Merge::new(ends.len()), Instant::now(), Instant::now());
    let write = |file: &mut File<_>, merge: &mut Merge| {
        std::iter::from_fn(|| merge.pop())
            .try_for_each(|(from, packet)| file.add(from, &packet))?;
        file.flush()
    };
    while let Some((source, line)) = lines.next().await {
        let end = &mut ends[source];
        let mut add = |mut packet: Packet| {
            packet.time = shift(packet.time, end.correction);
            merge.add(source, packet);
        };
        match line {
            _ if end.trouble.is_some() => {}
            Some(Ok(PacketLine::Packet(packet))) => {
                end.series
                    .extend(packet.cell.map(|it| (it, (*packet).clone())));
                add(*packet);
                continue;
            }
            Some(Ok(PacketLine::Briefs(briefs))) => {
                let packets = briefs.packets(&end.series);
                let packets = packets.context("an agent sent damaged packets")?;
                packets.into_iter().for_each(add);
                continue;
            }
            Some(Ok(PacketLine::Report(report))) => {
                merge.complete(source, Some(shift(report.time, end.correction)));
                end.latest = report;
            }
            Some(Err(why)) => {
                end.trouble = Some(format!("{why:#}"));
                merge.complete(source, None);
            }
            None => merge.complete(source, None),
        }
        write(file, &mut merge)?;
        if is_shown() && shown.elapsed() >= PROGRESS_INTERVAL {
            shown = Instant::now();
            let packets = count(file.packets(), "packet");
            let _ = write!(
                io::stderr(),
                "\r{packets} in {} s",
                began.elapsed().as_secs()
            );
        }
    }
    (0..ends.len()).for_each(|source| merge.complete(source, None));
    write(file, &mut merge)
}

fn summarise(file: &File<impl Write>, ends: &[End], took: Duration, gaps: &[String]) {
    let packets: u64 = file.packets();
    let took = span(took.try_into().unwrap_or_default());
    let mut lines = vec![format!(
        "{} in {took}, headers only",
        count(packets, "packet")
    )];
    let sources = file.sources.iter();
    lines.extend(sources.map(|it| format!("{}: {}", it.node, it.by_place())));
    if packets == 0 {
        lines.push("Nobody called the backend. Repeat the write while the capture runs".to_owned());
    }
    tell("captured", &lines.join("\n"));

    let mut losses = Vec::new();
    for End {
        latest, trouble, ..
    } in ends
    {
        let node = &latest.node;
        if latest.lost > 0 {
            let lost = count(latest.lost, "packet");
            losses.push(format!(
                "up to {lost} on {node}, where packets came faster than the agent could report them"
            ));
        }
        let ended = trouble.as_ref().or(latest.cut_short.as_ref());
        losses.extend(ended.map(|why| format!("all on {node} after {:.3}: {why}", latest.time)));
    }
    losses.extend(
        gaps.iter()
            .map(|end| format!("{end}, where no agent was armed")),
    );
    losses.extend(losses.is_empty().then(|| "nothing".to_owned()));
    tell("lost", &losses.join("\n"));

    if let [first, others @ ..] = ends
        && !others.is_empty()
    {
        let mut lines: Vec<_> = others.iter().map(|end| clock(end, first)).collect();
        let moved = ends.iter().filter(|end| !end.correction.is_zero());
        lines.extend(moved.map(|end| {
            format!(
                "The times of {} were moved by {:#}",
                end.latest.node, end.correction
            )
        }));
        tell("clocks", &lines.join("\n"));
    }
}

fn clock(end: &End, base: &End) -> String {
    let least = (end.clock.least - base.clock.most).as_millis_f64();
    let most = (end.clock.most - base.clock.least).as_millis_f64();
    format!(
        "{} differs from {} by {:+.1} ms, give or take {:.1} ms",
        end.latest.node,
        base.latest.node,
        least.midpoint(most),
        (most - least) / 2.0
    )
}
