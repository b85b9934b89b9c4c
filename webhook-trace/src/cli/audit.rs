//! `webhook-trace audit`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use futures::join;

use super::{
    CANNOT_TELL, NO,
    asking::{Names, ensure_definitions, within},
    duration,
    output::{Format, json, print},
    wants_colour,
};
use crate::{
    cluster::KubeOptions,
    diagnose::{
        audit::{Input, audit, checks},
        words::all,
    },
    evidence::{
        Aim, Collector, Period, Question, Remote,
        agents::AgentOptions,
        api::Unread,
        file, manifests, names,
        objects::{gap::Part, offline, surroundings},
        schedule,
    },
    model::{BackendEvidence, Budget, Evidence, Severity},
    report,
};

/// Failures within this time count as happening now.
const WINDOW: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    names: Names,
    /// Check these manifests, and contact no cluster: a file, a folder, or `-`. Repeatable
    #[arg(
        short,
        long = "filename",
        value_name = "FILE",
        conflicts_with = "addresses"
    )]
    files: Vec<PathBuf>,
    /// Mute a check, for every backend or for those that NAME fits. Repeatable
    #[arg(long, value_name = "CHECK[:NAME]", value_delimiter = ',', value_parser = skip)]
    skip: Vec<Skip>,
    /// Exit with 1 if a risk is this severe or worse: high, medium or low
    #[arg(long, value_name = "SEVERITY", default_value = "high", value_parser = severity)]
    fail_on: Severity,
    /// Answer after this long, with what is known by then. Ctrl-C does the same
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    timeout: Duration,
    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
    #[command(flatten)]
    agents: AgentOptions,
}

#[derive(Clone)]
struct Skip {
    check: &'static str,
    name: Option<String>,
}

fn skip(text: &str) -> Result<Skip, String> {
    let (check, name) = text
        .split_once(':')
        .map_or((text, None), |it| (it.0, Some(it.1.to_owned())));
    let check = checks().find(|it| *it == check.trim());
    let check = check.ok_or_else(|| format!("the checks are {}", all(checks())))?;
    Ok(Skip { check, name })
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    let found = Severity::WORST_FIRST
        .into_iter()
        .find(|it| it.as_str() == text);
    found.ok_or("expected high, medium or low")
}

struct Read {
    evidence: Evidence,
    budgets: Option<Vec<Budget>>,
    /// Something was not read without which a grave risk may be missed.
    is_partial: bool,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let question = Question {
        aim: Aim::Audit,
        ..args.names.question(Period::last(WINDOW))
    };
    let (is_named, is_live) = (question.name.is_some(), args.files.is_empty());
    let read = if is_live {
        let collector = Collector::new(Remote::new(kube, &args.agents), question);
        from_cluster(&collector, args.timeout).await?
    } else {
        let (mut evidence, budgets) = offline::read(&manifests::read(&args.files)?)?;
        file::narrow(&mut evidence, &question)?;
        Read {
            evidence,
            budgets: Some(budgets),
            is_partial: false,
        }
    };
    let is_skipped = |check: &str, facts: &BackendEvidence| {
        let mut skips = args.skip.iter().filter(|it| it.check == check);
        skips.any(|it| {
            it.name
                .as_ref()
                .is_none_or(|name| names::fit(name, facts).is_some())
        })
    };
    let (evidence, budgets) = (&read.evidence, read.budgets.as_deref());
    let audit = audit(
        &Input {
            evidence,
            budgets,
            is_live,
        },
        is_skipped,
    );
    print(&match args.output {
        Format::Text => report::audit::text(&audit, is_named, wants_colour()),
        Format::Json => json(&audit)?,
        Format::Markdown => report::audit::markdown(&audit),
    })?;
    let fails = audit.risks.iter().any(|it| it.severity >= args.fail_on);
    Ok(match (fails, read.is_partial) {
        (true, _) => NO.into(),
        (false, true) => CANNOT_TELL.into(),
        (false, false) => ExitCode::SUCCESS,
    })
}

async fn from_cluster(collector: &Collector<Remote>, limit: Duration) -> Result<Read> {
    let mut budgets = Err(Unread::Unanswered);
    let read_budgets = async {
        budgets = async { surroundings::budgets(collector.sources.api().await?).await }.await;
    };
    let read = Box::pin(async { join!(schedule::once(collector), read_budgets) });
    within(limit, collector, read).await;
    ensure_definitions(collector)?;
    let (mut evidence, gaps) = (collector.answer()?, collector.objects().gaps);
    let unread = budgets.as_ref().err();
    (evidence.blind_spots).extend(unread.map(|why| format!("The PodDisruptionBudgets: {why}")));
    Ok(Read {
        evidence,
        budgets: budgets.ok(),
        is_partial: gaps
            .iter()
            .any(|it| matches!(it.part, Part::Service | Part::Pods)),
    })
}
