//! Who manages an object, by the marks that each tool leaves in its metadata.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::Keeper;

/// The beginnings of field managers that are known by other marks, or that write only when told to.
const NO_OPERATORS: [&str; 9] = [
    "kubectl",
    "helm",
    "argocd",
    "kustomize-controller",
    "terraform",
    "hashicorp",
    "pulumi",
    "before-first-apply",
    "go-http-client",
];

/// By the marks of EKS, GKE, AKS, Gardener and OpenShift.
pub fn is_platform(object: &ObjectMeta) -> bool {
    let marks = [
        "addonmanager.kubernetes.io/mode",
        "components.gke.io/component-name",
        "eks.amazonaws.com/component",
        "include.release.openshift.io/self-managed-high-availability",
        "kubernetes.azure.com/managedby",
        "shoot.gardener.cloud/no-cleanup",
    ];
    let mut keys = object
        .labels
        .iter()
        .chain(&object.annotations)
        .flat_map(|it| it.keys());
    let mut managers = object.managed_fields.iter().flatten();
    keys.any(|key| marks.contains(&key.as_str()))
        || managers.any(|it| matches!(it.manager.as_deref(), Some("eks" | "eks-internal")))
}

pub fn of(object: &ObjectMeta) -> Vec<Keeper> {
    let label = |key: &str| object.labels.as_ref()?.get(key).cloned();
    let note = |key: &str| object.annotations.as_ref()?.get(key).cloned();
    let managed_by = label("app.kubernetes.io/managed-by");
    let is_helms = managed_by.as_deref() == Some("Helm");

    let mut owners = object.owner_references.iter().flatten();
    let owner = owners.find(|it| it.controller == Some(true));
    let addon = label("addonmanager.kubernetes.io/mode").filter(|mode| mode == "Reconcile");
    let operator = (owner.map(|it| format!("the operator of the {} {}", it.kind, it.name)))
        .or(label("olm.owner").map(|_| "the Operator Lifecycle Manager".to_owned()))
        .or(addon.map(|_| "the platform's add-on manager".to_owned()));

    let writers = object.managed_fields.iter().flatten().filter(|entry| {
        let fields = entry.fields_v1.as_ref().map(|it| it.0.to_string());
        fields.is_some_and(|fields| fields.contains("f:failurePolicy"))
    });
    let writers = writers.filter_map(|entry| entry.manager.clone());
    let mut programs = writers.chain(managed_by).filter(|name| {
        let name = name.to_lowercase();
        !NO_OPERATORS.iter().any(|known| name.starts_with(known))
    });

    let tracked = note("argocd.argoproj.io/tracking-id");
    let application = tracked.and_then(|id| Some(id.split_once(':')?.0.to_owned()));
    let is_argos = (object.managed_fields.iter().flatten()).any(|it| {
        it.manager
            .as_ref()
            .is_some_and(|it| it.starts_with("argocd"))
    });
    let application = (application.or(label("argocd.argoproj.io/instance")))
        .or(label("app.kubernetes.io/instance").filter(|_| is_argos));
    let flux = label("kustomize.toolkit.fluxcd.io/name").or(label("helm.toolkit.fluxcd.io/name"));
    // Argo CD only renders a chart, and Flux runs Helm itself.
    let release = (note("meta.helm.sh/release-name"))
        .or(label("app.kubernetes.io/instance").filter(|_| is_helms))
        .or(is_helms.then(String::new))
        .filter(|_| application.is_none() && flux.is_none());
    let keepers = [
        operator
            .map(Keeper::Operator)
            .or(programs.next().map(Keeper::Program)),
        application.map(Keeper::ArgoCd),
        flux.map(Keeper::Flux),
        release.map(Keeper::Helm),
    ];
    keepers.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Keeper::{ArgoCd, Flux, Helm, Operator, Program};

    #[test]
    fn each_tool_is_known_by_its_own_marks() {
        let helm = json!({"app.kubernetes.io/managed-by": "Helm"});
        let wrote = |manager: &str, field: &str| json!([{"manager": manager, "fieldsV1": {"f:webhooks": {field: {}}}}]);
        let release = json!({"meta.helm.sh/release-name": "a"});
        for (metadata, keepers) in [
            (
                json!({"managedFields": wrote("kubectl-client-side-apply", "f:failurePolicy")}),
                vec![],
            ),
            (
                json!({"labels": helm, "annotations": release, "managedFields": wrote("cainjector", "f:caBundle")}),
                vec![Helm("a".into())],
            ),
            (
                json!({"labels": helm, "annotations": release, "managedFields": wrote("pilot", "f:failurePolicy")}),
                vec![Program("pilot".into()), Helm("a".into())],
            ),
            (
                json!({"labels": helm, "annotations": {"argocd.argoproj.io/tracking-id": "b:g/K:/n"}}),
                vec![ArgoCd("b".into())],
            ),
            (
                json!({"labels": {"helm.toolkit.fluxcd.io/name": "c"}, "annotations": release}),
                vec![Flux("c".into())],
            ),
            (
                json!({"labels": {"olm.owner": "d"}}),
                vec![Operator("the Operator Lifecycle Manager".into())],
            ),
        ] {
            assert_eq!(of(&serde_json::from_value(metadata).unwrap()), keepers);
        }
    }
}
