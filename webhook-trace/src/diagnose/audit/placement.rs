//! Whether the webhook outlasts the loss or the drain of one node.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::subject::{Found, Subject, workload};
use crate::{
    diagnose::{
        facts::pods::covers,
        words::{all, count, selector},
    },
    model::{Budget, Severity},
};

/// A drain leaves a DaemonSet's pods and static pods alone.
fn can_move(subject: &Subject) -> bool {
    let mut owners = subject.pods.iter().map(|it| workload(it));
    !subject.pods.is_empty()
        && !owners.any(|it| it.starts_with("daemonset/") || it.starts_with("node/"))
}

pub fn single_replica(subject: &Subject) -> Option<Found> {
    (can_move(subject) && subject.replicas() == 1).then(|| {
        let (workload, harm) = (subject.workloads(), subject.harm());
        Found::new(
            subject.stake,
            format!("{workload} has one replica. Whenever that pod is evicted or restarts, {harm}."),
            format!("Give {workload} two or more replicas, on different nodes, and a PodDisruptionBudget with maxUnavailable: 1."),
        )
    })
}

pub fn single_node(subject: &Subject) -> Option<Found> {
    let node = subject.pods.first()?.node.as_ref()?;
    let are_together = subject.pods.iter().all(|it| it.node.as_ref() == Some(node));
    (can_move(subject) && subject.replicas() > 1 && are_together).then(|| {
        let (workload, harm) = (subject.workloads(), subject.harm());
        Found::new(
            subject.stake,
            format!("All {} replicas of {workload} run on {node}. When that node reboots, {harm}.", subject.replicas()),
            format!("Give {workload} a topologySpreadConstraint or a podAntiAffinity on kubernetes.io/hostname."),
        )
    })
}

fn budgets<'a>(subject: &Subject<'a>) -> Option<Vec<&'a Budget>> {
    let all = subject.budgets.filter(|_| can_move(subject))?.iter();
    Some(
        all.filter(|it| subject.pods.iter().any(|pod| covers(it, pod)))
            .collect(),
    )
}

pub fn no_budget(subject: &Subject) -> Option<Found> {
    let fails_closed = subject.specs().iter().any(|it| !it.fails_open());
    (fails_closed && subject.replicas() > 1 && budgets(subject)?.is_empty()).then(|| {
        let (workload, harm) = (subject.workloads(), subject.harm());
        let labels = subject.facts.service().map(|it| selector(&it.selector));
        let labels = labels.filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
        Found::new(
            if subject.stake == Severity::High { Severity::Medium } else { Severity::Low },
            format!("No PodDisruptionBudget covers {workload}. An upgrade that drains nodes quickly can evict all its pods at once, and then {harm}."),
            format!("Add a PodDisruptionBudget with maxUnavailable: 1 for those pods{}.", labels.unwrap_or_default()),
        )
    })
}

pub fn budget_blocks_drain(subject: &Subject) -> Option<Found> {
    let (budgets, workload) = (budgets(subject)?, subject.workloads());
    let effect =
        "so a drain of its node never ends, and neither does the upgrade that waits for it";
    for pod in &subject.pods {
        let own: Vec<_> = budgets
            .iter()
            .filter(|it| covers(it, pod))
            .map(|it| &it.name)
            .collect();
        if own.len() > 1 {
            return Some(Found::new(
                Severity::Medium,
                format!(
                    "The PodDisruptionBudgets {} all cover {workload}. The API server evicts no pod that has several, {effect}.",
                    all(own)
                ),
                "Narrow their selectors, so that only one covers those pods.",
            ));
        }
    }
    let pods = |budget: &Budget| budget.pods.unwrap_or(subject.replicas());
    let budget = budgets.iter().find(|it| allows_none(it, pods(it)))?;
    Some(Found::new(
        Severity::Medium,
        format!(
            "The PodDisruptionBudget {} covers {} of {workload} and allows no eviction, {effect}.",
            budget.name,
            count(pods(budget), "pod")
        ),
        format!(
            "Run two or more replicas, and give {} maxUnavailable: 1 in place of its present limit.",
            budget.name
        ),
    ))
}

/// With every pod healthy. Kubernetes rounds a percentage up.
fn allows_none(budget: &Budget, pods: u32) -> bool {
    let number = |limit: &IntOrString| match limit {
        IntOrString::Int(number) => u64::try_from(*number).ok(),
        IntOrString::String(text) => {
            let percent: u32 = text.strip_suffix('%')?.parse().ok()?;
            Some((u64::from(percent) * u64::from(pods)).div_ceil(100))
        }
    };
    let [least, most] =
        [&budget.spec.min_available, &budget.spec.max_unavailable].map(|it| number(it.as_ref()?));
    most == Some(0) || least >= Some(pods.into())
}
