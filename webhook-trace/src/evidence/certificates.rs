//! Has the agents fetch the certificates that a backend's pods serve.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, stream};
use http::Method;
use tokio::time::Instant;

use super::{
    AT_ONCE, Question, Sources,
    agents::{Agent, Query},
    api::SOURCE_TIMEOUT,
    readings::{self, within},
};
use crate::model::{AgentEvidence, BackendEvidence, CallerKind, Evidence, Outcome, ServedChain};

impl Sources {
    /// Evidence of the objects and the served certificates, and of no call.
    pub async fn certificates(&self, question: &Question) -> Result<Evidence, String> {
        let objects = self.objects(question).await?;
        let scope = objects.scope();
        let agents = self
            .find_agents(self.api.as_ref().ok(), scope.as_ref())
            .await;
        let query = Query {
            name: question.name.clone(),
            limit: Some(0),
            ..Query::default()
        };
        let (answers, missing) =
            readings::read(&agents.unwrap_or_default(), &query, SOURCE_TIMEOUT).await;
        let (reached, answers): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let mut evidence = self.blank(question);
        (evidence.backends, evidence.cluster) = (objects.backends, objects.cluster);
        (evidence.agents, evidence.agents_missing) = (answers, missing);
        add(&mut evidence, &reached, |_, _| true, SOURCE_TIMEOUT).await;
        Ok(evidence)
    }
}

/// Fetches those that were rejected or are `wanted`. `reached` are the evidence's agents, in its
/// order.
pub(super) async fn add(
    evidence: &mut Evidence,
    reached: &[Agent],
    wanted: impl Fn(&BackendEvidence, &[AgentEvidence]) -> bool,
    time_limit: Duration,
) {
    let (answers, deadline) = (&evidence.agents, Instant::now() + time_limit);
    let fetches = evidence.backends.iter_mut().map(async |facts| {
        if wanted(facts, answers) || was_rejected(facts, answers) {
            let name = &facts.backend.name;
            let left = deadline.saturating_duration_since(Instant::now());
            facts.certificates = fetch(name, holders(name, reached, answers), left).await;
        }
    });
    let fetches = stream::iter(fetches).buffer_unordered(AT_ONCE);
    fetches.collect::<()>().await;
}

/// An agent with an endpoint on its node.
pub struct Holder {
    agent: Agent,
    node: String,
    endpoint: SocketAddr,
}

pub fn was_rejected(facts: &BackendEvidence, agents: &[AgentEvidence]) -> bool {
    let mut events = agents.iter().flat_map(|agent| &agent.events);
    let mut errors = facts.errors.iter();
    errors.any(|error| error.reason.symptom.is_certificate())
        || events.any(|event| {
            event.outcome == Outcome::TlsCertRejected
                && event.backend == facts.backend.name
                && event.caller.kind != CallerKind::Other
        })
}

/// Whether no recent handshake shows what the API server makes of a Service's certificate.
pub fn is_untried(facts: &BackendEvidence, agents: &[AgentEvidence]) -> bool {
    let mut events = agents.iter().flat_map(|agent| &agent.events);
    facts.backend.endpoints.iter().any(|at| at.pod.is_some())
        && !events.any(|it| it.backend == facts.backend.name && it.caller.kind != CallerKind::Other)
}

/// `answers` are those of `agents`, in the same order.
pub fn holders(backend: &str, agents: &[Agent], answers: &[AgentEvidence]) -> Vec<Holder> {
    let holders = agents.iter().zip(answers).filter_map(|(agent, answer)| {
        let mut backends = answer.status.backends.iter();
        let watched = backends.find(|status| status.backend == backend)?;
        let local = watched.endpoints.iter().find(|known| known.local)?;
        Some(Holder {
            agent: agent.clone(),
            node: answer.status.node.clone(),
            endpoint: local.endpoint.address,
        })
    });
    holders.collect()
}

pub async fn fetch(backend: &str, holders: Vec<Holder>, time_limit: Duration) -> Vec<ServedChain> {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("backend", backend)
        .finish();
    let path = format!("/v1/certificates?{query}");
    let fetches = holders.iter().map(async |holder| {
        let fetched = within(time_limit, holder.agent.json(Method::POST, &path)).await;
        fetched.unwrap_or_else(|why| {
            let node = &holder.node;
            vec![ServedChain {
                endpoint: holder.endpoint,
                chain: Vec::new(),
                error: Some(format!("the agent on {node} did not fetch it: {why:#}")),
            }]
        })
    });
    futures::future::join_all(fetches).await.concat()
}
