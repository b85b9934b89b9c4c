//! `webhook-trace wait`.

use std::{
    cell::RefCell,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use jiff::SignedDuration;
use tokio::time::timeout;

use super::{
    NO,
    asking::{TIMEOUT, within},
    duration,
    output::tell,
    wants_colour,
};
use crate::{
    cluster::KubeOptions,
    diagnose::diagnose,
    evidence::{Collector, Period, Question, Remote, agents::AgentOptions, schedule},
    readiness,
    report::{Layout, text},
    text::escape,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The exact name of a webhook, a configuration or a backend. It need not exist yet
    name: String,
    /// Give up after this long, with a diagnosis
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    timeout: Duration,
    /// For how long every ready endpoint must have answered
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration::parse)]
    stable: Duration,
    #[command(flatten)]
    agents: AgentOptions,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let question = Question {
        name: Some(args.name.clone()),
        period: Period::last(args.timeout.max(Duration::from_mins(15))),
        probe: true,
        is_exact: true,
        ..Question::default()
    };
    let collector = Collector::new(Remote::new(kube, &args.agents), question);
    let lacking = RefCell::new("the API server to answer".to_owned());
    let progress = |what: String| {
        if lacking.replace(what.clone()) != what {
            tell("waiting", &format!("for {what}"));
        }
    };
    let served = readiness::wait(&collector, args.stable, &progress);
    if let Ok(served) = timeout(args.timeout, Box::pin(served)).await {
        let served = served?;
        for note in &served.notes {
            tell("note", note);
        }
        for line in &served.backends {
            writeln!(io::stdout(), "{}", escape(line))?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let waited = SignedDuration::try_from(args.timeout).unwrap_or_default();
    let lacking = lacking.take();
    tell(
        "error",
        &format!("gave up after {waited:#}, waiting for {lacking}"),
    );
    // What was read while waiting may be out of date, but the credentials are not.
    let collector = Collector::new(collector.sources, collector.question);
    within(TIMEOUT, &collector, schedule::once(&collector)).await;
    match collector.answer() {
        Err(_) if collector.objects().complete => {}
        Ok(evidence) => {
            // The exit code matters more than a reader who has left.
            let report = text::render(&Layout::new(&diagnose(&evidence), true), wants_colour());
            let _ = io::stdout().write_all(report.as_bytes());
        }
        Err(why) => tell("warning", &format!("no diagnosis: {why:#}")),
    }
    Ok(NO.into())
}
