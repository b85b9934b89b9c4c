//! The writes that a cluster needs for its DNS, and in an upgrade.

use serde_json::json;

use super::recovery::{BOTH, CREATE, Need, Purpose, Which, Writer, rows};
use crate::model::ClusterFacts;

const SYSTEM: Option<&str> = Some("kube-system");
#[rustfmt::skip]
const UPGRADE: [(&str, Option<&str>); 20] = [
    ("apps/DaemonSet/daemonsets", SYSTEM),
    ("apps/Deployment/deployments", SYSTEM),
    ("apps/ReplicaSet/replicasets", SYSTEM),
    ("apps/ControllerRevision/controllerrevisions", SYSTEM),
    ("/ConfigMap/configmaps", SYSTEM),
    ("/Secret/secrets", SYSTEM),
    ("/ServiceAccount/serviceaccounts", SYSTEM),
    ("/Endpoints/endpoints", SYSTEM),
    ("/Namespace/namespaces", SYSTEM),
    ("networking.k8s.io/NetworkPolicy/networkpolicies", SYSTEM),
    ("rbac.authorization.k8s.io/Role/roles", SYSTEM),
    ("rbac.authorization.k8s.io/RoleBinding/rolebindings", SYSTEM),
    // The API server writes the rest itself as it starts, or needs them for every add-on.
    ("/Service/services", Some("default")),
    ("/Endpoints/endpoints", Some("default")),
    ("rbac.authorization.k8s.io/ClusterRole/clusterroles", None),
    ("rbac.authorization.k8s.io/ClusterRoleBinding/clusterrolebindings", None),
    ("scheduling.k8s.io/PriorityClass/priorityclasses", None),
    ("apiregistration.k8s.io/APIService/apiservices", None),
    ("apiextensions.k8s.io/CustomResourceDefinition/customresourcedefinitions", None),
    ("authentication.k8s.io/TokenReview/tokenreviews", None),
];

pub fn needs(cluster: &ClusterFacts) -> Vec<Need> {
    let labels = [("k8s-app".to_owned(), "kube-dns".to_owned())];
    let which = Which::Labelled(labels.into());
    let dns = json!({"name": "kube-dns", "labels": {"k8s-app": "kube-dns"}});
    let dns = [
        (BOTH, "/Service/services", Writer::Anybody),
        (CREATE, "/Pod/pods", Writer::Controller("replicaset")),
    ]
    .map(|row| rows(cluster, Purpose::Dns, row, SYSTEM, &dns, &which));
    let upgrade = UPGRADE.map(|(resource, namespace)| {
        let row = (BOTH, resource, Writer::Anybody);
        rows(
            cluster,
            Purpose::Upgrade,
            row,
            namespace,
            &json!({}),
            &Which::All,
        )
    });
    dns.into_iter().chain(upgrade).flatten().collect()
}
