//! One backend as the checks see it, and how much depends on it.

use serde_json::json;

use crate::{
    admission::{
        matcher::{Matcher, NAME_LABEL},
        write::{Resource, Write},
    },
    diagnose::{
        facts::{applications::Applications, backend::Facts},
        requests,
        rules::add_up::AddUp,
        words::list,
    },
    model::{
        BackendEvidence, Budget, ClusterFacts, Destination, FixStep, PodFacts, Severity,
        WebhookKind, WebhookSpec,
    },
};

/// Without these, nothing can be deployed, scaled or replaced.
const WORKLOADS: [&str; 6] = [
    "/Pod/pods",
    "apps/Deployment/deployments",
    "apps/ReplicaSet/replicasets",
    "apps/StatefulSet/statefulsets",
    "apps/DaemonSet/daemonsets",
    "batch/Job/jobs",
];

pub struct Subject<'a> {
    pub facts: &'a Facts<'a>,
    pub budgets: Option<&'a [Budget]>,
    pub is_live: bool,
    pub add_ups: &'a [AddUp<'a>],
    /// The webhook's own that run, without those of other programs that its Service selects.
    pub pods: Vec<&'a PodFacts>,
    /// How bad it is if the backend is down for a while.
    pub stake: Severity,
}

pub struct Found {
    pub severity: Severity,
    pub summary: String,
    pub fix: Vec<FixStep>,
    /// It is a reason why calls fail now.
    pub fails_calls: bool,
}

impl Found {
    pub fn new(severity: Severity, summary: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity,
            summary: summary.into(),
            fix: vec![FixStep::Sentence(fix.into())],
            fails_calls: false,
        }
    }

    pub fn failing_calls(mut self) -> Self {
        self.fails_calls = true;
        self
    }
}

impl<'a> Subject<'a> {
    pub fn new(
        facts: &'a Facts<'a>,
        budgets: Option<&'a [Budget]>,
        is_live: bool,
        add_ups: &'a [AddUp<'a>],
    ) -> Self {
        let others = Applications::of(facts).filter(|it| !it.webhook.is_empty());
        let others: Vec<_> = others.into_iter().flat_map(|it| it.others).collect();
        let pods = facts.pods().iter().filter(|pod| {
            !pod.is_ending() && !others.iter().any(|(_, other)| other.name == pod.name)
        });
        let mut pods: Vec<_> = pods.collect();
        // A pod that lacks the named port gets no calls.
        let is_endpoint = |pod: &PodFacts| {
            facts
                .backend
                .endpoints
                .iter()
                .any(|at| at.pod.as_ref() == Some(&pod.name))
        };
        let serving: Vec<_> = pods
            .iter()
            .filter(|it| is_endpoint(it))
            .map(|it| &it.workload)
            .collect();
        pods.retain(|it| serving.is_empty() || serving.contains(&&it.workload));
        let stakes = facts
            .objects
            .specs
            .iter()
            .map(|it| stake(it, facts.cluster));
        Self {
            facts,
            budgets,
            is_live,
            add_ups,
            pods,
            stake: stakes.max().unwrap_or(Severity::Low),
        }
    }

    pub fn specs(&self) -> &'a [WebhookSpec] {
        &self.facts.objects.specs
    }

    /// How bad it is if calls fail until somebody steps in.
    pub fn lasting_stake(&self) -> Severity {
        if self.specs().iter().all(WebhookSpec::fails_open) {
            Severity::Medium
        } else {
            Severity::High
        }
    }

    pub fn is_platforms(&self) -> bool {
        is_platforms(self.facts.objects)
    }

    pub fn replicas(&self) -> u32 {
        let each = self.pods.iter().map(|it| it.replicas.unwrap_or(1));
        each.fold(0, u32::saturating_add)
    }

    pub fn workloads(&self) -> String {
        list(self.pods.iter().map(|it| workload(it)))
    }

    /// What a failed call leads to, as a clause.
    pub fn harm(&self) -> String {
        let mut specs: Vec<_> = self.specs().iter().collect();
        specs.sort_by_key(|it| {
            (
                std::cmp::Reverse(stake(it, self.facts.cluster)),
                it.fails_open(),
                !it.is_admission(),
            )
        });
        let Some(worst) = specs.first() else {
            return "calls fail".to_owned();
        };
        let alike = specs
            .iter()
            .filter(|it| it.fails_open() == worst.fails_open());
        let resources = list(alike.flat_map(|it| &it.rules).flat_map(requests::resources));
        let name = &worst.webhook.name;
        match worst.webhook.kind {
            WebhookKind::Conversion => format!("{name} cannot be converted between its versions"),
            WebhookKind::ApiService => format!("the API {name} is unavailable"),
            _ if resources.is_empty() => "calls fail".to_owned(),
            _ if worst.fails_open() => {
                format!("the writes that it selects ({resources}) pass without it")
            }
            _ => format!("the writes that it selects ({resources}) fail"),
        }
    }
}

pub fn workload(pod: &PodFacts) -> String {
    (pod.workload.clone()).unwrap_or_else(|| format!("pod/{}", pod.name))
}

/// On loopback it runs beside the API server, as on EKS.
pub fn is_platforms(objects: &BackendEvidence) -> bool {
    let is_local = |host: &str| {
        host == "localhost"
            || host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    };
    objects.specs.iter().all(|it| it.is_platforms)
        || matches!(&objects.backend.destination, Destination::Url { host, .. } if is_local(host))
}

/// High for the workloads of a namespace that has not opted in, and medium for other built-in kinds.
fn stake(spec: &WebhookSpec, cluster: &ClusterFacts) -> Severity {
    if spec.fails_open() || !requests::is_in_use(spec, cluster) || !gates_built_ins(spec) {
        return Severity::Low;
    }
    let matcher = Matcher::new([spec]);
    let gates = |resource| {
        let write = Write {
            operation: "CREATE".to_owned(),
            resource: Resource::built_in(resource),
            namespace: Some("any".to_owned()),
            namespace_labels: Some([(NAME_LABEL.to_owned(), "any".to_owned())].into()),
            object: json!({"metadata": {}}),
            ..Write::default()
        };
        !matcher.passes(&write).is_empty()
    };
    if WORKLOADS.into_iter().any(gates) {
        Severity::High
    } else {
        Severity::Medium
    }
}

pub fn gates_built_ins(spec: &WebhookSpec) -> bool {
    let of_crds = [
        "autoscaling.k8s.io",
        "gateway.networking.k8s.io",
        "snapshot.storage.k8s.io",
    ];
    let mut groups = spec
        .rules
        .iter()
        .flat_map(|it| it.api_groups.iter().flatten());
    groups
        .any(|it| !it.contains('.') || (it.ends_with(".k8s.io") && !of_crds.contains(&it.as_str())))
}
