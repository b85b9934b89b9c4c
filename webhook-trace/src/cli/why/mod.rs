//! `webhook-trace why`.

mod markdown;
#[cfg(test)]
mod tests;
pub(super) mod text;

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{CANNOT_TELL, NO, duration, output::tell, wants_colour};
use crate::{
    cluster::KubeOptions,
    diagnose::diagnose,
    evidence::{Question, Sources, agents::AgentOptions, file, pasted},
    model::{BackendDiagnosis, Diagnosis, Status},
    text::escape_json,
};

const WRONG_USAGE: u8 = 2;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A webhook, a configuration or a backend [default: those in --error, or all]
    name: Option<String>,
    /// The error as you have it, from kubectl, Helm, Terraform or a log. `-` reads standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    error: Option<OsString>,
    /// How far back to look, such as 90s or 2h
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration::parse)]
    since: Duration,
    /// Have the API server dial each ready pod now. Needs `get` on pods/proxy
    #[arg(long)]
    probe: bool,
    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    output: Format,
    /// Also write the evidence to this file. It holds no secrets
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Diagnose evidence that was saved, and contact nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["probe", "since", "addresses"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    agents: AgentOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// For pasting into an issue
    Markdown,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let pasted = args.error.map(read_error).transpose()?;
    if pasted
        .as_ref()
        .is_some_and(|text| text.len() > pasted::LARGEST_INPUT)
    {
        tell(
            "error",
            "the text of --error is larger than 16 MiB. Pass only the lines around the error, as `grep -A3 'failed calling webhook'` prints them",
        );
        return Ok(WRONG_USAGE.into());
    }
    let question = Question {
        name: args.name,
        errors: pasted
            .as_deref()
            .map(pasted::parse)
            .transpose()?
            .unwrap_or_default(),
        window: args.since,
        probe: args.probe,
    };
    let evidence = if let Some(path) = &args.from {
        let mut evidence = file::load(path)?;
        file::narrow(&mut evidence, &question);
        evidence
    } else {
        Sources::new(kube, &args.agents)
            .await
            .gather(&question)
            .await?
    };
    if let (Some(name), true) = (&question.name, evidence.backends.is_empty()) {
        bail!(
            "there is no webhook, configuration or backend named {name:?}. Leave the name out to see all that there are"
        );
    }
    // A file that cannot be written must not cost the answer.
    let saved = args
        .save
        .map(|path| file::save(&evidence, &path))
        .transpose();

    let diagnosis = diagnose(&evidence);
    let printed =
        io::stdout().write_all(render(&diagnosis, args.output, wants_colour())?.as_bytes());
    saved?;
    printed.or_else(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(error)
        }
    })?;
    Ok(exit_code(&diagnosis).into())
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

fn render(diagnosis: &Diagnosis, format: Format, colour: bool) -> Result<String> {
    Ok(match format {
        Format::Text => text::render(diagnosis, colour),
        Format::Json => escape_json(&serde_json::to_string_pretty(diagnosis)?) + "\n",
        Format::Markdown => markdown::render(diagnosis),
    })
}

fn exit_code(diagnosis: &Diagnosis) -> u8 {
    let statuses = || diagnosis.backends.iter().map(|backend| &backend.status);
    if statuses().any(Status::is_failing) {
        NO
    } else if statuses().next().is_some() && statuses().all(|status| *status == Status::Unknown) {
        CANNOT_TELL
    } else {
        0
    }
}

/// The backends to tell of in full, and those that get a line each.
fn by_interest(diagnosis: &Diagnosis) -> (Vec<&BackendDiagnosis>, Vec<&BackendDiagnosis>) {
    let is_alone = diagnosis.backends.len() == 1;
    diagnosis
        .backends
        .iter()
        .partition(|backend| is_alone || !backend.findings.is_empty())
}

/// The blind spots that every backend has. With several backends they are told once, at the end.
fn common_blind_spots(diagnosis: &Diagnosis) -> Vec<&String> {
    let [first, rest @ ..] = &diagnosis.backends[..] else {
        return Vec::new();
    };
    let is_common = |spot: &&String| {
        !rest.is_empty()
            && rest
                .iter()
                .all(|backend| backend.blind_spots.contains(spot))
    };
    first.blind_spots.iter().filter(is_common).collect()
}

/// `a.example.io (validating, Fail)`, for the first few.
fn webhooks(backend: &BackendDiagnosis) -> String {
    const MOST: usize = 3;
    let named = backend.webhooks.iter().take(MOST).map(|webhook| {
        format!(
            "{} ({} {}, {})",
            webhook.name, webhook.kind, webhook.configuration, webhook.failure_policy
        )
    });
    let more = backend.webhooks.len().saturating_sub(MOST);
    named
        .chain((more > 0).then(|| format!("and {more} more")))
        .collect::<Vec<_>>()
        .join(", ")
}

const NO_WEBHOOKS: &str = "This cluster has no webhooks.\n";
/// Endpoints are listed where there are several, the worst first.
const MOST_ENDPOINTS: usize = 8;

fn endpoints(backend: &BackendDiagnosis) -> Vec<[String; 4]> {
    let mut endpoints: Vec<_> = backend
        .endpoints
        .iter()
        .filter(|_| backend.endpoints.len() > 1)
        .collect();
    endpoints.sort_by_key(|endpoint| &endpoint.status);
    let rows = endpoints.iter().take(MOST_ENDPOINTS).map(|endpoint| {
        let node = endpoint.node.iter().map(|node| format!("on {node}"));
        let place: Vec<_> = endpoint.pod.iter().cloned().chain(node).collect();
        let notes = endpoint
            .cause
            .iter()
            .map(ToString::to_string)
            .chain((!endpoint.ready).then(|| "gone or not ready".to_owned()));
        [
            endpoint.status.to_string(),
            endpoint.address.to_string(),
            place.join(" "),
            notes.collect::<Vec<_>>().join(", "),
        ]
    });
    let more = endpoints.len().saturating_sub(MOST_ENDPOINTS);
    rows.chain((more > 0).then(|| {
        [
            String::new(),
            format!("and {more} more"),
            String::new(),
            String::new(),
        ]
    }))
    .collect()
}
