//! The series that an agent exports, and when.

use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{PodSpec, Program, Tls};

use crate::support::{Cluster, Pace, Side, Test, allowed, ensure_eq, expect, fails, settle, tests};

pub fn tests() -> Vec<Test> {
    // In this mode nothing ever calls from worker2, which would make it export every backend.
    tests![on(Mode::Aggregator, Pace::Crowd):
        describe_the_agent,
        failures_start_at_zero_where_they_can_occur,
        series_go_with_their_backend,
        count_and_time_every_call,
        count_concurrent_calls_exactly,
    ]
}

fn describe_the_agent(cluster: &Cluster) -> Result<()> {
    for agent in &cluster.agents {
        agent.get(agent.ports.metrics, "/healthz")?;
        let metrics = agent.metrics()?;
        let hooks = metrics.series("hook_attached", &[]);
        ensure!(
            !hooks.is_empty() && hooks.iter().all(|(_, attached)| *attached > 0.0),
            "{hooks:?}"
        );
        ensure_eq!(
            metrics.count("build_info", &[("version", env!("CARGO_PKG_VERSION"))]),
            1
        );
        ensure_eq!(metrics.count("index_synced", &[]), 1);
        ensure!(metrics.count("index_last_sync_timestamp_seconds", &[]) > 0);
        for loss in ["events_dropped_total", "observations_missed_total"] {
            ensure!(
                !metrics.series(loss, &[]).is_empty(),
                "{loss} does not start at zero"
            );
        }
        ensure_eq!(metrics.count("events_dropped_total", &[]), 0);
    }
    Ok(())
}

fn failures_start_at_zero_where_they_can_occur(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("zero-series", &Setup::default())?;
    let backend = installed.backend();
    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        for (name, outcome) in [
            ("connection_outcomes_total", "refused"),
            ("connection_outcomes_total", "tls_reset"),
            ("request_outcomes_total", "request_timeout"),
        ] {
            let labels = [
                ("backend", backend),
                ("side", side.name()),
                ("caller", "apiserver"),
                ("outcome", outcome),
            ];
            wait::until(
                &format!("{name}{labels:?} on {}", agent.node.name()),
                || {
                    Ok(matches!(
                        agent.metrics()?.series(name, &labels)[..],
                        [(_, 0.0)]
                    ))
                },
            )?;
        }
    }
    let info = [
        ("backend", backend),
        ("kind", "validating"),
        ("configuration", "zero-series"),
        ("webhook", "zero-series.lab.test"),
        ("failure_policy", "Fail"),
    ];
    ensure_eq!(cluster.worker().metrics()?.count("backend_info", &info), 1);
    let bystander = cluster.agent(NodeId::Worker2).metrics()?;
    ensure!(
        !bystander.0.contains(backend),
        "worker2 neither serves nor calls {backend}"
    );
    Ok(())
}

fn series_go_with_their_backend(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("short-lived", &Setup::running(Program::Idle))?;
    let backend = installed.backend();
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "connection refused",
    )?;
    expect(&[cluster.cp()], backend, Side::Caller, "refused")?;
    expect(&[cluster.worker()], backend, Side::Webhook, "refused")?;

    installed.webhook.delete()?;
    cluster.agents.iter().try_for_each(|agent| {
        wait::until(
            &format!("{} to forget {backend}", agent.node.name()),
            || Ok(!agent.metrics()?.0.contains(backend) && agent.endpoints(backend)?.is_none()),
        )
    })
}

fn count_and_time_every_call(cluster: &Cluster) -> Result<()> {
    const CONNECTIONS: u64 = 10;
    const CALLS_ON_EACH: u64 = 5;
    let installed = cluster.install("busy", &Setup::default())?;
    let backend = installed.backend();
    for _ in 0..CONNECTIONS {
        for _ in 1..CALLS_ON_EACH {
            allowed(&installed.webhook.call(Handler::Allow)?)?;
        }
        allowed(&installed.webhook.call(Handler::AllowAndClose)?)?;
    }

    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        let own = [("backend", backend), ("side", side.name())];
        let timed = |stage| {
            let labels = [own[0], own[1], ("stage", stage)];
            anyhow::Ok(
                agent
                    .metrics()?
                    .count("stage_duration_seconds_count", &labels),
            )
        };
        wait::until("every request to be timed", || {
            Ok(timed("request")? >= CONNECTIONS * CALLS_ON_EACH)
        })?;
        expect(&[agent], backend, side, "established+ answered+")?;
        let metrics = agent.metrics()?;
        let counted = metrics.outcomes(&own);
        ensure_eq!(counted["answered"], CONNECTIONS * CALLS_ON_EACH);
        ensure_eq!(counted["established"], CONNECTIONS);
        ensure_eq!(
            metrics.count("connection_attempts_total", &own),
            CONNECTIONS
        );
        ensure_eq!(
            [timed("connect")?, timed("tls")?, timed("request")?],
            [CONNECTIONS, CONNECTIONS, CONNECTIONS * CALLS_ON_EACH]
        );

        let scrape = installed.namespace.dir().join(side.name());
        fs::write(&scrape, &metrics.0)?;
        let mut lint = command("promtool");
        lint.args(["check", "metrics"]).stdin(File::open(scrape)?);
        Process::spawn(lint, &cluster.lab.site.logs, "promtool")?
            .finish()?
            .success()?;
    }
    Ok(())
}

fn count_concurrent_calls_exactly(cluster: &Cluster) -> Result<()> {
    let pods = [
        PodSpec::new(Tls::default()),
        PodSpec::new(Program::Idle).of("webhook", "b"),
    ];
    let mut setup = Setup::with_pods(pods);
    setup.webhook.timeout = Duration::from_secs(10);
    let installed = cluster.install("crowded", &setup)?;
    let caller = || {
        (0..15)
            .map(|_| installed.webhook.call(Handler::AllowAndClose))
            .collect::<Vec<_>>()
    };
    let replies = thread::scope(|scope| {
        let callers = [(); 8].map(|()| scope.spawn(caller));
        callers
            .into_iter()
            .flat_map(|caller| caller.join().expect("a call panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    let (served, refused): (Vec<_>, Vec<_>) =
        replies.iter().partition(|reply| allowed(reply).is_ok());
    refused
        .iter()
        .try_for_each(|reply| fails(reply, "connection refused"))?;
    settle();

    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        expect(
            &[agent],
            installed.backend(),
            side,
            "refused+ established+ answered+",
        )?;
        let labels = [("backend", installed.backend()), ("side", side.name())];
        let metrics = agent.metrics()?;
        let counted = metrics.outcomes(&labels);
        ensure_eq!(usize::try_from(counted["answered"])?, served.len());
        ensure_eq!(usize::try_from(counted["refused"])?, refused.len());
        ensure_eq!(
            metrics.count("connection_attempts_total", &labels),
            counted["refused"] + counted["established"]
        );
    }
    Ok(())
}
