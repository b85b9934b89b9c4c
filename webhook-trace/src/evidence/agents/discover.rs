//! Finds the agents' pods, and picks those on nodes that matter.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{AGENT_TIMEOUT, Agent, transport::Route};
use crate::{
    cluster::{Index, KubeOptions, Objects, describe},
    model::Backend,
};

const AGENT_LABEL: &str = "app.kubernetes.io/name=webhook-trace";
const DEFAULT_PORT: u16 = 19443;
/// On GKE the first, on AKS the second.
pub const TUNNEL_LABELS: [&str; 2] = ["k8s-app=konnectivity-agent", "app=konnectivity-agent"];
/// So few that asking all costs little.
const FEW: usize = 20;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Agents")]
pub struct AgentOptions {
    /// Ask this agent directly, with no need for the API server (repeatable)
    #[arg(long = "agent", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub addresses: Vec<String>,
    /// Where the agents' pods are
    #[arg(
        long = "agent-namespace",
        value_name = "NAMESPACE",
        default_value = "webhook-trace"
    )]
    pub namespace: String,
}

fn host_and_port(text: &str) -> Result<String, String> {
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.to_owned())
        }
        _ => Err(format!(
            "expected HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}"
        )),
    }
}

/// The nodes that matter to a question, apart from those that run a tunnel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub nodes: BTreeSet<String>,
    /// Of endpoints that name no node, and may be a node's own.
    pub addresses: BTreeSet<IpAddr>,
    pub api_servers: BTreeSet<IpAddr>,
}

impl Scope {
    pub fn of<'a>(index: &Index, backends: impl IntoIterator<Item = &'a Backend>) -> Self {
        let endpoints: Vec<_> = backends
            .into_iter()
            .flat_map(|backend| &backend.endpoints)
            .collect();
        Self {
            nodes: endpoints
                .iter()
                .filter_map(|endpoint| endpoint.node.clone())
                .collect(),
            addresses: endpoints
                .iter()
                .map(|endpoint| endpoint.address.ip())
                .collect(),
            api_servers: index.api_servers.clone(),
        }
    }
}

#[derive(Clone)]
pub enum Finder {
    Direct(Vec<String>),
    Cluster { client: Client, namespace: String },
}

impl Finder {
    pub async fn new(options: &AgentOptions, kube: &KubeOptions) -> Result<Self> {
        if !options.addresses.is_empty() {
            return Ok(Self::Direct(
                BTreeSet::from_iter(options.addresses.clone())
                    .into_iter()
                    .collect(),
            ));
        }
        Ok(Self::Cluster {
            client: kube.client().await?,
            namespace: options.namespace.clone(),
        })
    }

    /// The agents that matter to NAME, or to every backend. Fails if there are none at all.
    pub async fn find_for(&self, name: Option<&str>) -> Result<Vec<Agent>> {
        let find = async {
            let scope = match self {
                Self::Direct(_) => None,
                Self::Cluster { client, .. } => scope_of(client, name).await,
            };
            self.find(scope.as_ref()).await
        };
        let agents = tokio::time::timeout(AGENT_TIMEOUT, find).await;
        let agents = agents.map_err(|_| {
            anyhow!("the API server does not answer. Name an agent with --agent HOST:PORT")
        })??;
        if let (Self::Cluster { namespace, .. }, true) = (self, agents.is_empty()) {
            bail!(
                "no agent runs in the namespace {namespace} on a node that matters. Install \
                 webhook-trace, or say where it is with --agent-namespace"
            );
        }
        Ok(agents)
    }

    /// Without a scope, every agent.
    pub async fn find(&self, scope: Option<&Scope>) -> Result<Vec<Agent>> {
        let (client, namespace) = match self {
            Self::Cluster { client, namespace } => (client, namespace),
            Self::Direct(addresses) => {
                let agent = |address: &String| Agent {
                    label: address.clone(),
                    line: Route::Direct(address.clone()).into(),
                };
                return Ok(addresses.iter().map(agent).collect());
            }
        };
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let listed = api
            .list(&ListParams::default().labels(AGENT_LABEL).match_any())
            .await;
        let mut pods = listed
            .map_err(|error| {
                anyhow!(
                    "cannot list the agents' pods: {}. Name an agent with --agent HOST:PORT",
                    describe(&error)
                )
            })?
            .items;
        pods.retain(|pod| node_of(pod).is_some());
        // During an update a node may have two, and the running one wins.
        pods.sort_by_cached_key(|pod| (node_of(pod).cloned(), why_down(pod).is_some()));
        pods.dedup_by(|a, b| node_of(a) == node_of(b));
        if let Some(scope) = scope {
            narrow(&mut pods, scope, client).await;
        }
        Ok(pods.iter().map(|pod| agent(&api, pod)).collect())
    }
}

/// `None` where the objects cannot say: they are forbidden, or NAME is gone or a conversion webhook.
async fn scope_of(client: &Client, name: Option<&str>) -> Option<Scope> {
    let index = Objects::read(client).await.ok()?.index();
    let named: Vec<_> = index
        .backends
        .iter()
        .filter(|backend| name.is_none_or(|name| backend.is_named(name)))
        .collect();
    (!named.is_empty()).then(|| Scope::of(&index, named))
}

async fn narrow(pods: &mut Vec<Pod>, scope: &Scope, client: &Client) {
    let is_at =
        |pod: &Pod, addresses: &BTreeSet<IpAddr>| host_ips(pod).any(|ip| addresses.contains(&ip));
    // With no caller's side to tell of them, a deleted pod's failures are only on its old node.
    if pods.len() <= FEW && !pods.iter().any(|pod| is_at(pod, &scope.api_servers)) {
        return;
    }
    let system = Api::<Pod>::namespaced(client.clone(), "kube-system");
    let lists = TUNNEL_LABELS.map(async |label| {
        system
            .list(&ListParams::default().labels(label).match_any())
            .await
    });
    let tunnels: Vec<_> = futures::future::join_all(lists)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    pods.retain(|pod| {
        node_of(pod).is_some_and(|node| scope.nodes.contains(node))
            || is_at(pod, &scope.api_servers)
            || is_at(pod, &scope.addresses)
            || tunnels.iter().any(|tunnel| node_of(tunnel) == node_of(pod))
    });
}

fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

fn host_ips(pod: &Pod) -> impl Iterator<Item = IpAddr> {
    let all = pod.status.iter().flat_map(|status| {
        status
            .host_ips
            .iter()
            .flatten()
            .map(|host| &host.ip)
            .chain(&status.host_ip)
    });
    all.filter_map(|ip| ip.parse().ok())
}

fn why_down(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut containers = status.container_statuses.iter().flatten();
    let waiting = containers.find_map(|container| {
        container
            .state
            .as_ref()?
            .waiting
            .as_ref()?
            .reason
            .as_deref()
    });
    let state = waiting.or(status.phase.as_deref().filter(|phase| *phase != "Running"))?;
    Some(format!(
        "its pod {} is not running: {state}",
        pod.name_any()
    ))
}

fn agent(api: &Api<Pod>, pod: &Pod) -> Agent {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let port = ports.find(|port| port.name.as_deref() == Some("events"));
    Agent {
        label: node_of(pod).cloned().unwrap_or_default(),
        line: why_down(pod)
            .map_or_else(
                || Route::Forward {
                    pods: Box::new(api.clone()),
                    pod: pod.name_any(),
                    port: port
                        .and_then(|port| port.container_port.try_into().ok())
                        .unwrap_or(DEFAULT_PORT),
                },
                Route::Down,
            )
            .into(),
    }
}
