//! Arms the agents at both ends of some backends, and holds what they see meanwhile.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    future::pending,
    time::Duration,
};

use futures::{TryStreamExt, future::join_all};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::Collector;
use crate::{
    diagnose::facts::timeline::shift,
    evidence::{
        Sources,
        agents::{Agent, MOST_ARMED_AGENTS},
        trails::Trails,
    },
    model::{Arming, Backend, CallCounts, MOST_ARMED_BACKENDS, Reading, Replica},
};

const LATE: &str = "it did not answer in time";
const KEPT: Duration = Duration::from_mins(3);
const GLANCE: Duration = Duration::from_millis(20);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Armings(Vec<Held>);

/// With the agents' own times, and ours.
struct Held {
    began: Instant,
    /// Without its nodes.
    arming: Arming,
    nodes: BTreeMap<String, Trails>,
}

impl Armings {
    /// On the cluster's clock, which is `ahead` of ours. `correction` is by node.
    pub(super) fn read(
        &self,
        ahead: SignedDuration,
        correction: impl Fn(&str) -> SignedDuration,
    ) -> Vec<Arming> {
        let is_telling = |it: &&Held| !it.nodes.is_empty() || !it.arming.refusals.is_empty();
        let kept = self.0.iter().filter(|held| held.began.elapsed() < KEPT);
        let armings = kept.filter(is_telling).map(|held| {
            let mut arming = held.arming.clone();
            let readings = arming.rises.iter_mut();
            let readings = readings.flat_map(|it| it.earlier.iter_mut().chain([&mut it.latest]));
            for time in readings.map(|it| &mut it.time).chain(&mut arming.probed) {
                *time = shift(*time, ahead);
            }
            for (name, trails) in &held.nodes {
                let (mut node, by) = (trails.node.clone(), correction(name));
                let packets = node.trails.iter_mut().flat_map(|it| &mut it.unhandled);
                for time in packets.chain([&mut node.from, &mut node.until]) {
                    *time = shift(*time, by);
                }
                arming.nodes.insert(name.clone(), node);
            }
            arming
        });
        armings.collect()
    }
}

impl<S: Sources> Collector<S> {
    /// Starts `work` once the agents are armed or late, and disarms them when it ends. With no
    /// backend it does nothing.
    pub async fn while_armed(&self, backends: &[Backend], work: impl Future<Output = ()>) {
        let backends = &backends[..backends.len().min(MOST_ARMED_BACKENDS)];
        let mut agents = self.agents();
        agents.retain(|agent| backends.iter().any(|it| agent.may_see(it)));
        agents.truncate(MOST_ARMED_AGENTS);
        if backends.is_empty() {
            return;
        }
        let began = Instant::now();
        let arming = Arming {
            backends: backends.iter().map(|it| it.name.clone()).collect(),
            ..Arming::default()
        };
        let nodes = BTreeMap::new();
        self.armings
            .borrow_mut()
            .0
            .retain(|it| it.began.elapsed() < KEPT);
        self.armings.borrow_mut().0.push(Held {
            began,
            arming,
            nodes,
        });
        let unanswered = Cell::new(agents.len());
        let listening = async {
            let all = agents.iter();
            join_all(all.map(|agent| self.listen(agent, backends, &unanswered))).await;
            pending::<Infallible>().await
        };
        let working = async {
            let grace = self.peers.borrow().grace();
            while unanswered.get() > 0 && began.elapsed() < grace {
                sleep(GLANCE).await;
            }
            work.await;
        };
        tokio::select! {
            never = listening => match never {},
            () = self.awaiting("packets at the nodes' interfaces", working) => {}
        }
    }

    async fn listen(&self, agent: &Agent, backends: &[Backend], unanswered: &Cell<usize>) {
        let own = backends.iter().filter(|it| agent.may_see(it));
        let names: Vec<_> = own.map(|it| it.name.clone()).collect();
        let name = || self.node_of(agent).map_or(agent.label.clone(), |it| it.0);
        let late = name();
        self.with_arming(|it| it.arming.refusals.insert(late.clone(), LATE.into()));
        let armed = self.sources.arm(agent, &names).await;
        unanswered.set(unanswered.get() - 1);
        self.with_arming(|it| it.arming.refusals.remove(&late));
        let (first, mut lines) = match armed {
            Ok(armed) => armed,
            Err(why) => {
                self.with_arming(|it| it.arming.refusals.insert(name(), format!("{why:#}")));
                return;
            }
        };
        // Two agents on a node would have every packet counted twice.
        if self.with_arming(|it| it.nodes.contains_key(&first.node)) == Some(true) {
            return;
        }
        self.with_arming(|it| it.nodes.insert(first.node.clone(), Trails::new(&first)));
        // If the lines break off, the node counts as armed until its last report.
        while let Ok(Some(line)) = lines.try_next().await {
            self.with_arming(|it| it.nodes.get_mut(&first.node).map(|it| it.read(&line)));
        }
    }

    fn with_arming<T>(&self, edit: impl FnOnce(&mut Held) -> T) -> Option<T> {
        self.armings.borrow_mut().0.last_mut().map(edit)
    }

    /// Whether the latest arming has an agent, or may yet get one.
    pub fn is_armed(&self) -> bool {
        let is_armed = |held: &mut Held| {
            !held.nodes.is_empty() || held.arming.refusals.values().any(|why| why == LATE)
        };
        self.with_arming(is_armed).unwrap_or(false)
    }

    /// In the latest arming.
    pub fn saw_packets_handled(&self) -> bool {
        let saw = |held: &mut Held| {
            let mut trails = held.nodes.values().flat_map(|it| &it.node.trails);
            trails.any(|trail| trail.was_handled)
        };
        self.with_arming(saw).unwrap_or(false)
    }

    /// Call from the work of [`Self::while_armed`], as the next.
    pub fn note_probing(&self) {
        self.with_arming(|it| it.arming.probed = Some(Timestamp::now()));
    }

    /// Reads the API server's counters again and again, and notes when calls fail.
    pub async fn follow_rises(&self) -> Infallible {
        let mut previous = HashMap::<_, Reading>::new();
        while let Ok((started, mut latest)) = self.sources.scrape().await {
            if let Some(mut earlier) = previous.insert(started, latest.clone()) {
                latest.webhooks.retain(|key, counts| {
                    counts.failed() > earlier.webhooks.get(key).map_or(0, CallCounts::failed)
                });
                (earlier.webhooks).retain(|key, _| latest.webhooks.contains_key(key));
                let rise = (!latest.webhooks.is_empty()).then_some(Replica {
                    started,
                    latest,
                    earlier: Some(earlier),
                });
                self.with_arming(|it| it.arming.rises.extend(rise));
            }
            sleep(SCRAPE_INTERVAL).await;
        }
        pending().await
    }
}
