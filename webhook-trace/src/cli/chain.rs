//! `webhook-trace chain`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, anyhow};
use futures::join;

use super::{
    asking::{ensure_definitions, within},
    duration,
    output::{json, print},
    wants_colour,
};
use crate::{
    cluster::KubeOptions,
    diagnose::chain::chains,
    evidence::{
        Aim, Collector, Period, Question, Remote, agents::AgentOptions, manifests, schedule,
        writes::Planner,
    },
    report,
};

/// A status is about this much of the past.
const WINDOW: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A resource as kubectl names it, such as pods, deploy, certificates.cert-manager.io or pods/exec
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    resource: Option<String>,
    /// The objects to write: a file, a folder, or `-`. Repeatable
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, value_name = "NAMESPACE")]
    namespace: Option<String>,
    /// What is done to the objects
    #[arg(long, default_value = "create", ignore_case = true, value_parser = ["create", "update", "delete"])]
    operation: String,
    /// Answer after this long, with what is known by then. Ctrl-C does the same
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    timeout: Duration,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
    #[command(flatten)]
    agents: AgentOptions,
}

pub(super) async fn run(args: Args, kube: &KubeOptions) -> Result<ExitCode> {
    let manifests = match args.resource {
        Some(_) => Vec::new(),
        None => manifests::read(&args.files)?,
    };
    let question = Question {
        aim: Aim::Chain,
        period: Period::last(WINDOW),
        ..Question::default()
    };
    let collector = Collector::new(Remote::new(kube, &args.agents), question);
    let plan = async {
        let api = collector.sources.api().await?;
        let planner = Planner {
            api,
            operation: &args.operation.to_uppercase(),
            namespace: args
                .namespace
                .as_deref()
                .unwrap_or(api.client.default_namespace()),
        };
        match &args.resource {
            Some(resource) => Ok((planner.of_resource(resource).await?, Vec::new())),
            None => planner.of_manifests(&manifests).await,
        }
    };
    let mut planned = Err(anyhow!("the API server did not list its resources in time"));
    let read = async { join!(schedule::once(&collector), async { planned = plan.await }) };
    within(args.timeout, &collector, Box::pin(read)).await;
    ensure_definitions(&collector)?;
    let (writes, left_out) = planned?;
    let chains = chains(&collector.snapshot(), writes, left_out);
    print(&match args.output.as_str() {
        "json" => json(&chains)?,
        _ => report::chain::text(&chains, wants_colour()),
    })?;
    Ok(ExitCode::SUCCESS)
}
