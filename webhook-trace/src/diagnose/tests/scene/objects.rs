//! The cluster's objects in a scene.

use std::net::SocketAddr;

use jiff::SignedDuration;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::{DAY, Scene, ago, from};
use crate::model::{
    BackendEvidence, CaBundle, Certificate, ClusterFacts, Endpoint, PodFacts, ServedChain,
    ServiceFacts, ServiceLookup, WebhookKind,
};

impl Scene {
    /// Its workload is the first word of its name.
    pub fn add_pod(mut self, name: &str) -> Self {
        let (app, _) = name.split_once('-').unwrap();
        let number = self.evidence.backends[0].backend.endpoints.len() + 2;
        let address: SocketAddr = format!("10.1.0.{number}:9443").parse().unwrap();
        let pod = PodFacts {
            namespace: "shop".into(),
            name: name.into(),
            workload: Some(format!("deployment/{app}")),
            labels: from(json!({"tier": "operator", "app": app})),
            node: Some("worker1".into()),
            addresses: vec![address.ip()],
            created: Some(ago(DAY)),
            ready_since: Some(ago(DAY)),
            ports: vec![(9443, "https".into())],
            ..PodFacts::default()
        };
        let endpoint = Endpoint {
            pod: Some(name.into()),
            node: pod.node.clone(),
            ..Endpoint::bare(address)
        };
        let mut watched = json!(endpoint);
        watched["local"] = json!(true);
        watched["watched_since"] = json!(ago(DAY));
        watched["listeners"] = json!([{"address": "[::]:9443"}]);
        self = self.worker(|it| it.backends[0].endpoints.push(from(watched)));
        self.objects(|it| {
            it.backend.endpoints.push(endpoint);
            it.pods.as_mut().unwrap().push(pod);
        })
    }

    pub fn objects(mut self, edit: impl FnOnce(&mut BackendEvidence)) -> Self {
        edit(&mut self.evidence.backends[0]);
        self
    }

    pub fn cluster(mut self, edit: impl FnOnce(&mut ClusterFacts)) -> Self {
        edit(&mut self.evidence.cluster);
        self
    }

    pub fn service(self, edit: impl FnOnce(&mut ServiceFacts)) -> Self {
        self.objects(|it| match &mut it.service {
            ServiceLookup::Found(service) => edit(service),
            _ => panic!("the scene has no Service"),
        })
    }

    pub fn pod(self, edit: impl FnOnce(&mut PodFacts)) -> Self {
        let at = self.at;
        self.objects(|it| edit(&mut it.pods.as_mut().unwrap()[at]))
    }

    pub fn kind(self, kind: &WebhookKind) -> Self {
        self.objects(|it| {
            it.specs[0].webhook.kind = kind.clone();
            it.backend.webhooks[0].kind = kind.clone();
        })
    }

    pub fn gates(self, resources: &[&str]) -> Self {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
        self.objects(|it| it.specs[0].rules = vec![from(rule)])
    }

    pub fn port(self, port: u16) -> Self {
        let scene = self.objects(|it| it.backend.endpoints[0].address.set_port(port));
        let scene = scene.worker(|it| it.backends[0].endpoints[0].endpoint.address.set_port(port));
        scene.listens(&[&format!("[::]:{port}")])
    }

    pub fn policy(self) -> Self {
        let policy = json!([{"name": "default-deny", "pod_selector": {}, "ingress": true}]);
        self.objects(|it| it.policies = from(policy))
    }

    pub fn unready(self) -> Self {
        let scene = self.pod(|it| it.ready_since = None);
        scene.objects(|it| it.backend.endpoints[0].ready = false)
    }

    pub fn no_pods(self) -> Self {
        self.objects(|it| (it.pods, it.backend.endpoints) = (Some(Vec::new()), Vec::new()))
    }

    pub fn node_down(self) -> Self {
        self.cluster(|it| it.nodes_ready = [("worker1".into(), false)].into())
    }

    pub fn turns_ready(self) -> Self {
        let time = Some(self.time);
        self.pod(|it| (it.created, it.ready_since) = (time, time))
    }

    /// Its container is started again a second later.
    pub fn killed(self, reason: &str) -> Self {
        let time = self.time;
        self.pod(|it| {
            (it.restarts, it.last_exit) = (1, Some(reason.into()));
            (it.last_exit_at, it.restarted_at) =
                (Some(time), Some(time + SignedDuration::from_secs(1)));
        })
    }

    /// The authority goes into the `caBundle`.
    pub fn serves(
        self,
        authority: fn(&mut CertificateParams),
        leaf: fn(&mut CertificateParams),
    ) -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority(&mut params);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["webhook.shop.svc".to_owned()]).unwrap();
        leaf(&mut params);
        let signed = params
            .signed_by(&KeyPair::generate().unwrap(), &issuer)
            .unwrap();
        self.serves_pem((signed.pem() + &issuer.pem()).as_bytes())
    }

    /// A leaf, and then its authority.
    pub fn serves_pem(self, pem: &[u8]) -> Self {
        let CaBundle::Certificates(mut chain) = CaBundle::parse(pem) else {
            panic!("not PEM");
        };
        let (roots, endpoint): (Vec<Certificate>, _) =
            (chain.split_off(1), self.endpoint().address);
        self.objects(|it| {
            it.specs[0].ca_bundle = CaBundle::Certificates(roots);
            it.certificates.push(ServedChain {
                endpoint,
                chain,
                error: None,
            });
        })
    }
}
