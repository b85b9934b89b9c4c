//! Has the agents fetch the certificates that a backend's pods serve.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::anyhow;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::Collector;
use crate::{
    evidence::{
        Sources,
        agents::{AT_ONCE, Agent},
    },
    model::ServedChain,
};

/// By backend, and then by the agent that fetched them.
#[derive(Default)]
pub(super) struct Fetched(BTreeMap<String, BTreeMap<String, Vec<ServedChain>>>);

impl Fetched {
    pub(super) fn of(&self, backend: &str) -> Vec<ServedChain> {
        let by_agent = self.0.get(backend).into_iter().flat_map(BTreeMap::values);
        by_agent.flatten().cloned().collect()
    }
}

/// An agent with an endpoint of the backend on its node.
struct Holder<'a> {
    backend: &'a str,
    agent: Agent,
    node: String,
    endpoint: SocketAddr,
}

impl<S: Sources> Collector<S> {
    /// Fetches those of these backends, and forgets the others'.
    pub async fn refresh_certificates(&self, backends: &[String]) {
        let holders = backends
            .iter()
            .flat_map(|it| self.holders(it))
            .collect::<Vec<_>>();
        for (backend, by_agent) in &mut self.certificates.borrow_mut().0 {
            by_agent.retain(|node, _| {
                holders
                    .iter()
                    .any(|it| it.backend == backend && it.node == *node)
            });
        }
        // The agent has a time limit of its own for a pod that stalls.
        let limit = self.peers.borrow().grace() * 2;
        let fetches = stream::iter(holders).for_each_concurrent(AT_ONCE, async |holder| {
            let Holder {
                backend,
                agent,
                node,
                endpoint,
            } = holder;
            let fetched = timeout(limit, self.sources.certificates(&agent, backend)).await;
            self.peers.borrow().release(&agent);
            let fetched = fetched.unwrap_or_else(|_| Err(anyhow!("no answer in time")));
            let chains = fetched.unwrap_or_else(|why| {
                let error = Some(format!("the agent on {node} did not fetch it: {why:#}"));
                vec![ServedChain {
                    endpoint,
                    chain: Vec::new(),
                    error,
                }]
            });
            let mut held = self.certificates.borrow_mut();
            held.0
                .entry(backend.to_owned())
                .or_default()
                .insert(node, chains);
        });
        self.awaiting("the served certificates", fetches).await;
    }

    fn holders<'a>(&self, backend: &'a str) -> Vec<Holder<'a>> {
        let peers = self.peers.borrow();
        let holders = peers.answered().filter_map(|(agent, answer)| {
            let mut backends = answer.status.backends.iter();
            let watched = backends.find(|status| status.backend == backend)?;
            let local = watched.endpoints.iter().find(|known| known.local)?;
            Some(Holder {
                backend,
                agent: agent.clone(),
                node: answer.status.node.clone(),
                endpoint: local.endpoint.address,
            })
        });
        holders.collect()
    }
}
