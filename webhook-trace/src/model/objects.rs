//! The parts of API objects that a diagnosis needs.
//!
//! These are saved and shared, so they hold no annotation, argument or environment value. What only
//! `audit` and `chain` need is not saved.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MatchCondition, RuleWithOperations},
        networking::v1::NetworkPolicyIngressRule,
        policy::v1::PodDisruptionBudgetSpec,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde::{Deserialize, Serialize};

use super::{CaBundle, Reason, Webhook, WebhookKind};

pub type Labels = BTreeMap<String, String>;

/// One webhook, with what decides which requests must pass it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are independent settings"
)]
pub struct WebhookSpec {
    pub webhook: Webhook,
    /// Of its configuration.
    pub created: Option<Timestamp>,
    pub timeout_seconds: u32,
    pub path: Option<String>,
    pub ca_bundle: CaBundle,
    pub rules: Vec<RuleWithOperations>,
    pub namespace_selector: LabelSelector,
    pub object_selector: LabelSelector,
    pub match_conditions: Vec<MatchCondition>,
    /// A webhook of another backend has its name, and so its counters in the API server.
    pub shares_name: bool,
    /// `matchPolicy: Exact`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact_versions: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub availability: Option<Availability>,
    /// Who would undo a patch of its configuration, the quickest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keepers: Vec<Keeper>,
    /// Its place among the webhooks of its configuration.
    #[serde(default, skip_serializing_if = "is_first")]
    pub position: usize,
    /// `reinvocationPolicy: IfNeeded`.
    #[serde(skip)]
    pub is_reinvoked: bool,
    /// A managed platform installed it, and the user cannot change it.
    #[serde(skip)]
    pub is_platforms: bool,
    /// The checks that its configuration's annotation mutes.
    #[serde(skip)]
    pub muted: Vec<String>,
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn is_first(position: &usize) -> bool {
    *position == 0
}

/// What manages an object. Each has the name that the object's metadata gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeper {
    Operator(String),
    /// It wrote the object last, and may be an operator.
    Program(String),
    ArgoCd(String),
    Flux(String),
    Helm(String),
}

/// A workload whose controller cannot create what it should, for a failed webhook call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stuck {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    /// How many pods it has, and should have. In a rollout only the new ones count.
    pub pods: Option<(u64, u64)>,
    pub is_rollout: bool,
    pub since: Option<Timestamp>,
    /// Its whole write timed out, and the error names no webhook.
    pub is_unattributed: bool,
}

/// An APIService's `Available` condition: the API server's own verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Availability {
    pub since: Option<Timestamp>,
    /// Unset while it is available.
    pub failure: Option<Reason>,
    /// What the API server's check dialled.
    pub address: Option<SocketAddr>,
}

impl WebhookSpec {
    pub fn is_admission(&self) -> bool {
        matches!(
            self.webhook.kind,
            WebhookKind::Mutating | WebhookKind::Validating
        )
    }

    /// The API server's verdict on an APIService.
    pub fn is_available(&self) -> Option<bool> {
        Some(self.availability.as_ref()?.failure.is_none())
    }

    pub fn fails_open(&self) -> bool {
        self.webhook.failure_policy == "Ignore"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceLookup {
    /// It could not be read, or the backend is a URL.
    #[default]
    Unknown,
    Missing,
    Found(ServiceFacts),
}

impl ServiceLookup {
    pub fn found(&self) -> Option<&ServiceFacts> {
        match self {
            Self::Found(service) => Some(service),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceFacts {
    pub labels: Labels,
    pub selector: Labels,
    /// Each port with its `targetPort`, a number or a name.
    pub ports: Vec<(u16, String)>,
    pub external_name: Option<String>,
    /// Its EndpointSlices were read, so the backend's endpoints are all that it has.
    pub endpoints_known: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodFacts {
    pub namespace: String,
    pub name: String,
    /// Its owner as kubectl names it, such as `deployment/tyk`.
    pub workload: Option<String>,
    pub labels: Labels,
    /// Without tags.
    pub images: BTreeSet<String>,
    pub node: Option<String>,
    /// The primary first.
    pub addresses: Vec<IpAddr>,
    pub host_network: bool,
    /// It has a runtime class, and so perhaps a kernel of its own.
    pub sandboxed: bool,
    pub created: Option<Timestamp>,
    /// Unset while it is not ready.
    pub ready_since: Option<Timestamp>,
    /// What keeps it from running, such as `CrashLoopBackOff`.
    pub trouble: Option<String>,
    pub restarts: u32,
    /// Why a container last ended, such as `OOMKilled`.
    pub last_exit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_exit_at: Option<Timestamp>,
    /// When that container started again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<Timestamp>,
    /// Declared ports, with their names.
    pub ports: Vec<(u16, String)>,
    pub readiness_ports: Vec<u16>,
    /// Ports that its probes speak plain HTTP or gRPC to.
    pub plain_ports: Vec<u16>,
    /// Of any kind, in any container.
    #[serde(skip)]
    pub has_readiness_probe: bool,
    /// Set for a template in a manifest: how many pods are made from it.
    #[serde(skip)]
    pub replicas: Option<u32>,
}

impl PodFacts {
    /// It will not serve again.
    pub fn is_ending(&self) -> bool {
        matches!(
            self.trouble.as_deref(),
            Some("Terminating" | "Failed" | "Succeeded")
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyFacts {
    pub name: String,
    pub pod_selector: LabelSelector,
    pub ingress: bool,
    #[serde(skip)]
    pub rules: Vec<NetworkPolicyIngressRule>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Budget {
    pub name: String,
    /// Unset in a manifest that leaves it to the install.
    pub namespace: Option<String>,
    pub spec: PodDisruptionBudgetSpec,
    /// How many pods it covers, where that is known.
    pub pods: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterFacts {
    /// The endpoints of the Service `kubernetes`.
    pub api_servers: Vec<IpAddr>,
    pub proxy: Option<ProxySettings>,
    /// Nodes with a pod that dials for the API server, as konnectivity's do.
    pub tunnel_nodes: BTreeSet<String>,
    /// Whether each node with an endpoint or a pod is Ready. One that does not exist is not.
    pub nodes_ready: BTreeMap<String, bool>,
    pub namespaces: BTreeMap<String, Labels>,
    /// `namespaces` lacks none. Those that no recovery needs have only the labels that a selector reads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_all_namespaces: bool,
    /// One pod of each network plugin that was recognised.
    pub network_pods: Vec<PodFacts>,
    /// One pod of the agent's DaemonSet. Only earlier releases filled it in.
    pub agent_pod: Option<PodFacts>,
    /// One of the pods that dial for the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel_pod: Option<PodFacts>,
    /// The API server's, such as `v1.31.4-eks-2d5f260`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// `--enable-aggregator-routing`, where the API server's pod shows its flags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregator_routing: Option<bool>,
}

impl ClusterFacts {
    /// The 31 of `v1.31.4`.
    pub fn minor_version(&self) -> Option<u32> {
        self.version.as_ref()?.split('.').nth(1)?.parse().ok()
    }

    /// As far as addresses tell: several may stand behind one.
    pub fn api_server_count(&self) -> usize {
        let v4 = self.api_servers.iter().filter(|ip| ip.is_ipv4()).count();
        v4.max(self.api_servers.len() - v4)
    }
}

/// From a Go program's environment, such as the API server's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxySettings {
    /// Without credentials.
    pub https_proxy: String,
    pub no_proxy: String,
}

impl ProxySettings {
    /// By Go's reading of `no_proxy`.
    pub fn applies_to(&self, host: &str) -> bool {
        let host = host.to_lowercase();
        let address = host.parse::<IpAddr>().ok();
        let exempts = |entry: &str| {
            let entry = entry.trim().to_lowercase();
            let name = entry.split(':').next().unwrap_or_default();
            let domain = name.trim_start_matches("*.").trim_start_matches('.');
            entry == "*"
                || entry == host
                || name == host
                || match address {
                    Some(ip) => (entry.parse::<ipnet::IpNet>()).is_ok_and(|net| net.contains(&ip)),
                    None => !domain.is_empty() && host.ends_with(&format!(".{domain}")),
                }
        };
        let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        !is_local && !self.no_proxy.split(',').any(exempts)
    }
}
