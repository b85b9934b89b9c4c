//! The writes that a webhook needs in order to come back, and whether it gates them itself.

use k8s_openapi::{
    api::admissionregistration::v1::RuleWithOperations,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};

use super::super::case::Case;
use crate::model::{Gate, Labels, PodFacts};

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// In the order of how directly each closes the cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    OwnPods,
    Network,
    Nodes,
    Leases,
    Agent,
}

pub struct Need {
    pub purpose: Purpose,
    pub operation: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    /// Unset for what belongs to no namespace.
    pub namespace: Option<String>,
    labels: Labels,
    /// It stands for a pod that was not found.
    pub assumed: bool,
}

pub fn of(case: &Case) -> Vec<Need> {
    let Some((namespace, name, _)) = case.service_name() else {
        return Vec::new();
    };
    if case
        .service()
        .is_some_and(|service| service.external_name.is_some())
    {
        return Vec::new();
    }
    let need =
        |purpose, operation, group, resource, namespace: Option<&str>, labels: &Labels| Need {
            purpose,
            operation,
            group,
            resource,
            namespace: namespace.map(str::to_owned),
            labels: labels.clone(),
            assumed: false,
        };
    let starting = |purpose, namespace: &str, labels: &Labels| {
        let writes = [
            ("CREATE", "pods"),
            ("CREATE", "pods/binding"),
            ("UPDATE", "pods/status"),
        ];
        writes.map(|(operation, resource)| {
            need(purpose, operation, "", resource, Some(namespace), labels)
        })
    };
    let like = |purpose, pod: &PodFacts| starting(purpose, &pod.namespace, &pod.labels);
    let (cluster, none) = (&case.evidence.cluster, Labels::new());

    let mut needs: Vec<_> = case
        .pods()
        .iter()
        .flat_map(|pod| like(Purpose::OwnPods, pod))
        .collect();
    if needs.is_empty() {
        needs.extend(starting(
            Purpose::OwnPods,
            namespace,
            case.service().map_or(&none, |service| &service.selector),
        ));
    }
    let mut slice = case
        .service()
        .map(|service| service.labels.clone())
        .unwrap_or_default();
    slice.insert("kubernetes.io/service-name".to_owned(), name.to_owned());
    needs.push(need(
        Purpose::OwnPods,
        "UPDATE",
        "discovery.k8s.io",
        "endpointslices",
        Some(namespace),
        &slice,
    ));

    if case.pods().is_empty() || !case.pods().iter().all(|pod| pod.host_network) {
        needs.extend(
            cluster
                .network_pods
                .iter()
                .flat_map(|pod| like(Purpose::Network, pod)),
        );
        if cluster.network_pods.is_empty() {
            needs.extend(
                starting(Purpose::Network, "kube-system", &none).map(|need| Need {
                    assumed: true,
                    ..need
                }),
            );
        }
    }
    for (operation, resource) in [
        ("CREATE", "nodes"),
        ("UPDATE", "nodes"),
        ("UPDATE", "nodes/status"),
    ] {
        needs.push(need(Purpose::Nodes, operation, "", resource, None, &none));
    }
    for namespace in ["kube-node-lease", "kube-system"] {
        for operation in ["UPDATE", "CREATE"] {
            needs.push(need(
                Purpose::Leases,
                operation,
                "coordination.k8s.io",
                "leases",
                Some(namespace),
                &none,
            ));
        }
    }
    needs.extend(
        cluster
            .agent_pod
            .iter()
            .flat_map(|pod| like(Purpose::Agent, pod)),
    );
    needs
}

impl Need {
    /// By rules and selectors. `None` where that depends on labels that could not be read.
    pub fn is_gated_by(&self, case: &Case, gate: &Gate) -> Option<bool> {
        if !gate.rules.iter().any(|rule| self.matches(rule))
            || !selects(&gate.object_selector, &self.labels)
        {
            return Some(false);
        }
        let Some(namespace) = &self.namespace else {
            return Some(true);
        };
        let selector = &gate.namespace_selector;
        if let Some(labels) = case.evidence.cluster.namespaces.get(namespace) {
            return Some(selects(selector, labels));
        }
        let expressions = selector
            .match_expressions
            .iter()
            .flatten()
            .map(|expression| &expression.key);
        let mut keys = expressions.chain(selector.match_labels.iter().flat_map(Labels::keys));
        let name = Labels::from([(NAME_LABEL.to_owned(), namespace.clone())]);
        keys.all(|key| key == NAME_LABEL)
            .then(|| selects(selector, &name))
    }

    fn matches(&self, rule: &RuleWithOperations) -> bool {
        let has = |values: &Option<Vec<String>>, wanted: &str| {
            values
                .iter()
                .flatten()
                .any(|value| value == "*" || value == wanted)
        };
        let in_scope = match rule.scope.as_deref() {
            Some("Cluster") => self.namespace.is_none(),
            Some("Namespaced") => self.namespace.is_some(),
            _ => true,
        };
        let (resource, subresource) = split(self.resource);
        let names_it = rule.resources.iter().flatten().any(|pattern| {
            let (resources, subresources) = split(pattern);
            (resources == "*" || resources == resource)
                && (subresources == "*" || subresources == subresource)
        });
        in_scope
            && names_it
            && has(&rule.operations, self.operation)
            && has(&rule.api_groups, self.group)
            && has(&rule.api_versions, "v1")
    }
}

fn split(resource: &str) -> (&str, &str) {
    resource.split_once('/').unwrap_or((resource, ""))
}

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}
