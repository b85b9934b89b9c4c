//! One test for each scenario of the catalog, in each of its modes.

mod attribution;

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use webhook_trace_lab::agent::{Agent, Event};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::scenario::{Installed, Scenario, catalog};
use webhook_trace_lab::wait;

use crate::support::{Cluster, Pace, Side, Test, attempts_at, expect, expect_silence};

/// Time for a sweep to notice a deadline, and for its event to be printed.
const GRACE: Duration = Duration::from_millis(1500);

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for scenario in catalog::all() {
        let lingers = scenario.watch_for > Duration::from_secs(20);
        let pace = if lingers {
            Pace::Lingering
        } else {
            Pace::Crowd
        };
        for &mode in &scenario.modes {
            let (name, scenario) = (format!("scenario::{}", scenario.name), scenario.clone());
            tests.push(Test::on(mode, pace, &name, move |cluster| {
                verify(cluster, &scenario)
            }));
        }
    }
    tests
}

fn verify(cluster: &Cluster, scenario: &Scenario) -> Result<()> {
    let mut installed = cluster.install(&scenario.name, &scenario.setup)?;
    let (began, began_at) = (Instant::now(), SystemTime::now());
    scenario.play(&mut installed)?;
    let last_deadline = began + scenario.watch_for.max(scenario.setup.webhook.timeout);
    wait::sleep_until(last_deadline.max(Instant::now()) + GRACE);

    let [caller, webhook] = Side::BOTH.map(|side| verify_side(cluster, scenario, &installed, side));
    let (caller, webhook) = match (caller, webhook) {
        (Err(caller), Err(webhook)) => return Err(webhook.context(format!("{caller:#}\nand"))),
        (caller, webhook) => (caller?, webhook?),
    };
    for event in caller.iter().chain(&webhook) {
        attribution::verify(event, scenario, &installed, began_at)
            .with_context(|| event.line.clone())?;
    }
    ensure!(
        webhook.is_empty() || connections(&webhook) == connections(&caller),
        "the two sides name different connections: {caller:#?} {webhook:#?}"
    );
    Ok(())
}

fn verify_side(
    cluster: &Cluster,
    scenario: &Scenario,
    installed: &Installed,
    side: Side,
) -> Result<Vec<Event>> {
    let backend = installed.backend();
    let (outcomes, nodes) = match side {
        Side::Caller => (scenario.caller, vec![NodeId::Cp]),
        Side::Webhook => (
            scenario.webhook,
            installed.pods.iter().map(|pod| pod.spec.node).collect(),
        ),
    };
    let (involved, others): (Vec<&Agent>, _) = cluster
        .agents
        .iter()
        .partition(|agent| nodes.contains(&agent.node));
    let events = expect(&involved, backend, side, outcomes.0)?;
    for agent in others {
        expect_silence(agent, backend, side)?;
    }

    let mut attempts = 0;
    for agent in involved {
        attempts += attempts_at(agent, backend, side)?;
        let foreign =
            agent.events_where(|e| e.backend == backend && e.node != agent.node.name())?;
        ensure!(
            foreign.is_empty(),
            "{} names another node: {foreign:#?}",
            agent.node.name()
        );
    }
    ensure!(
        usize::try_from(attempts)? == connections(&events).len(),
        "the {} side counted {attempts} attempts for {events:#?}",
        side.name()
    );
    Ok(events)
}

fn connections(events: &[Event]) -> BTreeSet<Option<&str>> {
    events
        .iter()
        .map(|event| event.connection.as_deref())
        .collect()
}
