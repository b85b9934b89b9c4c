//! `webhook-trace why`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{
    CANNOT_TELL, NO, WRONG_USAGE,
    asking::{Names, within},
    denial, duration,
    output::{Format, json, print, tell},
    period::Times,
    wants_colour,
};
use crate::{
    cluster::KubeOptions,
    diagnose::{diagnose, words::count},
    evidence::{
        Collector, Question, Remote,
        agents::AgentOptions,
        file,
        pasted::{self, MOST_ERRORS, NoError, Pasted},
        schedule,
    },
    model::Diagnosis,
    report::{Layout, markdown, text},
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    names: Names,
    /// The error as you have it, from kubectl, Helm, Terraform or a log. `-` reads standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    error: Option<OsString>,
    #[command(flatten)]
    times: Times,
    /// Have the API server dial each ready pod now. Needs `get` on pods/proxy
    #[arg(long, conflicts_with = "until")]
    probe: bool,
    /// Answer after this long, with what is known by then. Ctrl-C does the same
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    timeout: Duration,
    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
    /// Also write the evidence to this file. It holds no secrets
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Diagnose evidence that was saved, and contact nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["probe", "since", "until", "addresses"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    agents: AgentOptions,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let pasted = args.error.map(read_error).transpose()?;
    if pasted
        .as_ref()
        .is_some_and(|text| text.len() > pasted::LARGEST_INPUT)
    {
        tell(
            "error",
            "the text of --error is larger than 16 MiB. Pass only the lines around the error, as \
             `grep -A3 'failed calling webhook'` prints them",
        );
        return Ok(WRONG_USAGE.into());
    }
    let mut question = Question {
        probe: args.probe,
        ..args.names.question(args.times.period())
    };
    match pasted.as_deref().map(pasted::parse) {
        None => {}
        Some(Ok(pasted)) => {
            tell_left_out(&pasted);
            question.errors = pasted.errors;
        }
        Some(Err(NoError::Denied(webhook))) if args.from.is_none() => {
            (question.name, question.is_exact) = (Some(webhook.clone()), true);
            let collector = Collector::new(Remote::new(kube, &args.agents), question);
            within(args.timeout, &collector, schedule::locate(&collector)).await;
            let origin = denial::origin(&webhook, &collector).join("\n");
            bail!("{}\n{origin}", NoError::Denied(webhook));
        }
        Some(Err(why)) => bail!(why),
    }
    let is_named = !question.is_about_all();
    let checks_all = question.is_about_all() && !question.errors.is_empty();
    let evidence = if let Some(path) = &args.from {
        let mut evidence = file::load(path)?;
        file::narrow(&mut evidence, &question)?;
        evidence
    } else {
        let collector = Collector::new(Remote::new(kube, &args.agents), question);
        within(args.timeout, &collector, schedule::once(&collector)).await;
        collector.answer()?
    };
    if checks_all
        && evidence
            .backends
            .iter()
            .any(|it| !it.backend.webhooks.is_empty())
    {
        tell(
            "note",
            "the text names no webhook, so every one was checked",
        );
    }
    // A file that cannot be written must not cost the answer.
    let saved = args
        .save
        .map(|path| file::save(&evidence, &path))
        .transpose();

    let diagnosis = diagnose(&evidence);
    let printed = print(&render(&diagnosis, args.output, is_named)?);
    saved?;
    printed?;
    Ok(exit_code(&diagnosis).into())
}

fn tell_left_out(pasted: &Pasted) {
    if pasted.overtaken > 0 {
        let errors = count(pasted.overtaken, "earlier error");
        tell(
            "note",
            &format!("left out {errors}, as later calls in the text got further"),
        );
    }
    if pasted.past_limit > 0 {
        let errors = count(pasted.past_limit, "error");
        tell(
            "warning",
            &format!("left out {errors}: only the first {MOST_ERRORS} different ones are read"),
        );
    }
}

/// Stops one byte past the limit, so that an endless pipe is refused too.
fn read_error(argument: OsString) -> Result<Vec<u8>> {
    if argument != "-" {
        return Ok(argument.into_encoded_bytes());
    }
    if io::stdin().is_terminal() {
        tell(
            "note",
            "paste the error, then press Ctrl-D on an empty line",
        );
    }
    let mut text = Vec::new();
    let mut input = io::stdin().take(pasted::LARGEST_INPUT as u64 + 1);
    input
        .read_to_end(&mut text)
        .context("cannot read standard input")?;
    Ok(text)
}

fn render(diagnosis: &Diagnosis, format: Format, is_named: bool) -> Result<String> {
    Ok(match format {
        Format::Text => text::render(&Layout::new(diagnosis, is_named), wants_colour()),
        Format::Json => json(diagnosis)?,
        Format::Markdown => markdown::render(&Layout::new(diagnosis, is_named)),
    })
}

fn exit_code(diagnosis: &Diagnosis) -> u8 {
    let mut backends = diagnosis.backends.iter();
    if backends.any(|backend| backend.status.is_failing()) {
        NO
    } else if diagnosis.tells_nothing() {
        CANNOT_TELL
    } else {
        0
    }
}
