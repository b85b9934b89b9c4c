//! `webhook-trace events`.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};

use super::{duration, output::tell, wants_colour};
use crate::{
    cluster::KubeOptions,
    evidence::agents::{Agent, AgentOptions, Finder, Follower, Notice, Query, ask_all},
    model::Event,
    report::event::story,
    text::{escape, escape_json},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A webhook, a configuration or a backend [default: all]
    name: Option<String>,
    /// How far back to look, such as 90s or 2h
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration::parse)]
    since: Duration,
    /// Keep printing events as they happen
    #[arg(short, long)]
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

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let finder = Finder::new(&args.agents, kube).await?;
    let agents = finder.find_for(args.name.as_deref()).await?;
    let query = Query {
        name: args.name.clone(),
        since: Some(args.since),
        failures: args.failures,
        ..Query::default()
    };
    let (mut events, mut cursors, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
    for (agent, answer) in agents
        .iter()
        .zip(ask_all(&agents, |agent| agent.events(&query)).await)
    {
        let answer = answer.inspect_err(|why| {
            unreachable.push(format!(
                "cannot reach the agent on {}: {why:#}",
                agent.label
            ));
        });
        let (more, cursor) = answer.ok().unzip();
        events.extend(more.into_iter().flatten());
        cursors.push(cursor);
    }
    if unreachable.len() == agents.len() {
        bail!("{}", unreachable.join("\n"));
    }
    for why in &unreachable {
        tell("warning", why);
    }
    if events.is_empty() {
        let reached = agents
            .iter()
            .zip(&cursors)
            .filter(|(_, cursor)| cursor.is_some());
        explain_silence(
            &reached.map(|(agent, _)| agent.clone()).collect::<Vec<_>>(),
            &args,
        )
        .await?;
    }

    let mut out = BufWriter::new(io::stdout());
    let colour = wants_colour();
    events.sort_by_key(|event| event.time);
    events
        .into_iter()
        .try_for_each(|event| print(&mut out, &event, args.output, colour))?;
    out.flush()?;
    if args.follow {
        let mut follower =
            Follower::start(finder, query, agents.into_iter().zip(cursors).collect());
        while let Some(notice) = follower.next().await {
            match notice {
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
    }
    Ok(ExitCode::SUCCESS)
}

/// Silence must not pass for health when the name is a typo, or an agent has no index.
async fn explain_silence(agents: &[Agent], args: &Args) -> Result<()> {
    let name = args.name.as_deref();
    let statuses: Vec<_> = ask_all(agents, |agent| agent.status(name))
        .await
        .into_iter()
        .flatten()
        .collect();
    for status in &statuses {
        status
            .blind_spots
            .iter()
            .for_each(|text| tell("warning", &format!("on {}: {text}", status.node)));
    }
    if let Some(name) = name
        && statuses.iter().all(|status| status.backends.is_empty())
    {
        let unknown = format!("no agent knows a webhook, configuration or backend named {name:?}");
        if !args.follow {
            bail!(
                "{unknown}. `kubectl get \
                 mutatingwebhookconfigurations,validatingwebhookconfigurations` lists some"
            );
        }
        tell("warning", &format!("{unknown} yet"));
    } else if args.output == Format::Text && !args.follow {
        let since = jiff::SignedDuration::try_from(args.since).unwrap_or_default();
        tell(
            "note",
            &format!(
                "no events in the last {since:#}. Answered requests on open connections make none"
            ),
        );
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
