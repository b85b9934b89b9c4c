//! Keeps all evidence current, each source at its own pace.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{arming::keep_arming, needs, objects};
use crate::{
    diagnose::diagnose,
    evidence::{Collector, Sources},
    model::Evidence,
};

/// Each has a port-forward open all the time.
const MOST_AGENTS: usize = 128;
const ROUND: Duration = Duration::from_secs(1);
/// The part of a round that agents have for their answers.
const ANSWERING: Duration = Duration::from_millis(700);
/// The first screen is not shown half empty any sooner.
const FIRST_ANSWERING: Duration = Duration::from_secs(3);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// Without watches, the objects are read this often.
const POLL: Duration = Duration::from_secs(15);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(10);

/// Calls `show` once a second. Fails only at the start, if there is nothing at all to go on.
pub async fn live<S: Sources>(
    collector: &Collector<S>,
    show: impl FnMut(&Evidence),
) -> Result<Infallible> {
    let wire = async {
        let patience = if collector.sources.has_direct_agents() {
            ROUND
        } else {
            Duration::MAX
        };
        let _ = timeout(patience, collector.until(|| collector.has_backends())).await;
        collector.refresh_listing(MOST_AGENTS).await;
        tokio::select! {
            never = find_agents(collector) => match never {},
            never = fetch_certificates(collector) => match never {},
            never = keep_arming(collector) => match never {},
            never = find_stuck(collector) => match never {},
            failure = rounds(collector, show) => failure,
        }
    };
    tokio::select! {
        never = objects::follow(collector, POLL) => match never {},
        never = scrape(collector) => match never {},
        failure = wire => failure,
    }
}

async fn rounds<S: Sources>(
    collector: &Collector<S>,
    mut show: impl FnMut(&Evidence),
) -> Result<Infallible> {
    let (mut reads, mut busy) = (FuturesUnordered::new(), HashSet::new());
    let (mut answering, mut has_shown) = (FIRST_ANSWERING, false);
    loop {
        let (began, was_located) = (Instant::now(), collector.is_located());
        let agents = collector.agents().into_iter().map(|agent| agent.label);
        for label in agents.filter(|label| busy.insert(label.clone())) {
            reads.push(async move {
                collector.refresh_agent(&label, Some(began)).await;
                label
            });
        }
        // A late answer counts in a later round.
        let mut take_until = async |end| {
            while let Ok(Some(label)) = timeout_at(end, reads.next()).await {
                busy.remove(&label);
            }
        };
        take_until(began + std::mem::replace(&mut answering, ANSWERING)).await;
        match if has_shown {
            Ok(collector.snapshot())
        } else {
            collector.answer()
        } {
            Ok(evidence) => {
                has_shown = true;
                show(&evidence);
            }
            Err(why) if was_located => return Err(why),
            Err(_) => {}
        }
        take_until(began + ROUND).await;
        sleep_until(began + ROUND).await;
    }
}

async fn scrape<S: Sources>(collector: &Collector<S>) -> Infallible {
    loop {
        let _ = timeout(SCRAPE_INTERVAL * 4, collector.refresh_counters()).await;
        sleep(SCRAPE_INTERVAL).await;
    }
}

/// Lists the agents again when other nodes matter, and ever less often while one is missing: its
/// pod comes back under a new name.
async fn find_agents<S: Sources>(collector: &Collector<S>) -> Infallible {
    const RETRY: Duration = Duration::from_secs(2);
    const LONGEST_RETRY: Duration = Duration::from_secs(16);
    const REGARDLESS: Duration = Duration::from_mins(2);
    let (mut retry, mut scope) = (RETRY, collector.scope());
    loop {
        let began = Instant::now();
        while collector.scope() == scope && began.elapsed() < REGARDLESS {
            let _ = timeout(ROUND, collector.until(|| collector.scope() != scope)).await;
            if !collector.is_any_agent_missing() {
                retry = RETRY;
            } else if began.elapsed() >= retry {
                retry = LONGEST_RETRY.min(retry * 2);
                break;
            }
        }
        let began = Instant::now();
        scope = collector.scope();
        let _ = timeout(REGARDLESS, collector.refresh_listing(MOST_AGENTS)).await;
        // A cluster that changes all the time gets a tenth of our time at most.
        sleep(began.elapsed() * 9).await;
    }
}

async fn fetch_certificates<S: Sources>(collector: &Collector<S>) -> Infallible {
    loop {
        let rejected = needs::certificates(&collector.snapshot(), false);
        collector.refresh_certificates(&rejected).await;
        sleep(if rejected.is_empty() {
            ROUND
        } else {
            CERTIFICATE_INTERVAL
        })
        .await;
    }
}

async fn find_stuck<S: Sources>(collector: &Collector<S>) -> Infallible {
    const LOOK_INTERVAL: Duration = Duration::from_secs(5);
    /// The API server has to go through every Event for it.
    const READ_INTERVAL: Duration = Duration::from_mins(1);
    loop {
        sleep(LOOK_INTERVAL).await;
        if needs::stuck(&diagnose(&collector.snapshot())) {
            let _ = timeout(READ_INTERVAL, collector.refresh_stuck()).await;
            sleep(READ_INTERVAL).await;
        } else {
            collector.forget_stuck();
        }
    }
}
