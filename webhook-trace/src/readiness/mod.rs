//! Decides when a webhook really serves: its objects are in place, the API server gets through to
//! every ready endpoint, and the certificate that they serve would be accepted.

mod objects;

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, join, stream};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{
    Obstacle::{Hopeless, Pending},
    objects::{check_found, check_objects},
};
use crate::{
    diagnose::{
        certificate_defect,
        words::{count, list, place},
    },
    evidence::{
        Question, Sources,
        api::Api,
        live::objects::{Followed, follow},
        path_probe,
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

/// Why it is not known to serve.
enum Obstacle {
    /// Completes "waiting for".
    Pending(String),
    /// No amount of waiting would tell.
    Hopeless(String),
}

struct Waiter<'a> {
    sources: &'a Sources,
    question: &'a Question,
    objects: watch::Sender<Option<Followed>>,
    stable: Duration,
    progress: &'a dyn Fn(String),
}

/// `progress` is told what is being waited for, again and again.
pub async fn wait(
    sources: &Sources,
    question: &Question,
    stable: Duration,
    progress: &dyn Fn(String),
) -> Result<Served> {
    let waiter = Waiter {
        sources,
        question,
        objects: watch::Sender::new(None),
        stable,
        progress,
    };
    tokio::select! {
        never = follow(sources, question, POLL, &waiter.objects) => match never {},
        served = waiter.run() => served,
    }
}

impl Waiter<'_> {
    async fn run(&self) -> Result<Served> {
        let _ = self.objects.subscribe().wait_for(Option::is_some).await;
        let mut was_defective = false;
        loop {
            match self.attempt(&mut was_defective).await {
                Ok(served) => return Ok(served),
                Err(Pending(what)) => (self.progress)(what),
                Err(Hopeless(why)) => bail!("{why}"),
            }
            sleep(PAUSE).await;
        }
    }

    async fn attempt(&self, was_defective: &mut bool) -> Result<Served, Obstacle> {
        let api = self
            .sources
            .api
            .as_ref()
            .map_err(|why| Hopeless(why.clone()))?;
        let backends = self.backends()?;
        probe(api, &backends).await?;
        // A defect that lasts is told once, and not in turns with the hold.
        let announce = !*was_defective;
        let (held, notes) = join!(
            self.hold(api, &backends, announce),
            self.check_certificates(was_defective)
        );
        let notes = held.and(notes)?;
        if self.backends()? != backends {
            return Err(Pending("its endpoints to settle".to_owned()));
        }
        let describe = |facts: &BackendEvidence| {
            let endpoints = count(ready(&facts.backend).count(), "ready endpoint");
            format!(
                "{} serves: the API server reaches its {endpoints}",
                facts.backend.name
            )
        };
        let backends = backends.iter().map(describe).collect();
        Ok(Served { backends, notes })
    }

    /// Goes on probing until `stable` has passed.
    async fn hold(
        &self,
        api: &Api,
        backends: &[BackendEvidence],
        announce: bool,
    ) -> Result<(), Obstacle> {
        let began = Instant::now();
        if announce && !self.stable.is_zero() {
            let stable = self.stable.as_secs_f64();
            (self.progress)(format!(
                "every ready endpoint to go on answering for {stable} s"
            ));
        }
        while let Some(left) = self.stable.checked_sub(began.elapsed()) {
            sleep(left.min(PAUSE)).await;
            probe(api, backends).await?;
        }
        Ok(())
    }

    /// What is called and how, without what may change harmlessly.
    fn backends(&self) -> Result<Vec<BackendEvidence>, Obstacle> {
        let followed = self.objects.borrow();
        let objects = match &*followed {
            Some(Followed {
                objects: Err(why), ..
            }) => return Err(Hopeless(why.clone())),
            Some(Followed {
                objects: Ok(objects),
                stale: None,
            }) => objects,
            _ => return Err(Pending("the API server to answer".to_owned())),
        };
        check_found(objects, self.question.name.as_deref().unwrap_or_default())?;
        let essentials = objects.backends.iter().map(|facts| {
            check_objects(facts)?;
            let mut essential = BackendEvidence::new(facts.backend.clone(), facts.known_from);
            essential
                .backend
                .endpoints
                .retain(|endpoint| endpoint.ready);
            essential.specs.clone_from(&facts.specs);
            Ok(essential)
        });
        let mut essentials = essentials.collect::<Result<Vec<_>, _>>()?;
        essentials.sort_by(|a, b| a.backend.name.cmp(&b.backend.name));
        Ok(essentials)
    }

    /// Returns what could not be checked. After a defect, only a good certificate will do.
    async fn check_certificates(&self, was_defective: &mut bool) -> Result<Vec<String>, Obstacle> {
        // An agent may be a moment behind, or busy.
        let mut evidence = self.sources.certificates(self.question).await;
        for _ in 0..2 {
            if !evidence.as_ref().is_ok_and(could_tell_more) {
                break;
            }
            sleep(PAUSE).await;
            evidence = self.sources.certificates(self.question).await;
        }
        let evidence = evidence.map_err(|why| Pending(format!("the API server: {why}")))?;
        let mut notes = Vec::new();
        for facts in &evidence.backends {
            if let Some(defect) = certificate_defect(&evidence, facts) {
                *was_defective = true;
                return Err(Pending(format!(
                    "a certificate that the API server accepts: {defect}"
                )));
            }
            let unchecked = list(unchecked(facts).map(place));
            let error = facts
                .certificates
                .iter()
                .find_map(|served| served.error.as_deref());
            let why = error.unwrap_or("no agent on its node was read");
            match (unchecked.is_empty(), *was_defective) {
                (true, _) => {}
                (false, true) => {
                    return Err(Pending(format!("the certificate of {unchecked}: {why}")));
                }
                (false, false) => notes.push(format!(
                    "the served certificate was not checked for {unchecked}: {why}"
                )),
            }
        }
        Ok(notes)
    }
}

fn ready(backend: &Backend) -> impl Iterator<Item = &Endpoint> {
    backend.endpoints.iter().filter(|endpoint| endpoint.ready)
}

fn unchecked(facts: &BackendEvidence) -> impl Iterator<Item = &Endpoint> {
    ready(&facts.backend).filter(|endpoint| {
        let mut served = facts.certificates.iter();
        !served.any(|served| served.endpoint == endpoint.address && served.error.is_none())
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

/// Has the API server dial every ready endpoint.
async fn probe(api: &Api, backends: &[BackendEvidence]) -> Result<(), Obstacle> {
    let probes = backends.iter().flat_map(|facts| {
        ready(&facts.backend).map(async |endpoint| {
            let why = match path_probe::probe_one(api, &facts.backend, endpoint).await {
                Ok(probe) => probe.failure.map(|reason| reason.text),
                Err(why) if why == path_probe::FORBIDDEN => {
                    return Err(Hopeless(format!("the path probe is {why}")));
                }
                Err(why) => Some(why),
            };
            why.map_or(Ok(()), |why| {
                Err(Pending(format!("{} to answer: {why}", place(endpoint))))
            })
        })
    });
    let results: Vec<_> = stream::iter(probes)
        .buffered(path_probe::AT_ONCE)
        .collect()
        .await;
    results.into_iter().collect()
}
