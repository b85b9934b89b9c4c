//! Sources that serve a scene, and note what they were asked.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::reference::Reference,
    diagnose::tests::scene::Scene,
    evidence::{
        Sources,
        agents::{Agent, AgentReading, PacketLines, Place, Query, Scope},
        api::Unread,
        changes::{Changes, Watched},
        clock::Offset,
        objects::{gap::Gap, specs::Defined, stuck::Blocked},
    },
    model::{
        Backend, BackendEvidence, ClusterFacts, Evidence, InstallFacts, Labels, Outcome::Refused,
        PacketLine, PathProbe, PodFacts, PolicyFacts, Reading, ServedChain, TapReport, WebhookKind,
    },
};

const TICK: Duration = Duration::from_millis(100);

/// Its clock is the scene's, and so far from ours.
pub struct Fake {
    pub scene: Evidence,
    pub ahead: SignedDuration,
    pub is_direct: bool,
    /// In seconds, by source. `api` counts for each of the API server's.
    pub delays: BTreeMap<&'static str, u64>,
    /// Agents that the scene does not have.
    pub more_agents: Vec<(String, Place)>,
    pub asked: RefCell<Vec<String>>,
    /// For how long agents were armed, all together.
    pub armed: Rc<Cell<Duration>>,
}

impl Fake {
    pub fn new(scene: Scene, delays: &[(&'static str, u64)]) -> Self {
        Self {
            ahead: scene.evidence.time.duration_since(Timestamp::now()),
            scene: scene.evidence,
            is_direct: false,
            delays: delays.iter().copied().collect(),
            more_agents: Vec::new(),
            asked: RefCell::default(),
            armed: Rc::default(),
        }
    }

    pub fn refusing(delays: &[(&'static str, u64)]) -> Self {
        Self::new(Scene::new().listens(&[]).on_both(Refused), delays)
    }

    async fn wait(&self, source: &str) {
        self.asked.borrow_mut().push(source.to_owned());
        sleep(Duration::from_secs(
            self.delays.get(source).copied().unwrap_or(0),
        ))
        .await;
    }

    async fn api(&self, source: &str) {
        self.wait("api").await;
        self.wait(source).await;
    }

    pub fn times_asked(&self, source: &str) -> usize {
        self.asked
            .borrow()
            .iter()
            .filter(|it| *it == source)
            .count()
    }

    fn offset(&self) -> Offset {
        Offset {
            least: self.ahead,
            most: self.ahead,
        }
    }
}

impl Sources for Fake {
    fn is_signing_in(&self) -> bool {
        false
    }

    fn has_direct_agents(&self) -> bool {
        self.is_direct
    }

    fn kubectl_flags(&self) -> Vec<String> {
        Vec::new()
    }

    fn clock(&self) -> Option<Offset> {
        Some(self.offset())
    }

    async fn specs(&self, kind: &WebhookKind, _: Option<&str>) -> Result<Vec<Defined>, Unread> {
        self.api(kind.as_str()).await;
        let facts = &self.scene.backends[0];
        let specs = facts.specs.iter().filter(|it| it.webhook.kind == *kind);
        let defined = specs.map(|spec| {
            let (destination, webhook) = (facts.backend.destination.clone(), spec.webhook.clone());
            (
                Reference {
                    destination,
                    webhook,
                    timeout_seconds: 10,
                },
                spec.clone(),
            )
        });
        Ok(defined.collect())
    }

    async fn callers(&self) -> (ClusterFacts, Vec<Gap>) {
        self.api("callers").await;
        (self.scene.cluster.clone(), Vec::new())
    }

    async fn backend(&self, _: BackendEvidence) -> (BackendEvidence, Vec<Gap>) {
        self.api("backend").await;
        (self.scene.backends[0].clone(), Vec::new())
    }

    async fn policies(&self, _: &str) -> Result<Vec<PolicyFacts>, Unread> {
        self.api("policies").await;
        Ok(Vec::new())
    }

    async fn is_node_ready(&self, _: &str) -> Result<bool, Unread> {
        self.api("node").await;
        Ok(true)
    }

    async fn network_pods(&self) -> Vec<PodFacts> {
        Vec::new()
    }

    async fn namespaces(&self, _: Option<BTreeSet<String>>) -> Option<BTreeMap<String, Labels>> {
        None
    }

    async fn stuck(&self) -> (Vec<Blocked>, Option<String>) {
        self.wait("stuck").await;
        Default::default()
    }

    async fn install(&self) -> Result<InstallFacts, Unread> {
        self.api("install").await;
        Ok(InstallFacts::default())
    }

    /// The backend's endpoints change once, after a minute.
    async fn watch(&self, watched: &Watched) -> Result<Changes, Unread> {
        let changes = stream::iter(matches!(watched, Watched::Slices(_)).then_some(60));
        let changes = changes.then(async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            let (namespace, name) = (Some("shop".into()), Some("webhook".into()));
            ObjectMeta {
                name,
                namespace,
                ..ObjectMeta::default()
            }
        });
        Ok(changes.chain(stream::pending()).boxed_local())
    }

    async fn scrape(&self) -> Result<(Timestamp, Reading), Unread> {
        self.api("counters").await;
        let (time, replica) = (Timestamp::now(), self.scene.replicas.first());
        let webhooks = replica.map_or_else(BTreeMap::new, |it| it.latest.webhooks.clone());
        Ok((Timestamp::UNIX_EPOCH, Reading { time, webhooks }))
    }

    async fn probe(&self, _: &Backend) -> (Vec<PathProbe>, Vec<String>) {
        self.api("probe").await;
        Default::default()
    }

    async fn agents(&self, _: &Scope) -> Result<Vec<Agent>> {
        let own = [
            ("cp".to_owned(), Place::ApiServer),
            ("worker1".to_owned(), Place::Endpoint),
        ];
        let own = own.iter().filter(|_| !self.scene.agents.is_empty());
        let agents = self.more_agents.iter().chain(own).map(|(node, place)| {
            let mut agent = Agent::direct(node);
            agent.place = if self.is_direct {
                Place::Unknown
            } else {
                *place
            };
            agent
        });
        Ok(agents.collect())
    }

    async fn read_agent(&self, agent: &Agent, query: &Query) -> Result<AgentReading> {
        self.wait(&agent.label).await;
        let mut answers = self.scene.agents.iter();
        let Some(mut evidence) = answers.find(|it| it.status.node == agent.label).cloned() else {
            return std::future::pending().await;
        };
        evidence.events.retain(|_| query.cursor.is_none());
        evidence.status.backends[0].webhooks = self.scene.backends[0].backend.webhooks.clone();
        Ok(AgentReading {
            evidence,
            cursor: "1".into(),
            clock: self.offset(),
        })
    }

    async fn certificates(&self, _: &Agent, _: &str) -> Result<Vec<ServedChain>> {
        Ok(Vec::new())
    }

    /// Nothing is ever sent.
    async fn arm(&self, agent: &Agent, _: &[String]) -> Result<PacketLines> {
        self.wait("arm").await;
        let (began, node, time) = (Instant::now(), agent.label.clone(), self.scene.time);
        let report = move || TapReport {
            node: node.clone(),
            time: time + began.elapsed(),
            lost: 0,
            cut_short: None,
        };
        let (first, armed) = (report(), self.armed.clone());
        let lines = stream::repeat((report, armed)).then(async |(report, armed)| {
            sleep(TICK).await;
            armed.set(armed.get() + TICK);
            Ok(PacketLine::Report(report()))
        });
        Ok((first, lines.boxed_local()))
    }
}
