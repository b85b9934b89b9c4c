//! The API server counts its own calls. On each side, the calls that the agent counted and those
//! that it declared missed must add up to that count.

mod draw;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::cluster::Pending;
use webhook_trace_lab::roles::review::{Handler, Manner};
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Call, Program, Stack, Tls};

use self::draw::{Planned, Traffic};
use crate::support::{Cluster, Lanes, Pace, Side, Test, allowed, ensure_eq, tests};

/// Names the first of ten other seeds.
const SEED_VARIABLE: &str = "WEBHOOK_TRACE_FIRST_SEED";
/// Long enough for TCP to repair any loss that is drawn.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A starved server could let a call time out before it reaches the wire.
static RUNNING: Lanes<5> = Lanes::new();

pub fn tests() -> Vec<Test> {
    let first = std::env::var(SEED_VARIABLE).map_or(1, |seed| seed.parse().expect(SEED_VARIABLE));
    let mut tests = tests![on(Mode::Vxlan, Pace::Timed): a_thousand_calls_at_once];
    tests.extend(tests![on(Mode::Vxlan, Pace::Heavy): every_length_of_a_constant_response]);
    tests.extend((first..first + 10).map(|seed| {
        let name = format!("oracle::seed_{seed}");
        Test::on(Mode::Vxlan, Pace::Heavy, &name, move |cluster| {
            seeded(cluster, seed)
        })
    }));
    tests
}

fn seeded(cluster: &Cluster, seed: u64) -> Result<()> {
    let all = draw::traffic(seed);
    let mut played = Vec::new();
    let lane = RUNNING.enter();
    for (index, traffic) in all.iter().enumerate() {
        played.push(play(cluster, &format!("oracle-{seed}-{index}"), traffic)?);
    }
    drop(lane);
    for (traffic, installed) in all.iter().zip(&played) {
        let Traffic { server, loss, .. } = traffic;
        let calls = || traffic.waves.iter().flatten();
        let timeouts = calls().filter(|it| it.call.handler == Handler::Hang && !it.is_cancelled);
        let exact = loss.is_none().then(|| timeouts.count());
        compare(cluster, installed, calls().count() + 1, exact)
            .with_context(|| format!("{server:?} with {loss:?}"))?;
    }
    Ok(())
}

fn install<'a>(cluster: &'a Cluster, name: &str, server: Tls) -> Result<Installed<'a>> {
    let mut setup = Setup::running(server);
    setup.webhook.timeout = TIMEOUT;
    cluster.install(name, &setup)
}

fn play<'a>(cluster: &'a Cluster, name: &str, traffic: &Traffic) -> Result<Installed<'a>> {
    let installed = install(cluster, name, traffic.server)?;
    if let Some(loss) = traffic.loss {
        loss.inject(&installed.pods[0])?;
    }
    // This one waits for the API server to load the configuration.
    allowed(&installed.webhook.call(Call {
        manner: Manner {
            id: 0,
            ..traffic.waves[0][0].call.manner
        },
        ..Call::default()
    })?)?;
    for wave in &traffic.waves {
        call_at_once(&installed, wave)?;
    }
    Ok(installed)
}

fn call_at_once(installed: &Installed, wave: &[Planned]) -> Result<()> {
    let connect = |planned| Ok((planned, Pending::connect(installed.namespace.lab)?));
    let mut pending: Vec<_> = wave.iter().map(connect).collect::<Result<_>>()?;
    for (planned, connection) in &mut pending {
        installed.webhook.begin(&planned.call, connection)?;
    }
    wait::until(
        "the webhook to have each call that is to be cancelled",
        || {
            let output = installed.pods[0].output();
            pending.retain(|(it, _)| {
                !it.is_cancelled || !output.contains(&it.call.manner.announcement())
            });
            Ok(pending.iter().all(|(it, _)| !it.is_cancelled))
        },
    )?;
    pending
        .into_iter()
        .try_for_each(|(_, connection)| connection.finish())
}

/// The requests of one side, by outcome, with the missed ones as `missed`.
type Tally = BTreeMap<String, u64>;

fn tally(cluster: &Cluster, backend: &str, side: Side) -> Result<Tally> {
    let agent = match side {
        Side::Caller => cluster.cp(),
        Side::Webhook => cluster.worker(),
    };
    let mut tally = agent
        .metrics()?
        .outcomes(&[("backend", backend), ("side", side.name())]);
    tally.retain(|outcome, _| outcome == "answered" || outcome.starts_with("request_"));
    let status = agent.backend_status(backend)?;
    for loss in status["losses"].as_array().into_iter().flatten() {
        if loss["side"] == side.name() {
            let count = loss["count"].as_u64().context("a loss has no count")?;
            *tally.entry("missed".to_owned()).or_default() += count;
        }
    }
    Ok(tally)
}

/// `timeouts` is given where no packet was lost, so that each call's outcome is known too.
fn compare(
    cluster: &Cluster,
    installed: &Installed,
    calls: usize,
    timeouts: Option<usize>,
) -> Result<()> {
    let calls = u64::try_from(calls)?;
    let succeeded = wait::some("the API server to count every call", || {
        let (all, succeeded) = installed.webhook.counted_by_api_server()?;
        ensure!(all <= calls, "the API server counted {all} of {calls}");
        Ok((all == calls).then_some(succeeded))
    })?;
    for side in Side::BOTH {
        let read = || tally(cluster, installed.backend(), side);
        // A side that falls short fails below, with its figures.
        let _ = wait::until("the agent", || Ok(read()?.values().sum::<u64>() >= calls));
        // A count that is too high may take a sweep to show.
        sleep(Duration::from_secs(1));
        let counted = read()?;
        let of = |outcome: &str| counted.get(outcome).copied().unwrap_or(0);
        let agrees = || {
            ensure_eq!(counted.values().sum::<u64>(), calls);
            if let Some(timeouts) = timeouts {
                let timeouts = u64::try_from(timeouts)?;
                ensure_eq!((of("answered"), of("missed")), (succeeded, 0));
                ensure_eq!(of("request_timeout"), timeouts);
                ensure_eq!(of("request_cancelled"), calls - succeeded - timeouts);
            }
            Ok(())
        };
        agrees().with_context(|| {
            format!(
                "{succeeded} calls worked, and the {} side has {counted:?}",
                side.name()
            )
        })?;
        println!("{} {}: {counted:?}", installed.backend(), side.name());
    }
    Ok(())
}

fn go() -> Tls {
    Tls {
        stack: Stack::Go,
        ..Tls::default()
    }
}

/// Calls queue for connections, so their timers start long before their requests are sent.
fn a_thousand_calls_at_once(cluster: &Cluster) -> Result<()> {
    let mut setup = Setup::running(go());
    setup.webhook.timeout = Duration::from_secs(10);
    let installed = cluster.install("oracle-burst", &setup)?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    let planned = |index: usize| Planned {
        call: [Handler::Hang, Handler::AllowLate][usize::from(!index.is_multiple_of(5))].into(),
        is_cancelled: false,
    };
    call_at_once(&installed, &(0..1000).map(planned).collect::<Vec<_>>())?;
    compare(cluster, &installed, 1001, Some(200))
}

/// One length in eight is also that of a session ticket. Each server is ended while it is idle.
fn every_length_of_a_constant_response(cluster: &Cluster) -> Result<()> {
    const CALLS: [usize; 4] = [1, 2, 3, 6];
    let mut installed = install(cluster, "oracle-lengths", go())?;
    for spaces in 0..8 {
        for calls in CALLS {
            installed.pods[0].run(go())?;
            let call = Call {
                manner: Manner {
                    spaces,
                    ..Manner::default()
                },
                ..Call::default()
            };
            (0..calls).try_for_each(|_| allowed(&installed.webhook.call(call.clone())?))?;
        }
    }
    installed.pods[0].run(Program::Idle)?;
    compare(
        cluster,
        &installed,
        8 * CALLS.iter().sum::<usize>(),
        Some(0),
    )
}
