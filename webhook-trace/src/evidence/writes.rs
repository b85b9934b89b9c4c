//! Turns what `chain` was asked about into writes. It only reads from the cluster.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{
    api::{Api, List, Metadata},
    discovery::{self, Served},
    manifests::Manifest,
    objects::surroundings,
};
use crate::{
    admission::{
        matcher::NAME_LABEL,
        write::{Known, Resource, Write},
    },
    cluster::index::is_label,
    model::Labels,
};

pub struct Planner<'a> {
    pub api: &'a Api,
    pub operation: &'a str,
    /// For an object that names none.
    pub namespace: &'a str,
}

impl Planner<'_> {
    /// `text` is `RESOURCE[.GROUP]`, perhaps with `/SUBRESOURCE` or `/NAME`.
    pub async fn of_resource(&self, text: &str) -> Result<Vec<Write>> {
        let (kind, rest) = text.split_once('/').unwrap_or((text, ""));
        let kind = kind.to_lowercase();
        let (name, group) = kind
            .split_once('.')
            .map_or((&*kind, None), |it| (it.0, Some(it.1)));
        let find = |all: &[Served]| {
            let is_named = |it: &&Served| {
                it.resource.subresource.is_empty() && it.names.iter().any(|it| it == name)
            };
            let main = all.iter().find(is_named)?;
            let is_its = |it: &&Served| {
                let (own, main) = (&it.resource, &main.resource);
                (&own.group, &own.name, own.subresource.as_str()) == (&main.group, &main.name, rest)
            };
            Some(all.iter().find(is_its).unwrap_or(main).clone())
        };
        let is_common =
            |it: &str| group.map_or(matches!(it, "" | "apps" | "batch"), |own| own == it);
        let mut found = find(&discovery::read(self.api, is_common).await?);
        if found.is_none() && group.is_none() {
            found = find(&discovery::read(self.api, |_| true).await?);
        }
        let served = found.with_context(|| {
            format!("the API server has no resource {text:?}. `kubectl api-resources` lists them")
        })?;
        let mut object = json!({"metadata": {}});
        if !rest.is_empty() && served.resource.subresource.is_empty() {
            object["metadata"]["name"] = rest.into();
        }
        let mut write = self.write(&served, object, None, Known::Nothing).await;
        // Whatever the operation asked for, that is how the API server reports these.
        if matches!(
            &*served.resource.subresource,
            "attach" | "exec" | "portforward" | "proxy"
        ) {
            (write.operation, write.old_object) = ("CONNECT".to_owned(), Value::Null);
            write.object = json!({});
        }
        Ok(self.with_namespaces(vec![write]).await)
    }

    /// Also returns what was left out, and why.
    pub async fn of_manifests(&self, manifests: &[Manifest]) -> Result<(Vec<Write>, Vec<String>)> {
        let groups: BTreeSet<_> = manifests
            .iter()
            .map(|it| it.group_and_version().0)
            .collect();
        let mut all = discovery::read(self.api, |it| groups.contains(it)).await?;
        all.extend(manifests.iter().flat_map(defined_by));
        let mut by_kind = HashMap::new();
        for served in all.iter().filter(|it| it.resource.subresource.is_empty()) {
            let Resource {
                group,
                version,
                kind,
                ..
            } = &served.resource;
            by_kind
                .entry(((&**group, &**version), &**kind))
                .or_insert(served);
        }
        let (mut writes, mut left_out) = (Vec::new(), Vec::new());
        for manifest in manifests {
            let Some(served) = by_kind.get(&(manifest.group_and_version(), manifest.kind())) else {
                let (origin, kind, version) = (
                    &manifest.origin,
                    manifest.kind(),
                    manifest.text("/apiVersion"),
                );
                left_out.push(format!(
                    "{origin}: the API server serves no {kind} in {version}"
                ));
                continue;
            };
            let metadata = &manifest.object["metadata"];
            if !metadata.is_object()
                || !(metadata["labels"].is_object() || metadata["labels"].is_null())
            {
                return Err(manifest.invalid("its metadata and its labels must be maps"));
            }
            writes.push(self.write(
                served,
                manifest.object.clone(),
                manifest.namespace(),
                Known::Fields,
            ));
        }
        ensure!(!writes.is_empty(), "{}", left_out.join("\n"));
        Ok((self.with_namespaces(join_all(writes).await).await, left_out))
    }

    async fn write(
        &self,
        served: &Served,
        mut object: Value,
        namespace: Option<&str>,
        known: Known,
    ) -> Write {
        let (resource, name) = (
            &served.resource,
            object["metadata"]["name"].as_str().map(str::to_owned),
        );
        let mut namespace =
            (served.is_namespaced).then(|| namespace.unwrap_or(self.namespace).to_owned());
        let mut old = None;
        if let Some(name) = name.as_ref().filter(|_| self.operation != "CREATE") {
            old = self.stored(resource, namespace.as_deref(), name).await;
        }
        if let Some(namespace) = &namespace {
            object["metadata"]["namespace"] = json!(namespace);
        } else if (&*resource.group, &*resource.name) == ("", "namespaces") {
            object["metadata"]["labels"][NAME_LABEL] = json!(name.clone().unwrap_or_default());
            namespace = Some(name.unwrap_or_default());
        }
        let unless = |operation, object| {
            if self.operation == operation {
                Value::Null
            } else {
                object
            }
        };
        Write {
            operation: self.operation.to_owned(),
            resource: resource.clone(),
            namespace,
            known,
            old_known: if old.is_some() {
                Known::Labels
            } else {
                Known::Nothing
            },
            old_object: unless(
                "CREATE",
                old.unwrap_or(json!({"metadata": {"name": object["metadata"]["name"]}})),
            ),
            object: unless("DELETE", object),
            ..Write::default()
        }
    }

    /// Its metadata alone, so that no Secret is read.
    async fn stored(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Option<Value> {
        let Resource {
            group,
            version,
            name: plural,
            ..
        } = resource;
        let root = if group.is_empty() {
            "/api".to_owned()
        } else {
            format!("/apis/{group}")
        };
        let within = namespace
            .map(|it| format!("/namespaces/{it}"))
            .unwrap_or_default();
        let list = List::at(format!("{root}/{version}{within}/{plural}"))
            .named(name)
            .metadata_only();
        let labels =
            |it: &Metadata| json!({"metadata": {"name": name, "labels": it.metadata.labels}});
        let is_safe = namespace.is_none_or(is_label) && is_label(plural) && is_label(version);
        is_safe.then_some(())?;
        self.api.list(list, labels).await.ok()?.pop()
    }

    /// A namespace that does not exist yet has the labels of its manifest, or else only its name.
    async fn with_namespaces(&self, mut writes: Vec<Write>) -> Vec<Write> {
        let names = writes.iter().filter_map(|it| it.namespace.clone());
        let names: BTreeSet<_> = names
            .filter(|it| is_label(it))
            .chain(["default".to_owned()])
            .collect();
        let stored = surroundings::namespaces(self.api, Some(names))
            .await
            .ok()
            .flatten();
        let own_labels = |write: &Write| {
            let is_namespace = !write.is_namespaced() && write.known == Known::Fields;
            let labels =
                serde_json::from_value::<Labels>(write.object["metadata"]["labels"].clone());
            write
                .namespace
                .clone()
                .zip(labels.ok())
                .filter(|_| is_namespace)
        };
        let given: HashMap<_, _> = writes.iter().filter_map(own_labels).collect();
        for write in &mut writes {
            let Some(name) = write.namespace.clone() else {
                continue;
            };
            let is_open =
                !write.is_namespaced() && write.known == Known::Nothing && !write.object.is_null();
            let stored = stored.as_ref().filter(|_| !is_open).map(|all| {
                let bare = || [(NAME_LABEL.to_owned(), name.clone())].into();
                all.get(&name).cloned().unwrap_or_else(bare)
            });
            write.namespace_labels = given.get(&name).cloned().or(stored);
        }
        writes
    }
}

/// What a CRD among the manifests will have the API server serve.
fn defined_by(manifest: &Manifest) -> Vec<Served> {
    let versions = manifest.object["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten();
    let versions = versions.filter_map(|it| Some(it["name"].as_str()?.to_owned()));
    let versions: Vec<_> = versions
        .filter(|_| manifest.kind() == "CustomResourceDefinition")
        .collect();
    let served = versions.iter().map(|version| Served {
        resource: Resource {
            group: manifest.text("/spec/group").to_owned(),
            version: version.clone(),
            name: manifest.text("/spec/names/plural").to_owned(),
            subresource: String::new(),
            kind: manifest.text("/spec/names/kind").to_owned(),
            other_versions: versions
                .iter()
                .filter(|it| *it != version)
                .cloned()
                .collect(),
        },
        is_namespaced: manifest.text("/spec/scope") != "Cluster",
        names: Vec::new(),
    });
    served.collect()
}
