//! Reads what agents say about a backend, and holds their metrics and events against each other.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use webhook_trace_lab::agent::{Agent, Event};
use webhook_trace_lab::scenario::Outcomes;
use webhook_trace_lab::wait;

/// A first answer may stay provisional for as long as the webhook's timeout.
const OUTCOMES_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Caller,
    Webhook,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Caller, Self::Webhook];

    pub fn name(self) -> &'static str {
        match self {
            Self::Caller => "caller",
            Self::Webhook => "webhook",
        }
    }
}

/// Waits until `agents` have together counted just `outcomes` on `side`, and have printed an event
/// for each but `answered`. Returns those events.
pub fn expect(
    agents: &[&Agent],
    backend: &str,
    side: Side,
    outcomes: &'static str,
) -> Result<Vec<Event>> {
    let mut mismatch = String::new();
    let seen = wait::within(OUTCOMES_TIMEOUT, "the outcomes", || {
        let (counted, events) = read(agents, backend, side)?;
        match compare(Outcomes(outcomes), counted, &events) {
            Ok(()) => return Ok(Some(events)),
            Err(error) => mismatch = format!("{error}\nevents: {events:#?}"),
        }
        Ok(None)
    });
    let nodes: Vec<_> = agents.iter().map(|agent| agent.node.name()).collect();
    seen.with_context(|| format!("{} side of {backend} on {nodes:?}: {mismatch}", side.name()))
}

/// Fails if `agent` has counted or printed anything for `backend` on `side`.
pub fn expect_silence(agent: &Agent, backend: &str, side: Side) -> Result<()> {
    let (counted, events) = read(&[agent], backend, side)?;
    let attempts = attempts_at(agent, backend, side)?;
    ensure!(
        counted.is_empty() && events.is_empty() && attempts == 0,
        "{} is not on the {} side of {backend}, yet has {attempts} attempts, {counted:?} and \
         {events:#?}",
        agent.node.name(),
        side.name()
    );
    Ok(())
}

/// The connections that `agent` has counted, apart from its own.
pub fn attempts_at(agent: &Agent, backend: &str, side: Side) -> Result<u64> {
    let labels = [("backend", backend), ("side", side.name())];
    let all = agent.metrics()?.count("connection_attempts_total", &labels);
    Ok(all.saturating_sub(own_handshakes(agent, backend, side)?.len() as u64))
}

/// Lets the lab's default timeout pass, after which no wrong outcome of an earlier call can come.
pub fn settle() {
    sleep(Duration::from_millis(6500));
}

/// The one event that has `outcome`.
pub fn only<'a>(events: &'a [Event], outcome: &str) -> Result<&'a Event> {
    match events
        .iter()
        .filter(|event| event.outcome == outcome)
        .collect::<Vec<_>>()[..]
    {
        [event] => Ok(event),
        _ => bail!("expected one {outcome} among {events:#?}"),
    }
}

type Counts = BTreeMap<String, u64>;

/// An agent reads the certificate of a pod that has listened for a minute, and traces that as well.
fn own_handshakes(agent: &Agent, backend: &str, side: Side) -> Result<Vec<Event>> {
    let mut events = agent.events_where(|e| e.backend == backend)?;
    let is_own = |e: &&Event| {
        e.caller.kind == "other" && e.caller.process.as_deref() == Some("webhook-trace")
    };
    let own: Vec<_> = events
        .iter()
        .filter(is_own)
        .map(|e| e.connection.clone())
        .collect();
    events.retain(|e| e.side == side.name() && own.contains(&e.connection));
    Ok(events)
}

fn read(agents: &[&Agent], backend: &str, side: Side) -> Result<(Counts, Vec<Event>)> {
    let (mut counted, mut events) = (Counts::new(), Vec::new());
    for agent in agents {
        for (outcome, count) in agent
            .metrics()?
            .outcomes(&[("backend", backend), ("side", side.name())])
        {
            *counted.entry(outcome).or_default() += count;
        }
        let mut all = agent.events_where(|e| e.backend == backend && e.side == side.name())?;
        for own in own_handshakes(agent, backend, side)? {
            all.retain(|event| event.connection != own.connection);
            counted
                .entry(own.outcome)
                .and_modify(|count| *count = count.saturating_sub(1));
        }
        events.extend(all);
    }
    counted.retain(|_, count| *count > 0);
    Ok((counted, events))
}

fn compare(expected: Outcomes, mut counted: Counts, events: &[Event]) -> Result<()> {
    expected.check(&counted)?;
    counted.remove("answered");
    let mut printed = Counts::new();
    for event in events {
        *printed.entry(event.outcome.clone()).or_default() += 1;
    }
    ensure!(
        printed == counted,
        "the metrics have {counted:?}, and the events {printed:?}"
    );
    Ok(())
}
