//! Finds the kubeconfig, and takes one context from it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Cluster, Kubeconfig};

use crate::cluster::errors::causes;

pub struct Chosen {
    pub files: Vec<PathBuf>,
    pub context: String,
    pub namespace: Option<String>,
    pub cluster: Cluster,
    pub user: AuthInfo,
}

impl Chosen {
    /// Takes the current context unless another is `wanted`.
    pub fn read(files: Vec<PathBuf>, wanted: Option<&str>) -> Result<Self> {
        let shown = files
            .iter()
            .map(|file| file.display().to_string())
            .collect::<Vec<_>>()
            .join(", ");
        let mut merged = Kubeconfig::default();
        for file in &files {
            let next = Kubeconfig::read_from(file).and_then(|mut next| {
                next.current_context.take_if(|name| name.is_empty());
                merged.merge(next)
            });
            merged = next.map_err(|error| {
                anyhow!(
                    "cannot use the kubeconfig {shown}: {}. Correct it, or pass another with \
                     --kubeconfig",
                    causes(&error)
                )
            })?;
        }
        let name = wanted.or(merged.current_context.as_deref());
        let mut contexts = merged.contexts.iter();
        let Some(named) = contexts.find(|it| Some(it.name.as_str()) == name) else {
            let known = match merged
                .contexts
                .iter()
                .map(|it| it.name.as_str())
                .collect::<Vec<_>>()
            {
                names if names.is_empty() => "none".to_owned(),
                names => names.join(", "),
            };
            let lack = name.map_or("current context".to_owned(), |it| format!("context {it:?}"));
            bail!(
                "the kubeconfig {shown} has no {lack} (it has {known}). Choose one with --context"
            );
        };
        let context = named.context.clone().unwrap_or_default();
        let mut clusters = merged.clusters.into_iter();
        let cluster = clusters.find(|it| it.name == context.cluster);
        let cluster = cluster.and_then(|it| it.cluster).with_context(|| {
            format!(
                "the kubeconfig {shown} has no cluster {:?}. Correct it, or choose another context \
                 with --context",
                context.cluster
            )
        })?;
        let mut users = merged.auth_infos.into_iter();
        let user = users.find(|it| Some(&it.name) == context.user.as_ref());
        let mut user = user.and_then(|it| it.auth_info).unwrap_or_default();
        user.impersonate.take_if(|name| name.is_empty());
        Ok(Self {
            files,
            context: named.name.clone(),
            namespace: context.namespace.filter(|it| !it.is_empty()),
            cluster,
            user,
        })
    }
}

/// To kubectl an empty field is no field.
pub fn given(field: Option<&str>) -> Option<&str> {
    field.filter(|value| !value.is_empty())
}

/// The content of a pair of fields such as `client-key-data` and `client-key`.
pub fn content(field: &str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    match (given(data), given(file)) {
        (Some(data), _) => {
            let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            (decoded.ok().map(Some)).with_context(|| format!("{field}-data is not base64"))
        }
        (None, Some(file)) => {
            (fs::read(file).map(Some)).with_context(|| format!("cannot read the {field} {file}"))
        }
        (None, None) => Ok(None),
    }
}

/// Like kubectl, passes over the files of KUBECONFIG that do not exist.
pub fn files(flag: Option<&Path>) -> Result<Vec<PathBuf>> {
    if let Some(file) = flag {
        return Ok(vec![file.to_owned()]);
    }
    let listed = listed_in_env();
    let Some(first) = listed.first() else {
        let usual = env::home_dir().map(|home| home.join(".kube/config"));
        return Ok(usual.into_iter().filter(|file| file.exists()).collect());
    };
    let existing = listed
        .iter()
        .filter(|file| file.exists())
        .cloned()
        .collect::<Vec<_>>();
    if existing.is_empty() {
        bail!(
            "the kubeconfig {} does not exist. Correct KUBECONFIG, or pass --kubeconfig",
            first.display()
        );
    }
    Ok(existing)
}

pub fn listed_in_env() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}
