//! The agents' answers. Each agent is asked only for the events that are new.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout};

use super::Collector;
use crate::{
    evidence::{
        Sources,
        agents::{Agent, AgentReading, Place, Query},
        api::Unread,
        clock::{self, Offset},
    },
    model::{AgentEvidence, Event},
};

/// Of each backend and agent: so many failures, and as many successes.
pub const MOST_EVENTS: usize = 200;
const MOST_EVENTS_OF_ONE: usize = 1000;
/// More than an agent holds.
const ALL_EVENTS: usize = 1 << 16;
/// macOS lets a process open 256 files, and each port-forward is one.
const MOST_CONNECTIONS: usize = 160;
/// With more agents than this, each leaves out the backends that its node has nothing to do with.
const FEW: usize = 20;
/// An agent is late after this long, plus twice the time that the link is known to need.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Peers {
    by_label: BTreeMap<String, Peer>,
    unlisted: Option<String>,
    left_out: usize,
    /// Every event is wanted.
    is_thorough: bool,
    /// How long the slowest of the recent answers took.
    pace: Duration,
}

struct Peer {
    agent: Agent,
    held: Option<Held>,
    trouble: Option<String>,
    /// Stays set if the read is dropped.
    silent_since: Option<Instant>,
}

struct Held {
    reading: AgentReading,
    asked: (Instant, Timestamp),
    name: Option<String>,
    is_thorough: bool,
}

impl Peers {
    /// Since when the agents' silence counts, their answers, and why others have none.
    pub(super) fn read(
        &self,
        cluster_ahead: SignedDuration,
    ) -> (
        Option<Timestamp>,
        Vec<AgentEvidence>,
        BTreeMap<String, String>,
    ) {
        let (mut asked, mut answers, mut missing) = (
            None::<Timestamp>,
            Vec::<AgentEvidence>::new(),
            BTreeMap::new(),
        );
        for (label, peer) in &self.by_label {
            let node = peer
                .held
                .as_ref()
                .map_or(label, |it| &it.reading.evidence.status.node);
            match peer
                .held
                .as_ref()
                .filter(|_| peer.trouble.is_none() && !self.is_late(peer))
            {
                None => drop(missing.insert(node.clone(), peer.why_missing())),
                // Two agents on a node would have every connection counted twice.
                Some(_) if answers.iter().any(|other| other.status.node == *node) => {}
                Some(Held {
                    reading,
                    asked: (_, time),
                    ..
                }) => {
                    asked = Some(asked.map_or(*time, |it| it.min(*time)));
                    let mut answer = reading.evidence.clone();
                    clock::shift(&mut answer, reading.clock.correction(cluster_ahead));
                    answers.push(answer);
                }
            }
        }
        (asked, answers, missing)
    }

    pub(super) fn clocks(&self) -> impl Iterator<Item = Offset> {
        self.by_label
            .values()
            .flat_map(|peer| &peer.held)
            .map(|it| it.reading.clock)
    }

    /// What to add to the times of the agent on `node`.
    pub(super) fn correction(&self, node: &str, cluster_ahead: SignedDuration) -> SignedDuration {
        let held = self.by_label.values().flat_map(|peer| &peer.held);
        let mut readings = held.map(|it| &it.reading);
        let reading = readings.find(|it| it.evidence.status.node == node);
        reading.map_or(SignedDuration::ZERO, |it| {
            it.clock.correction(cluster_ahead)
        })
    }

    pub(super) fn blind_spot(&self) -> Option<String> {
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "{} more matter, and were not asked. Name a webhook to ask fewer",
                self.left_out
            )
        });
        self.unlisted
            .clone()
            .or(left_out)
            .map(|why| format!("The agents: {why}"))
    }

    /// Each agent that has answered, with its answer.
    pub(super) fn answered(&self) -> impl Iterator<Item = (&Agent, &AgentEvidence)> {
        let sound = self
            .by_label
            .values()
            .filter(|it| it.trouble.is_none() && !self.is_late(it));
        sound.filter_map(|peer| Some((&peer.agent, &peer.held.as_ref()?.reading.evidence)))
    }

    pub(super) fn grace(&self) -> Duration {
        GRACE + self.pace * 2
    }

    /// Closes the agent's connection, if there are too many to keep.
    pub(super) fn release(&self, agent: &Agent) {
        if self.by_label.len() > MOST_CONNECTIONS && agent.place > Place::ApiServer {
            agent.hang_up();
        }
    }

    fn is_late(&self, peer: &Peer) -> bool {
        peer.silent_since
            .is_some_and(|since| since.elapsed() > self.grace())
    }

    /// An agent that is no longer listed stays, as missing, for as long as its node matters.
    fn update(&mut self, listed: Vec<Agent>, matters: impl Fn(&String) -> bool) {
        self.by_label.retain(|label, peer| {
            let has_told = |held: &Held| {
                let AgentEvidence { status, events, .. } = &held.reading.evidence;
                status.runs_api_server || events.iter().any(Event::is_failure)
            };
            listed.iter().any(|agent| agent.label == *label)
                || (self.left_out == 0 && matters(label))
                || peer.held.as_ref().is_some_and(has_told)
        });
        for agent in listed {
            let peer = self
                .by_label
                .entry(agent.label.clone())
                .or_insert_with(|| Peer {
                    agent: agent.clone(),
                    held: None,
                    trouble: None,
                    silent_since: None,
                });
            peer.agent.reroute(agent);
        }
    }
}

impl Peer {
    fn why_missing(&self) -> String {
        match (&self.trouble, self.silent_since) {
            (Some(trouble), _) => trouble.clone(),
            (None, Some(since)) => format!("no answer in {:.1} s", since.elapsed().as_secs_f32()),
            (None, None) => "it was not asked yet".to_owned(),
        }
    }

    /// Adds the older events that `query` went on from, as far as its limits allow.
    fn take(&mut self, mut fresh: Held, query: &Query) {
        let evidence = &mut fresh.reading.evidence;
        let older = self.held.take().filter(|_| query.cursor.is_some());
        let mut events = older
            .map(|it| it.reading.evidence.events)
            .unwrap_or_default();
        let window = query.since.map(|since| since.at(evidence.status.time));
        events.retain(|event| Some(event.time) >= window);
        events.append(&mut evidence.events);
        let (limit, mut counts) = (
            query.limit.unwrap_or(usize::MAX),
            HashMap::<_, usize>::new(),
        );
        let latest = events.into_iter().rev().filter(|event| {
            let count = counts.entry((event.backend.clone(), event.is_failure()));
            *count.and_modify(|count| *count += 1).or_insert(1) <= limit
        });
        evidence.events = latest.collect();
        evidence.events.reverse();
        evidence.note_not_fetched(limit);
        (self.held, self.trouble) = (Some(fresh), None);
    }
}

impl<S: Sources> Collector<S> {
    /// Finds the agents that matter, up to `most`.
    pub async fn refresh_listing(&self, most: usize) {
        let (scope, began) = (self.scope(), Instant::now());
        if self.peers.borrow().by_label.is_empty() {
            let why = format!("their pods: {}", Unread::Unanswered);
            self.peers.borrow_mut().unlisted.get_or_insert(why);
        }
        let listed = self
            .awaiting("the agents' pods", self.sources.agents(&scope))
            .await;
        let mut peers = self.peers.borrow_mut();
        peers.pace = peers.pace.max(began.elapsed().min(GRACE));
        peers.unlisted = listed.as_ref().err().map(|why| format!("{why:#}"));
        if let Ok(mut listed) = listed {
            listed.sort_by_key(|agent| agent.place);
            peers.left_out = listed.len().saturating_sub(most);
            listed.truncate(most);
            peers.update(listed, |node| scope.nodes.contains(node));
        }
    }

    /// From now on, agents are asked for every event of the period.
    pub fn want_all_events(&self) {
        self.peers.borrow_mut().is_thorough = true;
    }

    /// Why the latest listing failed.
    pub fn unlisted(&self) -> Option<String> {
        self.peers.borrow().unlisted.clone()
    }

    /// The most telling first.
    pub fn agents(&self) -> Vec<Agent> {
        let peers = self.peers.borrow();
        let mut agents = peers
            .by_label
            .values()
            .map(|peer| peer.agent.clone())
            .collect::<Vec<_>>();
        agents.sort_by_key(|agent| agent.place);
        agents
    }

    /// The node of an agent that has answered, and how far its clock is ahead of ours.
    pub fn node_of(&self, agent: &Agent) -> Option<(String, Offset)> {
        let peers = self.peers.borrow();
        let reading = &peers.by_label.get(&agent.label)?.held.as_ref()?.reading;
        Some((reading.evidence.status.node.clone(), reading.clock))
    }

    /// Those that are being waited for in vain.
    pub fn late_agents(&self) -> Vec<Agent> {
        let peers = self.peers.borrow();
        let late = peers.by_label.values().filter(|peer| peers.is_late(peer));
        late.map(|peer| peer.agent.clone()).collect()
    }

    pub fn is_any_agent_missing(&self) -> bool {
        let peers = self.peers.borrow();
        peers.unlisted.is_some() || peers.answered().count() < peers.by_label.len()
    }

    /// What to call the picked backends towards an agent, which knows only exact names.
    pub fn exact_name(&self) -> Option<String> {
        self.with_picked(|picked| match picked {
            [] => None,
            [only] if !self.question.is_about_all() => Some(only.backend.name.clone()),
            _ => (self.question.name.clone())
                .filter(|name| picked.iter().all(|facts| facts.backend.is_named(name))),
        })
    }

    /// Reads one agent, unless it has answered a request that was made after `since`, or ever.
    /// Returns whether its answer is held.
    pub async fn refresh_agent(&self, label: &str, since: Option<Instant>) -> bool {
        let name = self.exact_name();
        let (agent, query) = {
            let is_thorough = self.peers.borrow().is_thorough;
            let peers = &self.peers.borrow().by_label;
            let Some(peer) = peers.get(label) else {
                return false;
            };
            let held = peer
                .held
                .as_ref()
                .filter(|held| held.name == name && held.is_thorough == is_thorough);
            if held.is_some_and(|held| Some(held.asked.0) >= since) {
                return true;
            }
            let query = Query {
                limit: Some(if is_thorough {
                    ALL_EVENTS
                } else if name.is_some() {
                    MOST_EVENTS_OF_ONE
                } else {
                    MOST_EVENTS
                }),
                name: name.clone(),
                since: Some(self.question.period.since),
                until: self.question.period.until,
                cursor: held.map(|held| held.reading.cursor.clone()),
                own: peers.len() > FEW && peer.agent.place > Place::Tunnel,
                failures: false,
            };
            (peer.agent.clone(), query)
        };
        let turn = self.turns.acquire().await;
        let asked = (Instant::now(), Timestamp::now());
        if let Some(peer) = self.peers.borrow_mut().by_label.get_mut(label) {
            peer.silent_since.get_or_insert(asked.0);
        }
        let read = self.sources.read_agent(&agent, &query);
        let mut read = pin!(self.awaiting(format!("the agent on {label}"), read));
        // A slow agent is still waited for, but no longer keeps the next from being asked.
        let soon = timeout(GRACE, &mut read).await;
        drop(turn);
        let read = match soon {
            Ok(read) => read,
            Err(_) => read.await,
        };
        let mut peers = self.peers.borrow_mut();
        peers.release(&agent);
        if read.is_ok() {
            peers.pace = asked.0.elapsed().max(peers.pace.mul_f32(0.9));
        }
        let Some(peer) = peers.by_label.get_mut(label) else {
            return false;
        };
        peer.silent_since = None;
        match read {
            Ok(reading) => peer.take(
                Held {
                    reading,
                    asked,
                    name,
                    is_thorough: query.limit == Some(ALL_EVENTS),
                },
                &query,
            ),
            Err(why) => peer.trouble = Some(format!("{why:#}")),
        }
        peer.trouble.is_none()
    }
}
