//! Asks each agent only for what is new, and holds the rest.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};

use crate::{
    evidence::{
        Question,
        agents::{Agent, Query, Scope},
        api::SOURCE_TIMEOUT,
        readings,
    },
    model::{AgentEvidence, Event, Evidence},
};

/// Of each backend and agent: so many failures, and as many successes.
pub const MOST_EVENTS: usize = 200;
/// An answer that is older says nothing of the present.
const OUTDATED: SignedDuration = SignedDuration::from_secs(3);

struct Peer {
    agent: Agent,
    held: Option<AgentEvidence>,
    /// When `held` was asked for.
    asked: Timestamp,
    cursor: Option<String>,
    trouble: Option<String>,
    is_busy: bool,
}

type Answer = (String, Timestamp, Result<(AgentEvidence, String)>);

#[derive(Default)]
pub struct Peers {
    peers: BTreeMap<String, Peer>,
    asking: JoinSet<Answer>,
}

impl Peers {
    /// An agent that is no longer listed stays, as missing, for as long as its node matters.
    pub fn update(&mut self, listed: Vec<Agent>, scope: Option<&Scope>) {
        self.peers.retain(|label, peer| {
            let has_told = |held: &AgentEvidence| {
                held.status.runs_api_server || held.events.iter().any(Event::is_failure)
            };
            listed.iter().any(|agent| agent.label == *label)
                || scope.is_some_and(|scope| scope.nodes.contains(label))
                || peer.held.as_ref().is_some_and(has_told)
        });
        for agent in listed {
            let peer = self
                .peers
                .entry(agent.label.clone())
                .or_insert_with(|| Peer {
                    agent: agent.clone(),
                    held: None,
                    asked: Timestamp::MIN,
                    cursor: None,
                    trouble: None,
                    is_busy: false,
                });
            peer.agent.reroute(agent);
        }
    }

    /// Returns when all have answered, or after `time_limit`. A late answer counts in a later round.
    pub async fn ask(&mut self, question: &Question, time_limit: Duration) {
        let deadline = Instant::now() + time_limit;
        for peer in self.peers.values_mut().filter(|peer| !peer.is_busy) {
            peer.is_busy = true;
            let agent = peer.agent.clone();
            let query = Query {
                name: question.name.clone(),
                since: Some(question.window),
                limit: Some(MOST_EVENTS),
                cursor: peer.cursor.clone(),
                failures: false,
            };
            self.asking.spawn(async move {
                let asked = Timestamp::now();
                let answer = readings::read_one(&agent, &query, SOURCE_TIMEOUT).await;
                (agent.label, asked, answer)
            });
        }
        while let Ok(Some(Ok((label, asked, answer)))) =
            timeout_at(deadline, self.asking.join_next()).await
        {
            if let Some(peer) = self.peers.get_mut(&label) {
                peer.take(asked, answer);
            }
        }
    }

    /// Puts what is current into `evidence` for as long as `show` runs, which spares copying it.
    /// `show` also gets the agents that it is from, in the same order.
    pub fn lend<T>(
        &mut self,
        evidence: &mut Evidence,
        show: impl FnOnce(&mut Evidence, &[Agent]) -> T,
    ) -> T {
        let (now, window_start) = (evidence.time, evidence.window_start());
        let mut lenders = Vec::new();
        for (label, peer) in &mut self.peers {
            let Some(held) = &mut peer.held else {
                let why = peer.trouble.as_deref().unwrap_or("no answer yet");
                evidence
                    .agents_missing
                    .insert(label.clone(), why.to_owned());
                continue;
            };
            held.events.retain(|event| event.time >= window_start);
            let mut lent = evidence.agents.iter();
            if peer.trouble.is_some() || now.duration_since(peer.asked) > OUTDATED {
                let why = peer.trouble.as_deref().unwrap_or("its answer is late");
                let (node, why) = (held.status.node.clone(), why.to_owned());
                evidence.agents_missing.insert(node, why);
            } else if !lent.any(|other| other.status.node == held.status.node) {
                // Silence counts only up to the moment at which every agent was asked.
                evidence.time = evidence.time.min(peer.asked);
                evidence.agents.extend(peer.held.take());
                lenders.push(peer);
            }
        }
        let agents: Vec<_> = lenders.iter().map(|peer| peer.agent.clone()).collect();
        let shown = show(evidence, &agents);
        for (peer, held) in lenders.into_iter().zip(evidence.agents.drain(..)) {
            peer.held = Some(held);
        }
        shown
    }
}

impl Peer {
    fn take(&mut self, asked: Timestamp, answer: Result<(AgentEvidence, String)>) {
        self.is_busy = false;
        let (mut fresh, cursor) = match answer {
            Ok(answer) => answer,
            Err(why) => return self.trouble = Some(format!("{why:#}")),
        };
        let older = self.held.take().map(|held| held.events);
        let events = older.into_iter().flatten().chain(fresh.events);
        let mut counts = HashMap::<_, usize>::new();
        fresh.events = Vec::new();
        for event in events.rev() {
            let count = counts.entry((event.backend.clone(), event.is_failure()));
            let count = count.and_modify(|count| *count += 1).or_insert(1);
            if *count <= MOST_EVENTS {
                fresh.events.push(event);
            }
        }
        fresh.events.reverse();
        fresh.note_not_fetched(MOST_EVENTS);
        (self.held, self.asked) = (Some(fresh), asked);
        (self.cursor, self.trouble) = (Some(cursor), None);
    }
}
