//! What the agents saw in a scene.

use serde_json::json;

use super::{CLUSTER_IP, NAME, Scene, ago, from};
use crate::model::{
    AgentStatus, Answers, ChangeKind, DatapathKind, Endpoint, Event, Evidence, Listener, Outcome,
    Side, latency,
};

impl Scene {
    pub fn ago(self, seconds: i64) -> Self {
        Self {
            time: ago(seconds),
            ..self
        }
    }

    pub fn to(self, pod: &str) -> Self {
        let mut endpoints = self.evidence.backends[0].backend.endpoints.iter();
        let at = endpoints
            .position(|it| it.pod.as_deref() == Some(pod))
            .unwrap();
        Self { at, ..self }
    }

    pub(in crate::diagnose::tests) fn endpoint(&self) -> Endpoint {
        let watched = self
            .evidence
            .agents
            .get(1)
            .map(|it| &it.status.backends[0].endpoints[self.at].endpoint);
        watched
            .unwrap_or_else(|| &self.evidence.backends[0].backend.endpoints[self.at])
            .clone()
    }

    pub fn worker(mut self, edit: impl FnOnce(&mut AgentStatus)) -> Self {
        if let Some(agent) = self.evidence.agents.last_mut() {
            edit(&mut agent.status);
        }
        self
    }

    pub fn no_agents(mut self) -> Self {
        self.evidence.agents.clear();
        self
    }

    pub fn no_caller_agent(mut self) -> Self {
        self.evidence.agents.remove(0);
        self
    }

    pub fn datapath(mut self, kind: DatapathKind) -> Self {
        let datapath = json!({"kind": kind, "device": "dev0", "hides_drops": false});
        self.evidence.agents[0]
            .status
            .datapaths
            .push(from(datapath));
        self
    }

    fn change(mut self, kind: ChangeKind, listeners: &[Listener]) -> Self {
        let endpoint = self.endpoint();
        self.evidence.agents[1].changes.push(from(json!({
            "time": self.time, "node": "worker1", "backend": NAME, "endpoint": endpoint.address,
            "pod": endpoint.pod, "kind": kind, "listeners": listeners,
        })));
        self
    }

    fn set_listeners(self, listeners: Vec<Listener>) -> Self {
        let (at, scene) = (self.at, self);
        if scene.evidence.agents.is_empty() {
            return scene;
        }
        let scene = scene.change(ChangeKind::Listeners, &listeners);
        scene.worker(|it| it.backends[0].endpoints[at].listeners = Some(listeners))
    }

    pub fn listens(self, addresses: &[&str]) -> Self {
        self.set_listeners(
            addresses
                .iter()
                .map(|it| from(json!({"address": it})))
                .collect(),
        )
    }

    pub fn starts_listening(self) -> Self {
        let listener = from(json!({"address": "[::]:9443", "since": self.time}));
        self.set_listeners(vec![listener])
    }

    /// From the EndpointSlices.
    pub fn removed(self) -> Self {
        let at = self.at;
        self.change(ChangeKind::Removed, &[])
            .objects(|it| drop(it.backend.endpoints.remove(at)))
    }

    fn event(mut self, side: Side, outcome: Outcome) -> Self {
        let (stage, milliseconds) = match outcome.as_str() {
            "syn_timeout" | "synack_timeout" => ("connect", 3000),
            "request_timeout" | "request_unacked" => ("request", 10000),
            word if word.starts_with("request") => ("request", 1),
            word if word.contains("tls") || word == "established" => ("tls", 1),
            _ => ("connect", 1),
        };
        // A dropped packet belongs to the stage that its connection is in.
        let events = self.evidence.agents[0].events.last();
        let stage = events
            .filter(|_| outcome == Outcome::PacketDropped)
            .map_or(stage.to_owned(), |it| it.stage.to_string());
        let (is_caller, endpoint) = (side == Side::Caller, self.endpoint());
        let agent = &mut self.evidence.agents[usize::from(!is_caller)];
        agent.events.push(from(json!({
            "version": 1, "time": self.time, "node": agent.status.node, "side": side, "stage": stage,
            "result": outcome.result(), "outcome": outcome, "connection": self.connections.to_string(),
            "backend": NAME, "webhooks": [], "duration_ms": milliseconds, "retransmits": 0,
            "caller": {"kind": "apiserver", "address": "10.0.0.1:40000", "process": "kube-apiserver"},
            "dialed": is_caller.then_some(CLUSTER_IP), "endpoint": endpoint,
        })));
        self
    }

    /// A new connection, of which only the caller's side sees anything.
    pub fn at_caller(mut self, outcome: Outcome) -> Self {
        self.connections += 1;
        self.event(Side::Caller, outcome)
    }

    pub fn also_at_webhook(self, outcome: Outcome) -> Self {
        self.event(Side::Webhook, outcome)
    }

    pub fn fails(self, at_caller: Outcome, at_webhook: Outcome) -> Self {
        self.at_caller(at_caller).also_at_webhook(at_webhook)
    }

    pub fn on_both(self, outcome: Outcome) -> Self {
        self.fails(outcome.clone(), outcome)
    }

    pub fn untranslated(self, outcome: Outcome) -> Self {
        self.at_caller(outcome).last(|it| it.endpoint = None)
    }

    /// Edits each event of the latest connection.
    pub fn last(mut self, edit: impl FnMut(&mut Event)) -> Self {
        let id = self.connections.to_string();
        let events = self
            .evidence
            .agents
            .iter_mut()
            .flat_map(|it| &mut it.events);
        events.filter(|it| it.connection == id).for_each(edit);
        self
    }

    pub fn reason(self, reason: &str) -> Self {
        self.last(|it| {
            if matches!(
                it.outcome,
                Outcome::SynDropped | Outcome::PacketDropped | Outcome::Unreachable
            ) {
                it.drop_reason = Some(reason.into());
            }
        })
    }

    /// The caller's side has lately timed answers that took so many seconds.
    pub fn answers_take(mut self, seconds: &[f64]) -> Self {
        let latency = latency::tests::of(seconds);
        self.evidence.agents[0].status.backends[0]
            .counts
            .push(from(json!({
                "side": "caller", "caller": "apiserver", "attempts": 0, "outcomes": [],
                "latency": [latency], "recent_latency": latency,
            })));
        self
    }

    /// Adds the backend of another scene, in `namespace`.
    pub fn beside(mut self, namespace: &str, other: Self) -> Self {
        let text = serde_json::to_string(&other.evidence).unwrap();
        let text = ["\"shop", ".shop."].iter().fold(text, |text, own| {
            text.replace(own, &own.replace("shop", namespace))
        });
        let other: Evidence = serde_json::from_str(&text).unwrap();
        self.evidence.backends.extend(other.backends);
        for (own, more) in self.evidence.agents.iter_mut().zip(other.agents) {
            own.status.backends.extend(more.status.backends);
            own.events.extend(more.events);
            own.changes.extend(more.changes);
        }
        self
    }

    /// One call on a new connection gets a response.
    pub fn answers(mut self) -> Self {
        let (time, endpoint) = (self.time, Some(self.endpoint().address));
        for (agent, side) in self
            .evidence
            .agents
            .iter_mut()
            .zip([Side::Caller, Side::Webhook])
        {
            let all = &mut agent.status.backends[0].answers;
            match all.iter_mut().find(|it| it.endpoint == endpoint) {
                Some(answers) => (answers.count, answers.last) = (answers.count + 1, time),
                None => all.push(Answers {
                    side,
                    endpoint,
                    count: 1,
                    first: time,
                    last: time,
                }),
            }
        }
        self.on_both(Outcome::Established)
    }
}
