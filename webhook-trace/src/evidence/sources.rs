//! Where evidence can come from.

use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    Question,
    agents::{Agent, AgentOptions, Finder, Scope},
    api::{Api, SOURCE_TIMEOUT},
    counters,
    objects::{self, Objects},
};
use crate::{
    cluster::KubeOptions,
    model::{ClusterFacts, EVIDENCE_VERSION, Evidence, Replica},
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
        let (api, context) = match kube.client_and_context().await {
            Ok((client, context)) => (Ok(Api::new(client)), context),
            Err(error) => (Err(format!("{error:#}")), kube.context.clone()),
        };
        // The current context may be another by the time that a command is pasted.
        let context = context.map(|name| format!("--context={name}"));
        Self {
            api,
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
        let objects = Box::pin(objects::read(api, question)).await;
        objects.map_err(|why| format!("cannot read from the API server: {why}"))
    }

    /// Adds a reading of the API servers' counters, if they can be read.
    pub async fn count(&self, replicas: &mut Vec<Replica>, expected: usize) {
        if let Ok(api) = &self.api {
            let _ = counters::look(api, replicas, expected).await;
        }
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
        match timeout(SOURCE_TIMEOUT, finder.find(scope)).await {
            Ok(agents) => agents.map_err(|why| format!("The agents: {why:#}")),
            Err(_) => Err("The agents: their pods were not listed in time".to_owned()),
        }
    }
}
