//! Reads the API objects that a question is about. What cannot be read becomes a blind spot.

mod availability;
pub mod gap;
mod reduce;
mod services;
pub mod specs;
mod surroundings;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, join, stream};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::{Namespace, Node},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{ResourceExt, api::ListParams};

use self::gap::{Gap, Part, note};
use super::{
    AT_ONCE, Question,
    agents::Scope,
    api::{Api, Unread},
};
use crate::{
    cluster::{
        Index,
        index::{Resolved, is_label},
        reference::Reference,
    },
    model::{
        BackendEvidence, ClusterFacts, Destination, Labels, PastedError, Subject, WebhookSpec,
    },
};

const MOST_NODES: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub backends: Vec<BackendEvidence>,
    pub cluster: ClusterFacts,
    pub blind_spots: Vec<String>,
    /// What could not be read, of any backend or of the cluster.
    pub gaps: Vec<Gap>,
    /// Every configuration was read, so a webhook that is not among them does not exist.
    pub complete: bool,
}

impl Objects {
    /// What is left to go on when the API server cannot be asked.
    pub fn unread(why: &str) -> Self {
        Self {
            blind_spots: vec![format!("The cluster's objects and counters: {why}")],
            ..Self::default()
        }
    }

    /// The nodes that matter. `None` where the objects do not say.
    pub fn scope(&self) -> Option<Scope> {
        let index = Index {
            backends: Vec::new(),
            api_servers: self.cluster.api_servers.iter().copied().collect(),
        };
        let mut scope = Scope::of(&index, self.backends.iter().map(|facts| &facts.backend));
        let pods = self.backends.iter().flat_map(|facts| &facts.pods).flatten();
        scope.nodes.extend(pods.filter_map(|pod| pod.node.clone()));
        (!self.backends.is_empty()).then_some(scope)
    }
}

/// Fails only if the API server does not answer at all.
pub async fn read(api: &Api, question: &Question) -> Result<Objects, Unread> {
    let is_conversion = |error: &PastedError| matches!(error.subject, Subject::Conversion { .. });
    let wants_all = question.name.is_none() && question.errors.is_empty();
    let wants_conversions = wants_all || question.errors.iter().any(is_conversion);
    let (mutating, validating, api_services, mut conversions, (mut cluster, mut gaps)) = join!(
        specs::read::<MutatingWebhookConfiguration>(api),
        specs::read::<ValidatingWebhookConfiguration>(api),
        specs::read::<APIService>(api),
        // CRDs are large.
        async {
            if wants_conversions {
                specs::read::<CustomResourceDefinition>(api).await
            } else {
                Ok(Vec::new())
            }
        },
        surroundings::read(api),
    );
    if let (Err(why), Err(_), Err(_)) = (&mutating, &validating, &api_services)
        && *why != Unread::Forbidden
    {
        return Err(why.clone());
    }
    let complete = mutating.is_ok() && validating.is_ok();
    let mut all = Vec::new();
    all.extend(
        note(&mut gaps, Part::Mutating, mutating)
            .into_iter()
            .flatten(),
    );
    all.extend(
        note(&mut gaps, Part::Validating, validating)
            .into_iter()
            .flatten(),
    );
    let found_without = !asked_about(question, &all).is_empty() && !wants_all;
    all.extend(
        note(
            &mut gaps,
            Part::ApiServices,
            api_services.or_else(|why| {
                if found_without {
                    Ok(Vec::new())
                } else {
                    Err(why)
                }
            }),
        )
        .into_iter()
        .flatten(),
    );
    if !wants_conversions && question.name.is_some() && asked_about(question, &all).is_empty() {
        conversions = specs::read::<CustomResourceDefinition>(api).await;
    }
    let complete = complete && conversions.is_ok();
    all.extend(
        note(&mut gaps, Part::Conversions, conversions)
            .into_iter()
            .flatten(),
    );
    specs::mark_namesakes(&mut all);

    let api = api.with_one_deadline();
    let (backends, of_backends) = services::read(&api, &asked_about(question, &all)).await;
    let (nodes, namespaces) = join!(
        nodes(&api, &backends),
        namespaces(&api, &backends, &cluster)
    );
    cluster.nodes_ready = note(&mut gaps, Part::Nodes, nodes).unwrap_or_default();
    // Where these matter, the diagnosis says that they are missing.
    cluster.namespaces = namespaces.unwrap_or_default();
    Ok(Objects {
        backends,
        cluster,
        blind_spots: gaps.iter().map(Gap::to_string).collect(),
        gaps: [gaps, of_backends].concat(),
        complete,
    })
}

/// Reads again what stands behind the backends that `has_changed`, and no configuration.
pub async fn refresh(api: &Api, objects: &mut Objects, has_changed: impl Fn(&str) -> bool) {
    let is_changed = |facts: &BackendEvidence| has_changed(&facts.backend.name);
    let changed = objects.backends.iter().filter(|facts| is_changed(facts));
    let specs = changed.flat_map(|facts| {
        facts.specs.iter().map(|spec| {
            let reference = Reference {
                destination: facts.backend.destination.clone(),
                webhook: spec.webhook.clone(),
                timeout_seconds: spec.timeout_seconds,
            };
            (reference, spec.clone())
        })
    });
    let api = api.with_one_deadline();
    let (fresh, gaps) = services::read(&api, &specs.collect::<Vec<_>>()).await;
    let nodes = nodes(&api, &fresh).await.unwrap_or_default();
    objects.cluster.nodes_ready.extend(nodes);
    objects.backends.retain(|facts| !is_changed(facts));
    objects.backends.extend(fresh);
    objects
        .gaps
        .retain(|gap| !gap.backend.as_deref().is_some_and(&has_changed));
    objects.gaps.extend(gaps);
}

/// Every webhook of each backend that the question names.
fn asked_about(
    question: &Question,
    all: &[(Reference, WebhookSpec)],
) -> Vec<(Reference, WebhookSpec)> {
    let bare = Index::build(
        all.iter().map(|(reference, _)| reference),
        [],
        [],
        &Resolved::new(),
    )
    .backends;
    let picked = question.picks(&bare.iter().collect::<Vec<_>>());
    let wanted: BTreeSet<_> = picked
        .into_iter()
        .map(|index| &bare[index].destination)
        .collect();
    all.iter()
        .filter(|(reference, _)| wanted.contains(&reference.destination))
        .cloned()
        .collect()
}

async fn nodes(api: &Api, backends: &[BackendEvidence]) -> Result<BTreeMap<String, bool>, Unread> {
    let endpoints = backends.iter().flat_map(|facts| &facts.backend.endpoints);
    let pods = backends.iter().flat_map(|facts| &facts.pods).flatten();
    let names: BTreeSet<_> = endpoints
        .filter_map(|endpoint| endpoint.node.as_ref())
        .chain(pods.filter_map(|pod| pod.node.as_ref()))
        .collect();
    let reads = names.into_iter().take(MOST_NODES).map(async |name| {
        let is_ready = |node: Node| {
            let conditions = node
                .status
                .and_then(|status| status.conditions)
                .unwrap_or_default();
            !conditions
                .iter()
                .any(|condition| condition.type_ == "Ready" && condition.status != "True")
        };
        Ok((
            name.clone(),
            api.get(None, name).await?.is_some_and(is_ready),
        ))
    });
    let reads: Vec<_> = stream::iter(reads).buffered(AT_ONCE).collect().await;
    reads.into_iter().collect()
}

/// The labels of the namespaces that a webhook's recovery may depend on.
async fn namespaces(
    api: &Api,
    backends: &[BackendEvidence],
    cluster: &ClusterFacts,
) -> Result<BTreeMap<String, Labels>, Unread> {
    let own = backends
        .iter()
        .filter_map(|facts| match &facts.backend.destination {
            Destination::Service { namespace, .. } if is_label(namespace) => {
                Some(namespace.as_str())
            }
            _ => None,
        });
    let needed = cluster
        .network_pods
        .iter()
        .chain(&cluster.tunnel_pod)
        .map(|pod| pod.namespace.as_str());
    let names: BTreeSet<_> = own
        .chain(needed)
        .chain(["kube-system", "kube-node-lease"])
        .collect();
    let selector = format!(
        "kubernetes.io/metadata.name in ({})",
        Vec::from_iter(names).join(",")
    );
    let namespaces = api
        .list::<Namespace>(None, &ListParams::default().labels(&selector))
        .await?;
    Ok(namespaces
        .iter()
        .map(|namespace| (namespace.name_any(), namespace.labels().clone()))
        .collect())
}
