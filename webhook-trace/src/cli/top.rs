//! `webhook-trace top`.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{CANNOT_TELL, duration, output::tell, wants_colour};
use crate::{
    cluster::KubeOptions,
    diagnose::diagnose,
    evidence::{Question, Sources, agents::AgentOptions, live},
    model::AgentStatus,
    report::NO_WEBHOOKS,
    tui::{Meter, Screen, Snapshot, table},
};

/// For a single table, rates are measured over this long.
const SAMPLE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A webhook, a configuration or a backend [default: all]
    name: Option<String>,
    /// Print one table and exit, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// How far back failures count, such as 90s or 2h
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration::parse)]
    since: Duration,
    #[command(flatten)]
    agents: AgentOptions,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let sources = Sources::new(kube, &args.agents).await;
    let question = Question {
        name: args.name,
        window: args.since,
        ..Question::default()
    };
    let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
    if args.once || is_dumb || !io::stdout().is_terminal() {
        return once(&sources, &question).await;
    }
    let (screen, mut meter) = (Screen::open(wants_colour())?, Meter::default());
    let follow = live::follow(&sources, &question, |evidence| {
        screen.show(Snapshot::new(evidence, diagnose(evidence), &mut meter));
    });
    let ended = tokio::select! {
        Err(error) = Box::pin(follow) => Err(error),
        code = screen.until_left() => Ok(code),
    };
    screen.close().and(ended).map(ExitCode::from)
}

async fn once(sources: &Sources, question: &Question) -> Result<ExitCode> {
    let mut meter = Meter::default();
    let sample = async |statuses: &[(Timestamp, AgentStatus)]| {
        for (time, status) in statuses {
            meter.start_from(status, *time);
        }
        if !statuses.is_empty() {
            sleep(SAMPLE).await;
        }
    };
    let evidence = sources.gather_with(question, sample).await?;
    question.ensure_found(&evidence)?;
    let diagnosis = diagnose(&evidence);
    let code = if diagnosis.tells_nothing() {
        CANNOT_TELL
    } else {
        0
    };
    let snapshot = Snapshot::new(&evidence, diagnosis, &mut meter);
    snapshot
        .warnings
        .iter()
        .for_each(|text| tell("warning", text));
    let text = if snapshot.backends.is_empty() {
        NO_WEBHOOKS.to_owned()
    } else {
        table(&snapshot)
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(code.into())
}
