//! Builds evidence for a test, and checks the answer.
//!
//! A new scene is a cluster that has run for a day. The Service `shop/webhook` has one pod, which
//! listens. Agents watch both ends, and nobody has called.
#![expect(
    clippy::needless_pass_by_value,
    reason = "a scene reads better without ampersands"
)]

use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answer::Answer;
use crate::{
    diagnose::diagnose,
    evidence::pasted::read_reason,
    model::{
        AgentStatus, Answers, BackendEvidence, CaBundle, CallCounts, Certificate, ChangeKind,
        ClusterFacts, DatapathKind, Endpoint, Event, Evidence, FixStep, Listener, Outcome,
        PastedError, PathProbe, PodFacts, Reading, Replica, ServedChain, ServiceFacts,
        ServiceLookup, Side, Subject, WebhookKind, latency,
    },
};

const NAME: &str = "shop/webhook:443";
const CLUSTER_IP: &str = "10.96.0.9:443";
const DAY: i64 = 86400;

pub struct Scene {
    pub evidence: Evidence,
    /// When, and at which endpoint, the next thing happens.
    pub(super) time: Timestamp,
    at: usize,
    pub(super) connections: usize,
}

pub(super) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(super) fn ago(seconds: i64) -> Timestamp {
    "2027-01-05T10:00:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds)
}

fn agent(node: &str) -> Value {
    let backend = json!({
        "backend": NAME, "webhooks": [], "timeout_seconds": 10, "watched_since": ago(DAY),
        "service_addresses": [CLUSTER_IP], "endpoints": [], "counts": [], "answers": [], "losses": [],
    });
    let status = json!({
        "version": 1, "agent_version": "1", "node": node, "time": ago(0), "started": ago(DAY),
        "hooks": [{"name": "ingress", "attached": true}], "blind_spots": [], "runs_api_server": node == "cp",
        "index": {"synced": true}, "losses": {"events_dropped": {}, "observations_missed": {}}, "backends": [backend],
    });
    json!({"status": status, "events": [], "changes": []})
}

pub fn system_pod(app: &str) -> PodFacts {
    PodFacts {
        namespace: "kube-system".into(),
        labels: [("k8s-app".into(), app.into())].into(),
        ready_since: Some(ago(DAY)),
        ..PodFacts::default()
    }
}

/// The objects.
impl Scene {
    pub fn new() -> Self {
        let webhook = json!({"kind": "validating", "configuration": "shop", "name": "a.shop.io", "failure_policy": "Fail"});
        let objects = json!({
            "backend": {
                "name": NAME, "destination": {"type": "service", "namespace": "shop", "name": "webhook", "port": 443},
                "webhooks": [webhook], "timeout_seconds": 10, "service_addresses": [CLUSTER_IP], "endpoints": [],
            },
            "known_from": "configuration",
            "gates": [{
                "webhook": webhook, "created": ago(DAY * 2), "timeout_seconds": 10, "path": "/validate", "ca_bundle": "not_checked",
                "rules": [], "namespace_selector": {}, "object_selector": {}, "match_conditions": [], "shares_name": false,
            }],
            "service": {"found": {"labels": {}, "selector": {"tier": "operator"}, "ports": [[443, "9443"]], "endpoints_known": true}},
            "pods": [], "policies": [], "errors": [], "probes": [], "certificates": [], "blind_spots": [],
        });
        let evidence = from(json!({
            "version": 1, "time": ago(0), "window_seconds": 900, "kubectl_flags": ["--context=lab"], "backends": [objects],
            "cluster": {"api_servers": ["10.0.0.1"], "version": "v1.34.0"}, "replicas": [],
            "agents": [agent("cp"), agent("worker1")], "agents_missing": {}, "blind_spots": [],
        }));
        let scene = Self {
            evidence,
            time: ago(10),
            at: 0,
            connections: 0,
        };
        scene.add_pod("webhook-a")
    }

    /// Its workload is the first word of its name.
    pub fn add_pod(mut self, name: &str) -> Self {
        let (app, _) = name.split_once('-').unwrap();
        let number = self.evidence.backends[0].backend.endpoints.len() + 2;
        let address: SocketAddr = format!("10.1.0.{number}:9443").parse().unwrap();
        let pod = PodFacts {
            namespace: "shop".into(),
            name: name.into(),
            workload: Some(format!("deployment/{app}")),
            labels: from(json!({"tier": "operator", "app": app})),
            node: Some("worker1".into()),
            addresses: vec![address.ip()],
            created: Some(ago(DAY)),
            ready_since: Some(ago(DAY)),
            ports: vec![(9443, "https".into())],
            ..PodFacts::default()
        };
        let endpoint = Endpoint {
            pod: Some(name.into()),
            node: pod.node.clone(),
            ..Endpoint::bare(address)
        };
        let mut watched = json!(endpoint);
        watched["local"] = json!(true);
        watched["watched_since"] = json!(ago(DAY));
        watched["listeners"] = json!([{"address": "[::]:9443"}]);
        self = self.worker(|it| it.backends[0].endpoints.push(from(watched)));
        self.objects(|it| {
            it.backend.endpoints.push(endpoint);
            it.pods.as_mut().unwrap().push(pod);
        })
    }

    pub fn objects(mut self, edit: impl FnOnce(&mut BackendEvidence)) -> Self {
        edit(&mut self.evidence.backends[0]);
        self
    }

    pub fn cluster(mut self, edit: impl FnOnce(&mut ClusterFacts)) -> Self {
        edit(&mut self.evidence.cluster);
        self
    }

    pub fn service(self, edit: impl FnOnce(&mut ServiceFacts)) -> Self {
        self.objects(|it| match &mut it.service {
            ServiceLookup::Found(service) => edit(service),
            _ => panic!("the scene has no Service"),
        })
    }

    pub fn pod(self, edit: impl FnOnce(&mut PodFacts)) -> Self {
        let at = self.at;
        self.objects(|it| edit(&mut it.pods.as_mut().unwrap()[at]))
    }

    pub fn kind(self, kind: &WebhookKind) -> Self {
        self.objects(|it| {
            it.specs[0].webhook.kind = kind.clone();
            it.backend.webhooks[0].kind = kind.clone();
        })
    }

    pub fn gates(self, resources: &[&str]) -> Self {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
        self.objects(|it| it.specs[0].rules = vec![from(rule)])
    }

    pub fn port(self, port: u16) -> Self {
        let scene = self.objects(|it| it.backend.endpoints[0].address.set_port(port));
        let scene = scene.worker(|it| it.backends[0].endpoints[0].endpoint.address.set_port(port));
        scene.listens(&[&format!("[::]:{port}")])
    }

    pub fn policy(self) -> Self {
        let policy = json!([{"name": "default-deny", "pod_selector": {}, "ingress": true}]);
        self.objects(|it| it.policies = from(policy))
    }

    pub fn unready(self) -> Self {
        let scene = self.pod(|it| it.ready_since = None);
        scene.objects(|it| it.backend.endpoints[0].ready = false)
    }

    pub fn no_pods(self) -> Self {
        self.objects(|it| (it.pods, it.backend.endpoints) = (Some(Vec::new()), Vec::new()))
    }

    pub fn node_down(self) -> Self {
        self.cluster(|it| it.nodes_ready = [("worker1".into(), false)].into())
    }

    pub fn turns_ready(self) -> Self {
        let time = Some(self.time);
        self.pod(|it| (it.created, it.ready_since) = (time, time))
    }

    /// Its container is started again a second later.
    pub fn killed(self, reason: &str) -> Self {
        let time = self.time;
        self.pod(|it| {
            (it.restarts, it.last_exit) = (1, Some(reason.into()));
            (it.last_exit_at, it.restarted_at) =
                (Some(time), Some(time + SignedDuration::from_secs(1)));
        })
    }

    /// The authority goes into the `caBundle`.
    pub fn serves(
        self,
        authority: fn(&mut CertificateParams),
        leaf: fn(&mut CertificateParams),
    ) -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority(&mut params);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["webhook.shop.svc".to_owned()]).unwrap();
        leaf(&mut params);
        let signed = params
            .signed_by(&KeyPair::generate().unwrap(), &issuer)
            .unwrap();
        self.serves_pem((signed.pem() + &issuer.pem()).as_bytes())
    }

    /// A leaf, and then its authority.
    pub fn serves_pem(self, pem: &[u8]) -> Self {
        let CaBundle::Certificates(mut chain) = CaBundle::parse(pem) else {
            panic!("not PEM");
        };
        let (roots, endpoint): (Vec<Certificate>, _) =
            (chain.split_off(1), self.endpoint().address);
        self.objects(|it| {
            it.specs[0].ca_bundle = CaBundle::Certificates(roots);
            it.certificates.push(ServedChain {
                endpoint,
                chain,
                error: None,
            });
        })
    }
}

/// The agents.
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

    pub(super) fn endpoint(&self) -> Endpoint {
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

/// The API server.
impl Scene {
    pub fn pasted(self, text: &str) -> Self {
        let subject = Subject::Admission {
            webhook: "a.shop.io".into(),
        };
        let address = text
            .contains(CLUSTER_IP)
            .then(|| CLUSTER_IP.parse().unwrap());
        self.objects(|it| {
            it.errors.push(PastedError {
                subject,
                host: None,
                address,
                reason: read_reason(text),
            });
        })
    }

    pub fn probe_passes(self) -> Self {
        let endpoint = self.endpoint().address;
        self.objects(|it| {
            it.probes.push(PathProbe {
                endpoint,
                failure: None,
            });
        })
    }

    /// Counters that began within the window. `failed` has statuses, and how often each was given.
    pub fn counted(mut self, worked: u64, failed: &[(u16, u64)]) -> Self {
        let counts = CallCounts {
            worked,
            failed_closed: failed.iter().map(|it| it.1).sum(),
            codes: failed.iter().copied().collect(),
            ..CallCounts::default()
        };
        let webhooks = [("validating/a.shop.io".to_owned(), counts)].into();
        let latest = Reading {
            time: ago(0),
            webhooks,
        };
        self.evidence.replicas = vec![Replica {
            started: ago(600),
            latest,
            earlier: None,
        }];
        self
    }

    pub fn counted_for_a_day(mut self) -> Self {
        self.evidence.replicas[0].started = ago(DAY);
        self
    }

    pub fn counts(mut self, edit: impl FnMut(&mut CallCounts)) -> Self {
        self.evidence.replicas[0]
            .latest
            .webhooks
            .values_mut()
            .for_each(edit);
        self
    }

    pub fn timed_out(self, calls: u64) -> Self {
        (self.counted(0, &[(503, calls)]))
            .counts(|it| it.slower_than = vec![(2.5, calls), (10.0, calls)])
    }

    /// So many of the counted calls were in the last second.
    pub fn rising(mut self, worked: u64, failed: u64) -> Self {
        let replica = &mut self.evidence.replicas[0];
        let mut earlier = Reading {
            time: ago(1),
            ..replica.latest.clone()
        };
        for counts in earlier.webhooks.values_mut() {
            counts.worked -= worked;
            counts.failed_closed -= failed;
            counts.codes.values_mut().for_each(|it| *it -= failed);
            counts.slower_than.iter_mut().for_each(|it| it.1 -= failed);
        }
        replica.earlier = Some(earlier);
        self
    }
}

/// The answer.
impl Scene {
    pub fn answer(self) -> Answer {
        Answer(diagnose(&self.evidence).backends.remove(0))
    }

    /// Requires this status and these causes, and that no command of a fix changes anything.
    #[track_caller]
    pub fn is(self, expected: &str) -> Answer {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        assert!(answer.changes().is_empty(), "{answer}");
        answer
    }

    /// Requires this status and these causes, and returns the commands that change something.
    #[track_caller]
    pub fn changes(self, expected: &str) -> Vec<String> {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        answer.changes()
    }

    /// Requires this status and these causes, and returns the commands of the way out.
    #[track_caller]
    pub fn way_out(self, expected: &str) -> Vec<String> {
        let answer = self.answer();
        assert_eq!(answer.in_short(), expected, "{answer}");
        let steps = answer
            .0
            .findings
            .iter()
            .flat_map(|it| FixStep::split(&it.fix).1);
        steps
            .filter_map(FixStep::command)
            .map(str::to_owned)
            .collect()
    }
}
