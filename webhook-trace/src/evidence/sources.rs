//! Where evidence can come from.

use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    Question,
    agents::{Agent, AgentOptions, Finder, Scope},
    api::{Api, PATIENCE},
    objects::{self, Objects},
};
use crate::{
    cluster::KubeOptions,
    model::{ClusterFacts, EVIDENCE_VERSION, Evidence},
};

pub struct Sources {
    /// Or why there is no cluster to ask.
    pub api: Result<Api, String>,
    pub agents: AgentOptions,
    kubectl_flags: Vec<String>,
}

impl Sources {
    /// Contacts nothing, but may run a credential plugin.
    pub async fn new(kube: &KubeOptions, agents: &AgentOptions) -> Self {
        let file = kube.kubeconfig.iter();
        let file = file.map(|file| format!("--kubeconfig={}", file.display()));
        let context = kube.context.iter().map(|name| format!("--context={name}"));
        let client = kube.client().await;
        Self {
            api: client.map(Api::new).map_err(|error| format!("{error:#}")),
            agents: agents.clone(),
            kubectl_flags: file.chain(context).collect(),
        }
    }

    /// Evidence as of now, that holds nothing yet.
    pub(super) fn blank(&self, question: &Question) -> Evidence {
        Evidence {
            version: EVIDENCE_VERSION,
            time: Timestamp::now(),
            window_seconds: question.window.as_secs().try_into().unwrap_or(u32::MAX),
            kubectl_flags: self.kubectl_flags.clone(),
            backends: Vec::new(),
            cluster: ClusterFacts::default(),
            replicas: Vec::new(),
            agents: Vec::new(),
            agents_missing: std::collections::BTreeMap::new(),
            blind_spots: Vec::new(),
        }
    }

    pub(super) async fn objects(&self, question: &Question) -> Result<Objects, String> {
        let api = self.api.as_ref().map_err(String::clone)?;
        let objects = Box::pin(objects::read(api, question, &self.agents.namespace)).await;
        objects.map_err(|why| format!("cannot read from the API server: {why}"))
    }

    /// `api` is unset where it is known not to answer. The error is a blind spot.
    pub(super) async fn find_agents(
        &self,
        api: Option<&Api>,
        scope: Option<&Scope>,
    ) -> Result<Vec<Agent>, String> {
        let finder = match api {
            _ if !self.agents.addresses.is_empty() => Finder::Direct(self.agents.addresses.clone()),
            Some(api) => Finder::Cluster {
                client: api.client.clone(),
                namespace: self.agents.namespace.clone(),
            },
            None => return Ok(Vec::new()),
        };
        match timeout(PATIENCE, finder.find(scope)).await {
            Ok(agents) => agents.map_err(|why| format!("The agents: {why:#}")),
            Err(_) => Err("The agents: their pods were not listed in time".to_owned()),
        }
    }
}
