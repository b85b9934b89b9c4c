//! For each check, a fixture that raises it and a near miss.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DnType, KeyPair};

use super::{Input, audit, checks};
use crate::{
    diagnose::tests::scene::Scene,
    evidence::{manifests, objects::offline},
    model::{Audit, Certificate, FixStep, Outcome::SynTimeout, ServedChain},
    report,
};

const SOUND: &str = include_str!("../../../tests/manifests/sound.yaml");
const POD_RULE: &str = r#"apiGroups: [""], apiVersions: [v1], resources: [pods]"#;
const OWN_RULE: &str = "apiGroups: [guard.test], apiVersions: [v1], resources: [guards]";
const EXEMPT: &str = "values: [guard, kube-system]";
const SINGLE: (&str, &str) = ("replicas: 2", "replicas: 1");
const NO_BUDGET: (&str, &str) = ("kind: PodDisruptionBudget", "kind: Unknown");
const IGNORE: (&str, &str) = ("failurePolicy: Fail", "failurePolicy: Ignore");

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(SOUND.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    })
}

fn of(text: &str) -> Audit {
    let all = manifests::parse("chart.yaml", text.as_bytes()).unwrap();
    let (evidence, budgets) = offline::read(&all).unwrap();
    let budgets = Some(&budgets[..]);
    audit(
        &Input {
            evidence: &evidence,
            budgets,
            is_live: false,
        },
        |_, _| false,
    )
}

fn risks(audit: &Audit) -> String {
    let all = audit
        .risks
        .iter()
        .map(|it| format!("{} {}", it.severity, it.check));
    all.collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn finds(edits: &[(&str, &str)], more: &str, expected: &str) -> Audit {
    let audit = of(&format!("{}---\n{more}", edited(edits)));
    assert_eq!(risks(&audit), expected, "{audit:#?}");
    audit
}

/// Two pods on two nodes that have probes.
fn live() -> Scene {
    let scene = Scene::new().gates(&["ingresses"]).add_pod("webhook-b");
    scene.objects(|it| {
        let pods = it.pods.as_mut().unwrap();
        pods[1].node = Some("worker2".into());
        for pod in pods {
            (pod.has_readiness_probe, pod.readiness_ports) = (true, vec![9443]);
        }
    })
}

#[track_caller]
fn finds_live(scene: &Scene, expected: &str) {
    let input = Input {
        evidence: &scene.evidence,
        budgets: None,
        is_live: true,
    };
    let audit = audit(&input, |_, _| false);
    assert_eq!(risks(&audit), expected, "{audit:#?}");
}

#[test]
fn severity_follows_what_is_blocked() {
    finds(&[], "", "");
    let opt_in = (
        r"operator: NotIn, values: [guard, kube-system]",
        "operator: In, values: [shop]",
    );
    for (edit, expected) in [
        (("", ""), "high single_replica"),
        (opt_in, "medium single_replica"),
        ((POD_RULE, OWN_RULE), "low single_replica"),
        (IGNORE, "low single_replica"),
        (
            (
                "  name: guard\nwebhooks",
                "  name: guard\n  labels: {eks.amazonaws.com/component: a}\nwebhooks",
            ),
            "medium single_replica",
        ),
    ] {
        finds(&[SINGLE, NO_BUDGET, edit], "", expected);
    }
}

#[test]
fn replicas_may_come_from_elsewhere() {
    let scaler = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, \
                  spec: {minReplicas: 2, scaleTargetRef: {kind: Deployment, name: guard}}}";
    finds(&[("  replicas: 2\n", "")], scaler, "");
    finds(
        &[("  replicas: 2\n", ""), NO_BUDGET],
        "",
        "high single_replica",
    );
    finds(
        &[
            ("  replicas: 2\n", ""),
            ("kind: Deployment", "kind: DaemonSet"),
        ],
        "",
        "",
    );
    finds_live(&live(), "");
    let together = live().objects(|it| it.pods.as_mut().unwrap()[1].node = Some("worker1".into()));
    finds_live(&together, "medium single_node");
}

#[test]
fn a_budget_may_be_missing_or_too_tight() {
    finds(&[NO_BUDGET], "", "medium no_disruption_budget");
    finds(
        &[("{app: guard}}", "{app: other}}")],
        "",
        "medium no_disruption_budget",
    );
    for (limit, expected) in [
        ("minAvailable: 2", "medium budget_blocks_drain"),
        ("minAvailable: 51%", "medium budget_blocks_drain"),
        ("maxUnavailable: 0", "medium budget_blocks_drain"),
        ("minAvailable: 50%", ""),
        ("maxUnavailable: 1%", ""),
    ] {
        finds(&[("minAvailable: 1", limit)], "", expected);
    }
    let second = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 1, selector: {}}}";
    finds(&[], second, "medium budget_blocks_drain");
}

#[test]
fn what_recovery_needs_must_not_be_gated() {
    let services = ("resources: [pods]", "resources: [services]");
    let everything = (
        POD_RULE,
        r#"apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]"#,
    );
    let dns = finds(
        &[services, (EXEMPT, "values: [guard]")],
        "",
        "high gates_recovery",
    );
    assert!(dns.risks[0].summary.contains("the Service kube-dns"));
    finds(
        &[
            ("resources: [pods]", "resources: [secrets]"),
            (EXEMPT, "values: [guard]"),
        ],
        "",
        "low gates_recovery",
    );
    finds(&[everything, IGNORE], "", "medium gates_recovery");
    finds(
        &[everything, IGNORE, ("Seconds: 5", "Seconds: 10")],
        "",
        "high gates_recovery",
    );
    finds(
        &[everything, IGNORE, ("Seconds: 5", "Seconds: 2")],
        "",
        "low gates_recovery",
    );

    let by_label = (
        "key: kubernetes.io/metadata.name, operator: NotIn, values: [guard, kube-system]}",
        "key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}\n        - {key: unguarded, operator: DoesNotExist}",
    );
    let namespace = |labels| {
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: guard, labels: {labels}}}}}")
    };
    finds(&[by_label], "", "medium gates_recovery");
    finds(&[by_label], &namespace("{team: a}"), "high gates_recovery");
    finds(&[by_label], &namespace("{unguarded: a}"), "");
}

#[test]
fn the_printed_condition_ends_the_risk() {
    let gating = (EXEMPT, "values: [other]");
    let found = finds(&[gating], "", "high gates_recovery");
    let [_, FixStep::Snippet(snippet)] = &found.risks[0].fix[..] else {
        panic!("{found:?}");
    };
    let fixed = format!("    matchConditions:\n      {snippet}\n    timeoutSeconds");
    finds(&[gating, ("    timeoutSeconds", &fixed)], "", "");
}

#[test]
fn a_selector_may_take_in_other_programs() {
    let other = SOUND
        .split("---\n")
        .nth(2)
        .unwrap()
        .replace("guard", "other");
    let found = finds(&[], &other, "high selector_too_broad");
    assert!(found.risks[0].fix[0].to_string().contains("app=guard"));
    finds(
        &[],
        &other.replace("name: other\nspec", "name: other\n  namespace: a\nspec"),
        "",
    );
    // It lacks the port's name, and so is no endpoint.
    finds(
        &[("targetPort: 9443", "targetPort: webhook")],
        &other.replace("webhook", "web"),
        "",
    );
}

#[test]
fn the_service_must_lead_to_a_port_that_is_probed() {
    let probe = "readinessProbe: {tcpSocket: {port: webhook}}";
    for (edit, expected) in [
        ((probe, ""), "medium no_readiness_probe"),
        (
            (probe, "readinessProbe: {httpGet: {port: 8081}}"),
            "low no_readiness_probe",
        ),
        (("{port: 443,", "{port: 8443,"), "high port_missing"),
        (
            ("targetPort: 9443", "targetPort: https"),
            "high port_missing",
        ),
        (("targetPort: 9443", "targetPort: webhook"), ""),
        (
            ("targetPort: 9443", "targetPort: 443"),
            "medium port_missing, low no_readiness_probe",
        ),
        (("kind: Service", "kind: Other"), "medium left_behind"),
        (("replicas: 2", "replicas: 0"), "medium left_behind"),
    ] {
        finds(&[edit], "", expected);
    }
    finds_live(&live().listens(&["[::]:9444"]), "high port_missing");
    finds_live(&live().no_pods(), "high left_behind");
}

#[test]
fn the_kubelet_has_10250() {
    let on_host = (
        "      containers:",
        "      hostNetwork: true\n      containers:",
    );
    let on_fargate = (
        "{app: guard, tier",
        "{eks.amazonaws.com/fargate-profile: a, app: guard, tier",
    );
    finds(&[("9443", "10250"), on_host], "", "high kubelet_port");
    finds(&[("9443", "10250"), on_fargate], "", "high kubelet_port");
    finds(&[("9443", "10250")], "", "");
    finds(&[on_host], "", "");
}

#[test]
fn a_policy_must_let_the_api_server_in() {
    for (spec, expected) in [
        ("policyTypes: [Ingress]", "high network_policy"),
        (
            "ingress: [{from: [{podSelector: {}}]}]",
            "high network_policy",
        ),
        ("ingress: [{ports: [{port: 443}]}]", "high network_policy"),
        ("ingress: [{ports: [{port: webhook}]}]", ""),
        (
            "ingress: [{ports: [{port: 9000, endPort: 9999}], from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]",
            "",
        ),
        ("policyTypes: [Egress]", ""),
    ] {
        let policy = format!(
            "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: a}}, spec: {{podSelector: {{}}, {spec}}}}}"
        );
        finds(&[], &policy, expected);
    }
    finds_live(&live().policy().counted(3, &[]), "low network_policy");
}

#[test]
fn timeouts_may_be_long_or_add_up() {
    let with = |first, second| {
        let mutating = edited(&[IGNORE, ("Validating", "Mutating"), ("Seconds: 5", second)]);
        let mutating = mutating.split("---\n").next().unwrap().to_owned();
        risks(&of(&format!(
            "{}---\n{mutating}",
            edited(&[IGNORE, ("Seconds: 5", first)])
        )))
    };
    assert_eq!(with("Seconds: 20", "Seconds: 15"), "medium timeouts_add_up");
    assert_eq!(with("Seconds: 20", "Seconds: 13"), "");
    finds(&[("Seconds: 5", "Seconds: 30")], "", "low long_timeout");
    finds(
        &[("Seconds: 5", "Seconds: 30"), (POD_RULE, OWN_RULE)],
        "",
        "",
    );
    finds_live(
        &live().answers().answers_take(&[3.0]),
        "medium slow_responses",
    );
    finds_live(&live().answers().answers_take(&[2.0]), "");
    finds_live(&live().at_caller(SynTimeout), "high failing_now");
}

fn certificate(name: &str, end: Timestamp) -> rcgen::Certificate {
    let mut params = CertificateParams::new(["webhook.shop.svc".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_after = std::time::SystemTime::from(end).into();
    params.self_signed(&KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn a_bundle_lasts_as_long_as_its_last_authority() {
    for (days, expected) in [
        (&[6][..], "high cert_expiring"),
        (&[20], "medium cert_expiring"),
        (&[40], ""),
        (&[-1, 400], ""),
    ] {
        let end = |days: &i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
        let pem: String = days
            .iter()
            .map(|it| certificate("ca", end(it)).pem())
            .collect();
        let encoded = BASE64_STANDARD.encode(pem);
        let bundle = format!(
            "      caBundle: |\n        {}\n        {}\n      service:",
            &encoded[..64],
            &encoded[64..]
        );
        finds(&[("      service:", &bundle)], "", expected);
    }
}

#[test]
fn a_served_certificate_that_renews_itself_is_no_risk_until_it_is_overdue() {
    for (issuer, minutes, expected) in [
        ("CN=a", 120, "high cert_expiring"),
        ("CN=cert-manager-webhook-ca", 120, ""),
        ("CN=cert-manager-webhook-ca", 30, "high cert_expiring"),
    ] {
        let end = live().evidence.time + SignedDuration::from_mins(minutes);
        let leaf = Certificate::parse(certificate("webhook", end).der()).unwrap();
        let scene = live().serves(|_| (), |_| ()).objects(|it| {
            let ServedChain { chain, .. } = &mut it.certificates[0];
            chain[0] = Certificate {
                issuer: issuer.to_owned(),
                ..leaf
            };
        });
        let input = Input {
            evidence: &scene.evidence,
            budgets: None,
            is_live: true,
        };
        // The chain that was put together here is not a trusted one.
        assert_eq!(
            risks(&audit(&input, |check, _| check == "failing_now")),
            expected
        );
    }
}

#[test]
fn what_is_muted_is_counted() {
    let annotated = "  name: guard\n  annotations: {webhook-trace/skip: 'single_replica, singel_node'}\nwebhooks";
    let found = finds(
        &[SINGLE, NO_BUDGET, ("  name: guard\nwebhooks", annotated)],
        "",
        "",
    );
    assert!(
        found.muted == 1 && found.blind_spots[0].contains("singel_node"),
        "{found:?}"
    );
}

#[test]
fn a_wrong_field_gets_its_file_and_line() {
    let text = edited(&[("{port: 443,", "{port: many,")]);
    let all = manifests::parse("chart.yaml", text.as_bytes()).unwrap();
    let error = offline::read(&all).unwrap_err().to_string();
    assert!(
        error.starts_with("chart.yaml:18: the Service guard-webhook"),
        "{error}"
    );
}

#[test]
fn each_format_reads_as_it_did() {
    let found = of(&edited(&[SINGLE, (EXEMPT, "values: [kube-system]")]));
    insta::assert_snapshot!("text", report::audit::text(&found, false, false));
    insta::assert_snapshot!("markdown", report::audit::markdown(&found));
}

#[test]
fn every_check_is_raised_here_and_in_the_manual() {
    for check in checks() {
        assert!(
            include_str!("tests.rs").contains(&format!(" {check}\"")),
            "{check}"
        );
        assert!(
            include_str!("../../../../docs/audit.md").contains(&format!("| `{check}` |")),
            "{check}"
        );
    }
}
