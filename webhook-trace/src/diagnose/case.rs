//! Everything about one backend, with the questions that rules ask of it.

use jiff::{SignedDuration, Timestamp};

use super::{
    calls::Calls,
    wire::{View, Wire},
    words::{self, date, place, span},
};
use crate::model::{
    Backend, BackendEvidence, Destination, Endpoint, Evidence, KnownFrom, PodFacts, ServiceFacts,
    ServiceLookup, Side,
};

pub struct Case<'a> {
    pub evidence: &'a Evidence,
    pub facts: &'a BackendEvidence,
    pub backend: &'a Backend,
    pub wire: Wire<'a>,
    pub calls: Option<Calls>,
}

pub fn shift(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

impl<'a> Case<'a> {
    pub fn new(evidence: &'a Evidence, facts: &'a BackendEvidence, wire: Wire<'a>) -> Self {
        let calls = Calls::of(evidence, facts, wire.answered());
        Self {
            evidence,
            facts,
            backend: &facts.backend,
            wire,
            calls,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.evidence.time
    }

    pub fn ago(&self, time: Timestamp) -> String {
        format!("{} ago", span(self.now().duration_since(time)))
    }

    pub fn timeout(&self) -> SignedDuration {
        self.backend.timeout()
    }

    /// When its oldest configuration was created.
    pub fn created(&self) -> Option<Timestamp> {
        self.facts
            .specs
            .iter()
            .filter_map(|gate| gate.created)
            .min()
    }

    /// From when on a call matters to the question.
    pub fn start(&self) -> Timestamp {
        self.evidence
            .window_start()
            .max(self.created().unwrap_or(Timestamp::MIN))
    }

    /// The namespace, name and port of its Service.
    pub fn service_name(&self) -> Option<(&'a str, &'a str, u16)> {
        match &self.backend.destination {
            Destination::Service {
                namespace,
                name,
                port,
            } => Some((namespace, name, *port)),
            _ => None,
        }
    }

    pub fn service(&self) -> Option<&'a ServiceFacts> {
        match &self.facts.service {
            ServiceLookup::Found(service) => Some(service),
            _ => None,
        }
    }

    /// Where calls go. kube-proxy falls back on terminating endpoints when none is ready.
    pub fn routable(&self) -> Vec<&'a Endpoint> {
        let all = &self.backend.endpoints;
        let any_ready = all.iter().any(|endpoint| endpoint.ready);
        let routable = |endpoint: &&Endpoint| {
            if any_ready {
                endpoint.ready
            } else {
                endpoint.terminating
            }
        };
        all.iter().filter(routable).collect()
    }

    /// Whether calls are known not to go there any more.
    pub fn is_gone(&self, endpoint: &Endpoint) -> bool {
        let is_known = match &self.facts.service {
            ServiceLookup::Found(service) => {
                service.endpoints_known && service.external_name.is_none()
            }
            ServiceLookup::Missing => true,
            ServiceLookup::Unknown => !self.backend.endpoints.is_empty(),
        };
        self.facts.known_from == KnownFrom::History
            || is_known
                && !self
                    .routable()
                    .iter()
                    .any(|routable| is_same(routable, endpoint))
    }

    pub fn pods(&self) -> &'a [PodFacts] {
        self.facts.pods.as_deref().unwrap_or_default()
    }

    pub fn pod(&self, endpoint: &Endpoint) -> Option<&'a PodFacts> {
        self.pods()
            .iter()
            .find(|pod| Some(&pod.name) == endpoint.pod.as_ref())
    }

    /// The agent beside `endpoint`, if it would have seen whatever arrived after `since`.
    pub fn witness(&self, endpoint: &Endpoint, since: Timestamp) -> Result<View<'a>, String> {
        let Some((view, watched)) = self.wire.beside(endpoint.address) else {
            return Err(format!("no agent was read beside {}", place(endpoint)));
        };
        if let Some(doubt) = view.doubt(&Side::Webhook, since, self.evidence.window_start()) {
            return Err(doubt);
        }
        let pod = self.pod(endpoint);
        // Nothing was sent to a pod before it was ready. One that is much younger had a predecessor.
        let is_first = pod
            .and_then(|pod| pod.created)
            .is_some_and(|created| created <= shift(since, SignedDuration::from_mins(1)));
        let ready = pod
            .and_then(|pod| pod.ready_since)
            .filter(|&ready| is_first && ready > since);
        if watched.watched_since > ready.map_or(since, |ready| shift(ready, self.timeout())) {
            let watched = date(watched.watched_since);
            return Err(format!(
                "{} has been watched only since {watched}",
                place(endpoint)
            ));
        }
        if pod.is_some_and(|pod| pod.sandboxed) {
            return Err(format!(
                "{} has a runtime class, and its sockets may be out of sight",
                place(endpoint)
            ));
        }
        Ok(view)
    }

    /// Whether every dial of the API server after `since` was in an agent's view.
    pub fn sees_callers(&self, since: Timestamp) -> bool {
        let cluster = &self.evidence.cluster;
        let window_start = self.evidence.window_start();
        let views = || {
            self.wire
                .views
                .iter()
                .filter(|view| view.doubt(&Side::Caller, since, window_start).is_none())
        };
        let beside_api_servers = views()
            .filter(|view| view.agent.status.runs_api_server)
            .count();
        let expected = cluster
            .api_server_count()
            .max(self.evidence.replicas.len())
            .max(1);
        let tunnels = &cluster.tunnel_nodes;
        if tunnels.is_empty() {
            beside_api_servers >= expected
        } else {
            tunnels
                .iter()
                .all(|node| views().any(|view| view.node() == node))
        }
    }

    /// Whether the path probe got through to `at`, or to every endpoint.
    pub fn probe_passed(&self, at: Option<&Endpoint>) -> bool {
        let probes = self.facts.probes.iter();
        let mut probes = probes
            .filter(|probe| at.is_none_or(|at| at.address == probe.endpoint))
            .peekable();
        probes.peek().is_some() && probes.all(|probe| probe.failure.is_none())
    }

    /// A command that reaches the same cluster as this diagnosis did.
    pub fn command(&self, words: &[&str]) -> String {
        let flags = self.evidence.kubectl_flags.iter().map(String::as_str);
        words::command(words.iter().copied().chain(flags))
    }

    /// A kubectl command in the Service's namespace.
    pub fn kubectl(&self, words: &[&str]) -> Option<String> {
        let (namespace, ..) = self.service_name()?;
        Some(self.command(&[&["kubectl", "-n", namespace], words].concat()))
    }

    pub fn logs(&self, endpoints: &[&Endpoint], flags: &[&str]) -> Option<String> {
        let pod = endpoints
            .iter()
            .find_map(|endpoint| endpoint.pod.as_deref())?;
        self.kubectl(&[&["logs", pod, "--all-containers"], flags].concat())
    }
}

/// An address that was reused by another pod is another endpoint.
pub fn is_same(a: &Endpoint, b: &Endpoint) -> bool {
    a.address == b.address && (a.pod.is_none() || b.pod.is_none() || a.pod == b.pod)
}
