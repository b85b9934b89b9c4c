//! Sixteen backends, shaped as popular charts and EKS install theirs: the names, the pods' ports,
//! and what the widest webhook of each gates.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Installed, Route, Setup};
use crate::cluster::{Lab, NodeId};
use crate::workload::{Kind, PodSpec, Tls};

#[derive(Clone, Copy)]
pub struct Shape {
    /// `namespace/service:port`, with the pod's port. With no Service it is on loopback.
    place: &'static str,
    /// `mutating` or `validating`, the failure policy, and the timeout in seconds.
    manner: &'static str,
    /// `OPERATIONS group/resources`, and then `+label` for the namespaces that opt in, or `-a,b` for
    /// those left out.
    gates: &'static str,
}

const fn shape(place: &'static str, manner: &'static str, gates: &'static str) -> Shape {
    Shape {
        place,
        manner,
        gates,
    }
}

#[rustfmt::skip]
pub const SHAPES: [Shape; 16] = [
    shape("load-balancer/aws-load-balancer-webhook-service:9443", "mutating Fail 10", "CREATE /services"),
    shape("cert-manager/cert-manager-webhook:10250", "validating Fail 30", "CREATE,UPDATE cert-manager.io/*"),
    shape("gatekeeper-system/gatekeeper-webhook-service:8443", "validating Ignore 3", "CREATE,UPDATE */* -gatekeeper-system"),
    shape("ingress-nginx/ingress-nginx-controller-admission:8443", "validating Fail 10", "CREATE,UPDATE networking.k8s.io/ingresses"),
    shape("istio-system/istiod:15017", "mutating Fail 10", "CREATE /pods +istio-injection"),
    shape("monitoring/kube-prometheus-stack-operator:10250", "validating Ignore 10", "CREATE,UPDATE monitoring.coreos.com/prometheusrules"),
    shape("kyverno/kyverno-svc:9443", "validating Fail 10", "CREATE,UPDATE /pods -kube-system,kyverno"),
    shape("kyverno-cleanup/kyverno-cleanup-controller:9443", "validating Fail 10", "CREATE,UPDATE kyverno.io/cleanuppolicies"),
    shape("linkerd/linkerd-proxy-injector:8443", "mutating Ignore 10", "CREATE /pods,services -kube-system,cert-manager"),
    shape("linkerd-policy/linkerd-policy-validator:9443", "validating Ignore 10", "CREATE,UPDATE policy.linkerd.io/servers"),
    shape("linkerd-profiles/linkerd-sp-validator:8443", "validating Ignore 10", "CREATE,UPDATE linkerd.io/serviceprofiles"),
    shape("metallb-system/metallb-webhook-service:9443", "validating Fail 10", "CREATE,UPDATE metallb.io/ipaddresspools"),
    shape("opentelemetry/opentelemetry-operator-webhook:9443", "mutating Ignore 10", "CREATE /pods"),
    shape("vault/vault-agent-injector-svc:8080", "mutating Ignore 30", "CREATE /pods"),
    shape("pod-identity", "mutating Ignore 10", "CREATE /pods"),
    shape("vpc-resource", "mutating Ignore 10", "CREATE /pods"),
];

impl Shape {
    /// Of its namespace and its configuration.
    pub fn name(self) -> &'static str {
        self.place.split('/').next().unwrap_or_default()
    }

    /// It gates only the lab's own calls, until [`Self::apply`].
    pub fn setup(self, node: NodeId) -> Result<Setup> {
        let pod = PodSpec::new(Tls::default());
        let place = self
            .place
            .split_once('/')
            .and_then(|it| it.1.split_once(':'));
        let mut setup = Setup::default();
        if let Some((service, port)) = place {
            let port = port.parse()?;
            setup.pods = vec![PodSpec {
                port,
                ..pod.of(self.name(), "a").on(node)
            }];
            setup.service.name = service;
        } else {
            setup.pods = vec![pod.on(NodeId::Cp).on_host_network()];
            setup.route = Route::UrlOnLoopback;
        }
        let manner: Vec<_> = self.manner.split(' ').collect();
        if manner[0] == "mutating" {
            setup.webhook.kind = Kind::Mutating;
        }
        setup.webhook.failure_policy = manner[1];
        setup.webhook.timeout = Duration::from_secs(manner[2].parse()?);
        Ok(setup)
    }

    /// Has the webhook gate what the chart's does. Returns the patch that undoes it.
    pub fn apply(self, lab: &Lab, installed: &Installed) -> Result<Value> {
        let before = lab.api.get(&installed.webhook.path)?["webhooks"].take();
        let words: Vec<_> = self.gates.split(' ').collect();
        let list = |text: &'static str| text.split(',').collect::<Vec<_>>();
        let (group, resources) = words[1].split_once('/').unwrap_or_default();
        let mut webhook = before[0].clone();
        webhook["rules"] = json!([{
            "operations": list(words[0]), "apiGroups": [group], "apiVersions": ["*"], "resources": list(resources),
        }]);
        webhook["objectSelector"] = json!({});
        webhook["namespaceSelector"] = match words.get(2).map(|it| it.split_at(1)) {
            Some(("+", label)) => json!({"matchLabels": {label: "enabled"}}),
            Some((_, names)) => json!({"matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(names)},
            ]}),
            None => json!({}),
        };
        let metadata = json!({"annotations": {"meta.helm.sh/release-name": self.name()}});
        let patch = json!({"metadata": metadata, "webhooks": [webhook]});
        lab.api.patch(&installed.webhook.path, &patch)?;
        Ok(json!({"webhooks": before}))
    }
}
