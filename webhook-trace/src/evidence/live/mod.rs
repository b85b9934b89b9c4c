//! Evidence that is kept current, each source at its own pace.

mod agents;
pub mod objects;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    convert::Infallible,
    future::pending,
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

pub use self::agents::MOST_EVENTS;
use self::{agents::Peers, objects::Followed};
use super::{
    Question, Sources,
    agents::{Agent, Scope},
    api::SOURCE_TIMEOUT,
    certificates::{self, Holder},
    counters,
    gather::add_objects,
    objects::Objects,
};
use crate::model::{Evidence, Replica, ServedChain};

const ROUND: Duration = Duration::from_secs(1);
/// The part of a round that agents have for their answers.
const ANSWERING: Duration = Duration::from_millis(700);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// Without watches, the objects are read this often.
const POLL: Duration = Duration::from_secs(15);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(10);

/// What the slower sources have found so far.
#[derive(Default)]
struct Found {
    replicas: RefCell<Vec<Replica>>,
    unscraped: RefCell<Option<String>>,
    /// A listing that the next round has yet to take.
    agents: Cell<Option<Vec<Agent>>>,
    unlisted: RefCell<Option<String>>,
    listed: Notify,
    is_any_missing: Cell<bool>,
    rejected: Cell<Vec<(String, Vec<Holder>)>>,
    certificates: RefCell<HashMap<String, Vec<ServedChain>>>,
}

struct Live<'a> {
    sources: &'a Sources,
    question: &'a Question,
    objects: watch::Sender<Option<Followed>>,
    found: Found,
}

/// Calls `show` once a second. Fails only at the start, if there is nothing at all to go on.
pub async fn follow(
    sources: &Sources,
    question: &Question,
    show: impl FnMut(&Evidence),
) -> Result<Infallible> {
    let live = Live {
        sources,
        question,
        objects: watch::Sender::new(None),
        found: Found::default(),
    };
    tokio::select! {
        never = objects::follow(sources, question, POLL, &live.objects) => match never {},
        never = live.scrape() => match never {},
        never = live.find_agents() => match never {},
        never = live.fetch_certificates() => match never {},
        failure = live.rounds(show) => failure,
    }
}

impl Live<'_> {
    async fn rounds(&self, mut show: impl FnMut(&Evidence)) -> Result<Infallible> {
        self.found.listed.notified().await;
        let (mut peers, mut is_first) = (Peers::default(), true);
        let mut ticks = interval(ROUND);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if let Some(listed) = self.found.agents.take() {
                peers.update(listed, self.scope().as_ref());
            }
            let time_limit = if is_first { SOURCE_TIMEOUT } else { ANSWERING };
            peers.ask(self.question, time_limit).await;
            let mut evidence = self.sources.blank(self.question);
            peers.lend(&mut evidence, |evidence, agents| {
                let completed = self.complete(evidence, agents);
                if std::mem::take(&mut is_first) {
                    completed?;
                    self.question.ensure_found(evidence)?;
                }
                show(evidence);
                anyhow::Ok(())
            })?;
        }
    }

    /// Adds everything to the agents' answers.
    fn complete(&self, evidence: &mut Evidence, agents: &[Agent]) -> Result<()> {
        let (found, followed) = (&self.found, self.objects.borrow().clone());
        let mut objects = match followed {
            Some(Followed {
                objects: Ok(mut objects),
                stale,
            }) => {
                let stale =
                    stale.map(|why| format!("The cluster's objects are out of date: {why}"));
                objects.blind_spots.extend(stale);
                objects.blind_spots.extend(found.unscraped.borrow().clone());
                objects
            }
            Some(Followed {
                objects: Err(why), ..
            }) if self.sources.agents.addresses.is_empty() => bail!("{why}"),
            Some(Followed {
                objects: Err(why), ..
            }) => Objects::unread(&why),
            None => Objects::default(),
        };
        objects.blind_spots.extend(found.unlisted.borrow().clone());
        found
            .is_any_missing
            .set(!evidence.agents_missing.is_empty());
        evidence.replicas = recent(&mut found.replicas.borrow_mut());
        add_objects(evidence, objects, self.question)?;

        let (fetched, mut rejected) = (found.certificates.borrow(), Vec::new());
        for facts in &mut evidence.backends {
            let name = &facts.backend.name;
            if certificates::was_rejected(facts, &evidence.agents) {
                rejected.push((
                    name.clone(),
                    certificates::holders(name, agents, &evidence.agents),
                ));
                facts.certificates = fetched.get(name).cloned().unwrap_or_default();
            }
        }
        found.rejected.set(rejected);
        Ok(())
    }

    fn scope(&self) -> Option<Scope> {
        self.objects
            .borrow()
            .as_ref()?
            .objects
            .as_ref()
            .ok()?
            .scope()
    }

    async fn scrape(&self) -> Infallible {
        let Ok(api) = &self.sources.api else {
            return pending().await;
        };
        loop {
            let scraped = counters::scrape(api).await.map(|(started, reading)| {
                counters::add_reading(&mut self.found.replicas.borrow_mut(), started, reading);
            });
            let why = scraped.err().map(|why| counters::blind_spot(&why));
            self.found.unscraped.replace(why);
            sleep(SCRAPE_INTERVAL).await;
        }
    }

    /// Lists the agents again when other nodes matter, and ever less often while one is missing:
    /// its pod comes back under a new name.
    async fn find_agents(&self) -> Infallible {
        const RETRY: Duration = Duration::from_secs(2);
        const LONGEST_RETRY: Duration = Duration::from_secs(16);
        const REGARDLESS: Duration = Duration::from_mins(1);
        let mut objects = self.objects.subscribe();
        let _ = objects.wait_for(Option::is_some).await;
        let mut retry = RETRY;
        loop {
            let (scope, began) = (self.scope(), Instant::now());
            let is_up = matches!(&*objects.borrow(), Some(Followed { objects: Ok(_), .. }));
            let api = self.sources.api.as_ref().ok().filter(|_| is_up);
            let listed = self.sources.find_agents(api, scope.as_ref()).await;
            self.found.unlisted.replace(listed.as_ref().err().cloned());
            self.found.agents.set(listed.ok());
            self.found.listed.notify_one();
            while self.scope() == scope && began.elapsed() < REGARDLESS {
                let _ = timeout(ROUND, objects.changed()).await;
                if !self.found.is_any_missing.get() {
                    retry = RETRY;
                } else if began.elapsed() >= retry {
                    retry = LONGEST_RETRY.min(retry * 2);
                    break;
                }
            }
        }
    }

    async fn fetch_certificates(&self) -> Infallible {
        loop {
            let rejected = self.found.rejected.take();
            let pause = if rejected.is_empty() {
                ROUND
            } else {
                CERTIFICATE_INTERVAL
            };
            let mut fetched = HashMap::new();
            for (backend, holders) in rejected {
                let chains = certificates::fetch(&backend, holders, SOURCE_TIMEOUT).await;
                fetched.insert(backend, chains);
            }
            self.found.certificates.replace(fetched);
            sleep(pause).await;
        }
    }
}

/// A scrape reaches any one replica. The rise of one that was not reached lately is not recent.
fn recent(replicas: &mut Vec<Replica>) -> Vec<Replica> {
    const RECENT: SignedDuration = SignedDuration::from_secs(20);
    const FORGOTTEN: SignedDuration = SignedDuration::from_mins(3);
    let age = |replica: &Replica| Timestamp::now().duration_since(replica.latest.time);
    replicas.retain(|replica| age(replica) < FORGOTTEN);
    for replica in replicas.iter_mut().filter(|replica| age(replica) > RECENT) {
        replica.earlier = None;
    }
    replicas.clone()
}
