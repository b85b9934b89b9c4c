//! Whether the webhook gates what it, or the cluster, needs in order to come back.

use std::collections::BTreeMap;

use serde_json::json;

use super::subject::{Found, Subject};
use crate::{
    admission::{
        duration, exemption,
        matcher::{Match, Matcher, NAME_LABEL, keys},
        recovery::{self, Need, Purpose, Recovery},
        system,
    },
    diagnose::{
        rules::deadlock,
        words::{all, list, seconds},
    },
    model::{FixStep, Severity, WebhookSpec},
};

/// A controller gives up its lease if it cannot renew it within this time.
const LEASE_LOST: f64 = 10.0;
/// It then has time for only two tries.
const LEASE_SHAKY: f64 = 3.0;
/// Half of what most clients wait for a write.
const WRITE_SHAKY: f64 = 15.0;

type Gated<'a> = (Need, &'a WebhookSpec);

pub fn undecided(subject: &Subject) -> Option<String> {
    let (webhook, why) = deadlock::undecided(subject.facts)?;
    Some(format!("Whether {webhook} gates its own recovery: {why}"))
}

pub fn gated(subject: &Subject) -> Option<Found> {
    let (facts, matcher) = (subject.facts, Matcher::new(subject.specs()));
    let recovery = Recovery::of(facts.objects, facts.cluster);
    let mut needs =
        (recovery.as_ref()).map_or_else(|| recovery::of_nodes(facts.cluster), Recovery::needs);
    needs.extend(system::needs(facts.cluster));
    let mut gated = Vec::new();
    for need in needs {
        let passed = matcher.passes(&need.write).into_iter();
        let certain = passed.filter(|(_, matched)| *matched == Match::Yes);
        gated.extend(certain.map(|(spec, _)| (need.clone(), spec)));
    }
    let (open, closed): (Vec<_>, Vec<_>) =
        gated.into_iter().partition(|(_, spec)| spec.fails_open());
    // What runs outside the cluster does not go down with it.
    let is_inside = recovery.is_some();
    let delayed = delayed(subject, open).filter(|_| is_inside);
    let blocked =
        blocked(subject, closed, is_inside).filter(|_| is_inside || !subject.is_platforms());
    delayed
        .into_iter()
        .chain(blocked)
        .max_by_key(|it| it.severity)
}

/// Manifests may lack the label by which the webhook's own namespace opts out.
fn may_be_exempt(subject: &Subject, (need, spec): &Gated) -> bool {
    let write = &need.write;
    !subject.is_live
        && write
            .namespace
            .as_ref()
            .is_some_and(|it| !it.starts_with("kube-") && it != "default")
        && write
            .namespace_labels
            .as_ref()
            .is_some_and(|it| it.len() == 1)
        && keys(&spec.namespace_selector).any(|key| key != NAME_LABEL)
}

fn names(gated: &[Gated]) -> String {
    list(gated.iter().map(|(_, spec)| &spec.webhook.name))
}

fn things(gated: &[Gated]) -> String {
    let mut needs: Vec<_> = gated.iter().map(|(need, _)| need).collect();
    needs.sort_by_key(|it| it.purpose);
    all(needs.iter().map(|need| match need.purpose {
        Purpose::Network if need.is_assumed => "the DaemonSets' pods in kube-system".to_owned(),
        Purpose::Dns if need.write.resource.name == "services" => "the Service kube-dns".to_owned(),
        Purpose::Dns => "the pods of kube-dns".to_owned(),
        purpose => purpose.to_string(),
    }))
}

fn blocked(subject: &Subject, gated: Vec<Gated>, is_inside: bool) -> Option<Found> {
    let (upgrade, needed): (Vec<_>, Vec<_>) = gated
        .into_iter()
        .partition(|it| it.0.purpose == Purpose::Upgrade);
    if needed.is_empty() {
        let resources = list(upgrade.iter().map(|it| &it.0.write.resource));
        return (!upgrade.is_empty()).then(|| {
            Found::new(
                if subject.replicas() > 1 { Severity::Low } else { Severity::Medium },
                format!("The webhook gates {resources} (through {}), which an upgrade of the cluster writes. If it is down then, the upgrade stalls.", names(&upgrade)),
                "Keep the webhook running through an upgrade, or leave the system's own objects out of its selectors.",
            )
        });
    }
    let is_doubtful = needed.iter().all(|it| may_be_exempt(subject, it));
    let is_circle = is_inside && needed.iter().any(|it| it.0.purpose != Purpose::Dns);
    let summary = format!(
        "The webhook gates {} (through {}){}. While it is down, as after all nodes reboot, those writes fail{}.",
        things(&needed),
        names(&needed),
        if is_doubtful {
            ", unless its namespace gets a label that these manifests lack"
        } else {
            ""
        },
        if is_circle {
            ", so it cannot come back by itself"
        } else {
            ""
        },
    );
    let severity = if is_inside && !is_doubtful {
        Severity::High
    } else {
        Severity::Medium
    };
    Some(exempting(subject, severity, summary, &needed))
}

fn delayed(subject: &Subject, mut gated: Vec<Gated>) -> Option<Found> {
    gated.retain(|it| it.0.purpose != Purpose::Upgrade && !may_be_exempt(subject, it));
    let delay = |is_wanted: fn(Purpose) -> bool| {
        let wanted = gated.iter().filter(|it| is_wanted(it.0.purpose));
        let specs: BTreeMap<_, _> = wanted.map(|(_, spec)| (&spec.webhook, *spec)).collect();
        duration::of(
            specs
                .into_values()
                .map(|it| (it, it.timeout_seconds.into())),
        )
    };
    let (longest, of_leases) = (delay(|_| true), delay(|it| it == Purpose::Leases));
    let severity = match () {
        () if gated.is_empty() => return None,
        () if of_leases >= LEASE_LOST => Severity::High,
        () if of_leases > LEASE_SHAKY || longest > WRITE_SHAKY => Severity::Medium,
        () => Severity::Low,
    };
    let summary = format!(
        "The webhook gates {} (through {}). If its calls hang, as they can after all nodes reboot, each such write waits up to {}, in spite of failurePolicy Ignore.{}",
        things(&gated),
        names(&gated),
        seconds(longest),
        if of_leases > LEASE_SHAKY {
            " Controllers may then lose their leases, and restart."
        } else {
            ""
        },
    );
    Some(if of_leases > LEASE_SHAKY {
        exempting(subject, severity, summary, &gated)
    } else {
        Found::new(
            severity,
            summary,
            "Keep its timeoutSeconds low, or have its selectors leave those objects out.",
        )
    })
}

fn exempting(subject: &Subject, severity: Severity, summary: String, gated: &[Gated]) -> Found {
    let minor = subject.facts.cluster.minor_version();
    if minor.is_some_and(|it| it < exemption::CONDITIONS_SINCE) {
        let namespaces = all(gated.iter().filter_map(|it| it.0.write.namespace.as_ref()));
        let unplaced = all(gated
            .iter()
            .filter(|it| it.0.write.namespace.is_none())
            .map(|it| &it.0.write.resource));
        let steps = [
            (!namespaces.is_empty()).then(|| format!("Leave {namespaces} out of its namespaceSelector. Every write there then goes unchecked.")),
            (!unplaced.is_empty()).then(|| format!("Take {unplaced} out of its rules.")),
        ];
        return Found::new(
            severity,
            summary,
            steps.into_iter().flatten().collect::<Vec<_>>().join(" "),
        );
    }
    let mut by_webhook = BTreeMap::<_, Vec<_>>::new();
    for (need, spec) in gated {
        by_webhook.entry(&spec.webhook).or_default().push(need);
    }
    let fix = by_webhook.iter().flat_map(|(webhook, needs)| {
        let condition =
            json!({"name": "not-needed-for-recovery", "expression": exemption::expression(needs)});
        [
            FixStep::Sentence(format!(
                "Add this to the matchConditions of {}. It exempts only those writes:",
                webhook.name
            )),
            FixStep::Snippet(format!("- {condition}")),
        ]
    });
    Found {
        severity,
        summary,
        fix: fix.collect(),
        fails_calls: false,
    }
}
