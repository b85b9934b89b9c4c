//! Decides when a webhook really serves: its objects are in place, the API server gets through to
//! every ready endpoint, and the certificate that they serve would be accepted.

mod calls;
mod objects;
mod obstacle;
mod probes;

use std::time::Duration;

use anyhow::{Result, bail};
use futures::join;
use tokio::time::{Instant, sleep};

use self::{
    obstacle::Obstacle::{self, Hopeless, Pending},
    probes::probe,
};
use crate::{
    diagnose::{
        facts::{backend::Facts, wire},
        words::{count, list, place},
    },
    evidence::{
        Collector, Remote,
        api::{Api, Unread},
        names,
        objects::Objects,
        schedule::{self, MOST_AGENTS},
    },
    model::{Backend, BackendEvidence, Endpoint, Evidence},
};

const PAUSE: Duration = Duration::from_millis(300);
/// Without watches, the objects are read this often.
const POLL: Duration = Duration::from_secs(1);

pub struct Served {
    /// A sentence about each.
    pub backends: Vec<String>,
    /// What was not checked.
    pub notes: Vec<String>,
}

/// What one attempt leaves to the next.
#[derive(Default)]
struct Memory {
    /// The pods answered, and something else was in the way.
    was_held_up: bool,
    was_defective: bool,
}

struct Waiter<'a> {
    collector: &'a Collector<Remote>,
    stable: Duration,
    progress: &'a dyn Fn(String),
}

/// `progress` is told what is being waited for, again and again.
pub async fn wait(
    collector: &Collector<Remote>,
    stable: Duration,
    progress: &dyn Fn(String),
) -> Result<Served> {
    let waiter = Waiter {
        collector,
        stable,
        progress,
    };
    tokio::select! {
        never = schedule::objects::follow(collector, POLL) => match never {},
        served = waiter.run() => served,
    }
}

impl Waiter<'_> {
    async fn run(&self) -> Result<Served> {
        let mut memory = Memory::default();
        loop {
            self.collector.until(|| self.collector.has_backends()).await;
            match self.attempt(&mut memory).await {
                Ok(served) => return Ok(served),
                Err(Pending(what)) => (self.progress)(what),
                Err(Hopeless(why)) => bail!("{why}"),
            }
            sleep(if memory.was_held_up { POLL } else { PAUSE }).await;
        }
    }

    async fn attempt(&self, memory: &mut Memory) -> Result<Served, Obstacle> {
        let api = (self.collector.sources.api().await).map_err(|why| Hopeless(why.to_string()))?;
        // An obstacle that lasts is told once, and not in turns with the hold.
        let announce = !std::mem::take(&mut memory.was_held_up);
        let objects = self.objects()?;
        let untested = probe(api, &objects.backends, &objects.cluster).await?;
        let (held, (), ()) = join!(
            self.hold(api, &objects, announce),
            self.fetch_certificates(),
            self.collector.refresh_counters(),
        );
        held?;
        if self.collector.has_counters() {
            self.collector.refresh_counters().await;
        }
        let evidence = self.collector.snapshot();

        memory.was_held_up = true;
        let (mut wires, mut notes) = (wire::by_backend(&evidence), Vec::new());
        for objects in evidence.backends.iter().filter(|it| !it.specs.is_empty()) {
            let wire = wires
                .remove(objects.backend.name.as_str())
                .unwrap_or_default();
            let facts = Facts::new(&evidence, objects, wire);
            notes.extend(check_certificates(&facts, &mut memory.was_defective)?);
            notes.extend(calls::check(&facts, &untested)?);
        }
        if essentials(&self.objects()?) != essentials(&objects) {
            return Err(Pending("its endpoints to settle".to_owned()));
        }
        let describe = |facts: &BackendEvidence| {
            let name = &facts.backend.name;
            if facts.backend.destination.is_api_server() {
                return format!("{name} serves: the API in its path answers");
            }
            let untested = untested.iter().filter(|it| it.backend == *name).count();
            match ready(&facts.backend).count() - untested {
                0 => format!("{name} serves"),
                reached => format!(
                    "{name} serves: the API server reaches its {}",
                    count(reached, "ready endpoint")
                ),
            }
        };
        let backends = objects.backends.iter().map(describe).collect();
        Ok(Served { backends, notes })
    }

    /// Goes on probing until `stable` has passed.
    async fn hold(&self, api: &Api, objects: &Objects, announce: bool) -> Result<(), Obstacle> {
        let began = Instant::now();
        if announce && !self.stable.is_zero() {
            let stable = self.stable.as_secs_f64();
            (self.progress)(format!(
                "every ready endpoint to go on answering for {stable} s"
            ));
        }
        while let Some(left) = self.stable.checked_sub(began.elapsed()) {
            sleep(left.min(PAUSE)).await;
            probe(api, &objects.backends, &objects.cluster).await?;
        }
        Ok(())
    }

    /// The latest, if they are worth a probe.
    fn objects(&self) -> Result<Objects, Obstacle> {
        let (collector, objects) = (self.collector, self.collector.objects());
        if let Some(why) = collector
            .unreachable()
            .filter(|it| *it != Unread::Unanswered)
        {
            return Err(Hopeless(collector.describe(&why)));
        }
        if objects.stale.is_some() {
            return Err(Pending("the API server to answer".to_owned()));
        }
        let name = collector.question.name.as_deref().unwrap_or_default();
        objects::check(&objects, name, collector.now(), || {
            collector.with_all(|all| list(names::near(name, all)))
        })?;
        Ok(objects)
    }

    async fn fetch_certificates(&self) {
        let collector = self.collector;
        // An agent may be a moment behind, or busy.
        for _ in 0..3 {
            collector.refresh_listing(MOST_AGENTS).await;
            schedule::read_agents(collector, std::future::ready(Instant::now())).await;
            collector
                .refresh_certificates(&Vec::from_iter(collector.picked()))
                .await;
            if !could_tell_more(&collector.snapshot()) {
                break;
            }
            sleep(PAUSE).await;
        }
    }
}

/// What is called and how, without what may change harmlessly.
fn essentials(objects: &Objects) -> Vec<BackendEvidence> {
    let essentials = objects.backends.iter().map(|facts| {
        let mut essential = BackendEvidence::new(facts.backend.clone(), facts.known_from);
        essential
            .backend
            .endpoints
            .retain(|endpoint| endpoint.ready);
        essential.specs.clone_from(&facts.specs);
        essential
    });
    let mut essentials: Vec<_> = essentials.collect();
    essentials.sort_by(|a, b| a.backend.name.cmp(&b.backend.name));
    essentials
}

/// Returns what could not be checked. After a defect, only a good certificate will do.
fn check_certificates(facts: &Facts, was_defective: &mut bool) -> Result<Option<String>, Obstacle> {
    if let Some(defect) = calls::certificate_defect(facts) {
        *was_defective = true;
        return Err(Pending(format!(
            "a certificate that the API server accepts: {defect}"
        )));
    }
    let unchecked = list(unchecked(facts.objects).map(place));
    let mut served = facts.objects.certificates.iter();
    let why = served.find_map(|served| served.error.as_deref());
    let why = why.unwrap_or("no agent on its node was read");
    match (unchecked.is_empty(), *was_defective) {
        (true, _) => Ok(None),
        (false, true) => Err(Pending(format!("the certificate of {unchecked}: {why}"))),
        (false, false) => Ok(Some(format!(
            "the served certificate was not checked for {unchecked}: {why}"
        ))),
    }
}

fn ready(backend: &Backend) -> impl Iterator<Item = &Endpoint> {
    backend.endpoints.iter().filter(|endpoint| endpoint.ready)
}

fn unchecked(facts: &BackendEvidence) -> impl Iterator<Item = &Endpoint> {
    ready(&facts.backend).filter(|endpoint| {
        let mut served = facts.certificates.iter();
        endpoint.pod.is_some()
            && !served.any(|served| served.endpoint == endpoint.address && served.error.is_none())
    })
}

fn could_tell_more(evidence: &Evidence) -> bool {
    let has_agents = !(evidence.agents.is_empty() && evidence.agents_missing.is_empty());
    has_agents
        && evidence
            .backends
            .iter()
            .flat_map(unchecked)
            .next()
            .is_some()
}
