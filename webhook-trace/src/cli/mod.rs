//! Arguments, output and exit codes.

#[cfg(target_os = "linux")]
mod agent;
mod asking;
mod audit;
mod capture;
mod chain;
#[cfg(target_os = "linux")]
mod check;
mod denial;
mod duration;
mod events;
mod generate;
mod output;
mod period;
mod top;
mod wait;
mod why;

use std::{env, io::IsTerminal, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::cluster::KubeOptions;

/// The answer is no: a backend is failing, a wait timed out, or the agent cannot run.
const NO: u8 = 1;
/// As clap has it.
const WRONG_USAGE: u8 = 2;
const CANNOT_TELL: u8 = 3;

/// Shows why Kubernetes admission webhooks fail, from both ends of every connection
#[derive(Parser)]
#[command(name = "webhook-trace", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log more, the eBPF programs' debug messages included
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(flatten)]
    kube: KubeOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Name the cause of a failing webhook, with the evidence and the fix
    Why(why::Args),
    /// Watch every webhook, live
    Top(top::Args),
    /// Return when a webhook really serves
    Wait(wait::Args),
    /// Print what the agents saw
    Events(events::Args),
    /// Write the packet headers of both ends to one pcapng file
    Capture(capture::Args),
    /// Find what would break in an upgrade or a reboot, on a cluster or in manifests
    Audit(audit::Args),
    /// List the webhooks that a write would pass, and what they cost
    Chain(chain::Args),
    /// Trace this node
    #[cfg(target_os = "linux")]
    Agent(agent::Args),
    /// Say whether this node can run the agent, and what is missing
    #[cfg(target_os = "linux")]
    Check(check::Args),
    #[command(subcommand, hide = true)]
    Generate(generate::What),
}

pub fn run() -> ExitCode {
    let cli = parse();
    // A log line would land in the middle of the screen.
    if !matches!(cli.command, Command::Top(_)) {
        start_logging(cli.verbose);
    }
    // rustls will not choose if another crate of the build has enabled a second provider.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds for any target"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let failure = match cli.command {
        #[cfg(target_os = "linux")]
        Command::Agent(_) | Command::Check(_) => NO,
        _ => CANNOT_TELL,
    };
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(dispatch(cli));
            // A DNS lookup or a read of standard input may never return.
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell("error", &format!("{error:#}"));
            failure.into()
        }
    }
}

async fn dispatch(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        Command::Why(args) => Box::pin(why::run(args, &cli.kube)).await,
        Command::Top(args) => Box::pin(top::run(args, &cli.kube)).await,
        Command::Wait(args) => Box::pin(wait::run(args, &cli.kube)).await,
        Command::Audit(args) => Box::pin(audit::run(args, &cli.kube)).await,
        Command::Chain(args) => Box::pin(chain::run(args, &cli.kube)).await,
        Command::Events(args) => events::run(args, &cli.kube).await,
        Command::Capture(args) => Box::pin(capture::run(args, &cli.kube)).await,
        #[cfg(target_os = "linux")]
        Command::Agent(args) => agent::run(args, &cli.kube, cli.verbose).await,
        #[cfg(target_os = "linux")]
        Command::Check(args) => check::run(&args, &cli.kube).await,
        Command::Generate(what) => generate::run(&what, Cli::command()),
    }
}

fn parse() -> Cli {
    let program = env::args_os().next().unwrap_or_default();
    let mut command = Cli::command();
    if Path::new(&program)
        .file_stem()
        .is_some_and(|name| name == "kubectl-webhook_trace")
    {
        command = command.bin_name("kubectl webhook-trace");
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// Libraries stay quiet: we report their errors ourselves, once and with the remedy.
fn start_logging(verbose: bool) {
    let ours = if verbose { Level::DEBUG } else { Level::INFO };
    let targets = Targets::new().with_target("webhook_trace", ours);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let _ = tracing_subscriber::registry()
        .with(format.log_internal_errors(false))
        .with(targets)
        .try_init();
}

/// Whether standard output should have colour.
fn wants_colour() -> bool {
    std::io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
