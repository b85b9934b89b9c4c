//! `webhook-trace events`.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use tokio::{sync::mpsc, time::timeout};

use super::{
    asking::{Names, TIMEOUT, find_agents},
    output::tell,
    period::Times,
    wants_colour,
};
use crate::{
    cluster::KubeOptions,
    diagnose::{facts::coverage::history_begins, words::date},
    evidence::{
        Collector, Question, Remote, When,
        agents::{AT_ONCE, Agent, AgentOptions, Notice, Query, follow},
        schedule::{self, MOST_AGENTS},
    },
    model::{Event, Evidence},
    report::event::story,
    text::{escape, escape_json},
};

/// Without watches, the objects are read this often.
const POLL: Duration = Duration::from_secs(15);
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    times: Times,
    /// Keep printing events as they happen
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// Leave out successes
    #[arg(long)]
    failures: bool,
    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    agents: AgentOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    /// One object a line
    Json,
}

type Found = Collector<Remote>;

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let sources = if args.agents.addresses.is_empty() {
        Remote::new(kube, &args.agents)
    } else {
        Remote::of_agents(&args.agents)
    };
    let period = args.times.period();
    let collector = Collector::new(sources, args.names.question(period));
    let agents = find_agents(&collector).await?;
    let (name, loose) = resolve(&collector).await;
    // An agent of an earlier release knows no `until`.
    let end = period
        .until
        .map_or(Timestamp::MAX, |it| it.at(collector.now()));
    let is_wanted = |event: &Event| {
        event.time <= end && loose.as_ref().is_none_or(|it| it.contains(&event.backend))
    };
    let query = Query {
        name,
        since: Some(period.since),
        until: period.until,
        failures: args.failures,
        ..Query::default()
    };
    let (mut events, mut cursors, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
    let mut answers = stream::iter(&agents)
        .map(async |agent| {
            let answer = agent.events(&query).await;
            agent.hang_up();
            answer.map_err(|why| format!("cannot reach the agent on {}: {why:#}", agent.label))
        })
        .buffered(AT_ONCE);
    while let Some(answer) = answers.next().await {
        let (more, cursor) = answer.map_err(|why| unreachable.push(why)).ok().unzip();
        events.extend(more.into_iter().flatten().filter(is_wanted));
        cursors.push(cursor);
    }
    drop(answers);
    if unreachable.len() == agents.len() {
        bail!("{}", unreachable.join("\n"));
    }
    for why in &unreachable {
        tell("warning", why);
    }
    let is_long_ago = period.until.is_some() || matches!(period.since, When::At(_));
    if events.is_empty() || is_long_ago {
        let reached = agents
            .iter()
            .zip(&cursors)
            .filter(|(_, cursor)| cursor.is_some());
        read(&collector, reached.map(|(agent, _)| agent)).await;
        tell_of_short_histories(&collector.snapshot());
    }
    if events.is_empty() {
        explain_silence(&collector, args.follow, args.output)?;
    }

    let mut out = BufWriter::new(io::stdout());
    let colour = wants_colour();
    events.sort_by_key(|event| event.time);
    events
        .into_iter()
        .try_for_each(|event| print(&mut out, &event, args.output, colour))?;
    out.flush()?;
    if !args.follow {
        return Ok(ExitCode::SUCCESS);
    }
    let (sender, mut notices) = mpsc::channel(1024);
    let find = async || {
        let _ = timeout(TIMEOUT, collector.refresh_listing(MOST_AGENTS)).await;
        collector.agents()
    };
    let printing = async {
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::Event(event) if !is_wanted(&event) => {}
                Notice::Event(event) => {
                    print(&mut out, &event, args.output, colour).and_then(|()| out.flush())?;
                }
                Notice::Lost { agent, why } => tell(
                    "warning",
                    &format!("cannot reach the agent on {agent}: {why}. Retrying"),
                ),
                Notice::Back { agent } => tell("note", &format!("the agent on {agent} is back")),
                Notice::Gap { agent } => tell(
                    "warning",
                    &format!("the agent on {agent} discarded events before they were read"),
                ),
            }
        }
        Ok(ExitCode::SUCCESS)
    };
    tokio::select! {
        never = follow(query, agents.into_iter().zip(cursors).collect(), find, sender) => match never {},
        never = Box::pin(schedule::objects::follow(&collector, POLL)) => match never {},
        printed = printing => printed,
    }
}

/// The exact name to ask the agents for, or else the backends to keep of all that they send.
async fn resolve(collector: &Found) -> (Option<String>, Option<BTreeSet<String>>) {
    let Question {
        name, namespace, ..
    } = &collector.question;
    if name.is_none() && namespace.is_none() {
        return (None, None);
    }
    if collector.picked().is_empty() {
        read(collector, collector.agents().iter()).await;
    }
    let picked = collector
        .snapshot()
        .backends
        .into_iter()
        .map(|it| it.backend);
    let picked: Vec<_> = picked.collect();
    let is_exact =
        |name: &&String| namespace.is_none() && picked.iter().all(|it| it.is_named(name));
    match (name.as_ref().filter(is_exact), &picked[..]) {
        (Some(name), _) => (Some(name.clone()), None),
        (_, [only]) => (Some(only.name.clone()), None),
        _ => (None, Some(picked.into_iter().map(|it| it.name).collect())),
    }
}

/// A silent agent is reported when its events are asked for.
async fn read(collector: &Found, agents: impl Iterator<Item = &Agent>) {
    let reads = agents.map(|agent| collector.refresh_agent(&agent.label, None));
    let _ = timeout(STATUS_TIMEOUT, join_all(reads)).await;
}

fn tell_of_short_histories(evidence: &Evidence) {
    for status in evidence.agents.iter().map(|agent| &agent.status) {
        let mut backends = status.backends.iter();
        if let Some(begins) = backends.find_map(|it| history_begins(evidence, status, it)) {
            let (node, begins) = (&status.node, date(begins));
            tell(
                "warning",
                &format!("the history on {node} reaches back only to {begins}"),
            );
        }
    }
}

/// Silence must not pass for health when the name is a typo, or an agent has no index.
fn explain_silence(collector: &Found, follows: bool, format: Format) -> Result<()> {
    let (evidence, question) = (collector.snapshot(), &collector.question);
    for status in evidence.agents.iter().map(|agent| &agent.status) {
        for text in &status.blind_spots {
            tell("warning", &format!("on {}: {text}", status.node));
        }
    }
    let is_known = evidence
        .agents
        .iter()
        .any(|it| !it.status.backends.is_empty());
    match question.sought().filter(|_| !is_known) {
        Some(sought) if follows => tell("warning", &format!("no agent knows a {sought} yet")),
        Some(sought) => bail!("no agent knows a {sought}.{}", collector.suggestion()),
        None if format == Format::Text && !follows => {
            let length = jiff::SignedDuration::from_secs(evidence.window_seconds.into());
            let period = if evidence.is_past {
                format!("{length:#} up to {}", date(evidence.time))
            } else {
                format!("last {length:#}")
            };
            tell(
                "note",
                &format!(
                    "no events in the {period}. Answered requests on open connections make none"
                ),
            );
        }
        None => {}
    }
    Ok(())
}

fn print(out: &mut impl Write, event: &Event, format: Format, colour: bool) -> io::Result<()> {
    if format == Format::Json {
        return writeln!(out, "{}", escape_json(&serde_json::to_string(event)?));
    }
    let (red, plain) = if colour && event.is_failure() {
        ("\x1b[1;31m", "\x1b[0m")
    } else {
        ("", "")
    };
    let (node, side, outcome) = (
        escape(&event.node),
        escape(event.side.as_str()),
        escape(event.outcome.as_str()),
    );
    writeln!(
        out,
        "{:.3}  {node:<8} {side:<7}  {red}{outcome:<17}{plain}  {}",
        event.time,
        escape(&story(event))
    )
}
