//! The writes that a controller makes because of another write.

use serde_json::{Value, json};

use super::{
    recovery::Writer,
    write::{Resource, Write},
};

const POD: &str = "/Pod/pods";

/// The `ReplicaSet` of a Deployment, the pod of a Job, and so on.
pub fn offspring(write: &Write) -> Option<Write> {
    let (parent, spec) = (&write.resource, &write.object["spec"]);
    let (resource, controller) = match (parent.group.as_str(), parent.to_string().as_str()) {
        _ if write.object.is_null() => return None,
        ("apps", "deployments") => ("apps/ReplicaSet/replicasets", "deployment"),
        ("apps", "replicasets") => (POD, "replicaset"),
        ("apps", "statefulsets") => (POD, "statefulset"),
        ("apps", "daemonsets") => (POD, "daemon-set"),
        ("", "replicationcontrollers") => (POD, "replication"),
        ("batch", "cronjobs") => ("batch/Job/jobs", "cronjob"),
        ("batch", "jobs") => (POD, "job"),
        _ => return None,
    };
    let resource = Resource::built_in(resource);
    let mut template = json!({"metadata": {"labels": {}}, "spec": {}});
    let field = if controller == "cronjob" {
        "jobTemplate"
    } else {
        "template"
    };
    for part in ["/metadata", "/spec"] {
        let given = spec[field].pointer(part).and_then(Value::as_object);
        for (key, value) in given.into_iter().flatten() {
            if key != "labels" || value.is_object() {
                template[&part[1..]][key] = value.clone();
            }
        }
    }
    let name = &write.object["metadata"]["name"];
    match controller {
        "deployment" => template["metadata"]["labels"]["pod-template-hash"] = "0".into(),
        "job" => template["metadata"]["labels"]["job-name"] = name.as_str().unwrap_or("job").into(),
        _ => {}
    }
    let mut object = template.clone();
    if controller == "deployment" {
        object["spec"] = json!({"replicas": spec["replicas"], "template": template});
    }
    object["kind"] = json!(resource.kind);
    object["metadata"]["namespace"] = json!(write.namespace);
    object["metadata"]["ownerReferences"] = json!([{"kind": parent.kind, "controller": true}]);
    Some(Write {
        operation: "CREATE".to_owned(),
        resource,
        object,
        old_object: Value::Null,
        user: Writer::Controller(controller).user(),
        ..write.clone()
    })
}
