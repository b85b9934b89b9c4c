//! What the commands that ask about webhooks have in common.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};

use super::output::tell;
use crate::{
    diagnose::words::list,
    evidence::{
        Collector, Period, Question, Remote,
        agents::Agent,
        api::Unread,
        objects::gap::Part,
        schedule::{self, MOST_AGENTS},
    },
};

/// For a command that has no `--timeout` of its own.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// On a fast link the answer comes sooner than any word about waiting.
const QUIET: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub(super) struct Names {
    /// A webhook, a configuration or a backend. Or part of a name, a namespace, a workload, or
    /// KIND/NAME [default: all]
    name: Option<String>,
    /// Only backends in this namespace
    #[arg(short, long, value_name = "NAMESPACE")]
    namespace: Option<String>,
}

impl Names {
    pub(super) fn question(self, period: Period) -> Question {
        Question {
            name: self.name,
            namespace: self.namespace,
            period,
            ..Question::default()
        }
    }
}

/// Runs `schedule` until it ends, the time is up, or Ctrl-C is pressed.
pub(super) async fn within(limit: Duration, collector: &Collector<Remote>, schedule: impl Future) {
    let stopped = tokio::select! {
        biased;
        _ = Box::pin(schedule) => None,
        () = sleep(limit) => Some("the time ran out"),
        Ok(()) = tokio::signal::ctrl_c() => Some("interrupted"),
        never = narrate(collector) => match never {},
    };
    if let Some(why) = stopped {
        tell(
            "warning",
            &format!("{why}, so this rests on what had answered by then"),
        );
    }
    if let Some(warning) = collector.clock_warning() {
        tell("warning", &warning);
    }
}

async fn narrate(collector: &Collector<Remote>) -> Infallible {
    let mut told = Vec::new();
    loop {
        sleep(QUIET).await;
        let awaited = collector.awaited();
        if io::stderr().is_terminal() && awaited.iter().any(|it| !told.contains(it)) {
            tell(
                "waiting",
                &format!("for {}. Ctrl-C answers now", list(&awaited)),
            );
            told = awaited;
        }
    }
}

/// Fails unless every admission webhook is known, as an answer that lacks one would reassure wrongly.
pub(super) fn ensure_definitions(collector: &Collector<Remote>) -> Result<()> {
    if let Some(why) = collector.unreachable() {
        bail!("{}", collector.describe(&why));
    }
    let mut gaps = collector.objects().gaps.into_iter();
    match gaps.find(|it| matches!(it.part, Part::Mutating | Part::Validating)) {
        Some(gap) => bail!("cannot read it all. {gap}"),
        None => Ok(()),
    }
}

/// Fails if there are none at all.
pub(super) async fn find_agents(collector: &Collector<Remote>) -> Result<Vec<Agent>> {
    let find = async {
        schedule::locate(collector).await;
        collector.refresh_listing(MOST_AGENTS).await;
    };
    let is_late = timeout(TIMEOUT, Box::pin(find)).await.is_err();
    match (
        collector.agents(),
        collector.unreachable(),
        collector.unlisted(),
    ) {
        (agents, ..) if !agents.is_empty() => Ok(agents),
        (_, Some(Unread::NoCluster(why)), _) => bail!("{why}"),
        _ if is_late => {
            bail!("the API server does not answer. Name an agent with --agent HOST:PORT")
        }
        (.., Some(why)) => bail!("{why}"),
        _ => bail!(
            "no agent runs on a node that matters. Install webhook-trace, or say where it is with \
             --agent-namespace"
        ),
    }
}
