//! Has the API server dial every ready endpoint.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::obstacle::Obstacle::{self, Hopeless, Pending};
use crate::{
    diagnose::words::place,
    evidence::{
        api::Api,
        path_probe::{self, NotDialled},
    },
    model::{BackendEvidence, ClusterFacts, Endpoint, Symptom},
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// An endpoint of which the probe says nothing, as it does not go the way of a call.
#[derive(Debug)]
pub struct Untested {
    pub backend: String,
    pub endpoint: Endpoint,
    pub why: Difference,
}

#[derive(Debug, PartialEq)]
pub enum Difference {
    /// The probe dials the pod's first address, and calls another.
    Family,
    /// The API server sends the probe to its proxy.
    Proxy,
    /// With the probe's error. Only calls present a client certificate.
    ClientCertificate(String),
}

pub async fn probe(
    api: &Api,
    backends: &[BackendEvidence],
    cluster: &ClusterFacts,
) -> Result<Vec<Untested>, Obstacle> {
    let (aggregated, direct): (Vec<_>, Vec<_>) = backends
        .iter()
        .partition(|it| it.backend.destination.is_api_server());
    for spec in aggregated.iter().flat_map(|facts| &facts.specs) {
        discover(api, spec.path.as_deref().unwrap_or_default()).await?;
    }
    let probes = direct.into_iter().flat_map(|facts| {
        let ready = facts.backend.endpoints.iter().filter(|at| at.ready);
        ready.map(async |endpoint| {
            let why = probe_one(api, facts, endpoint, cluster).await?;
            let (backend, endpoint) = (facts.backend.name.clone(), endpoint.clone());
            Ok(why.map(|why| Untested {
                backend,
                endpoint,
                why,
            }))
        })
    });
    let results: Vec<_> = stream::iter(probes)
        .buffered(path_probe::AT_ONCE)
        .collect()
        .await;
    results.into_iter().filter_map(Result::transpose).collect()
}

async fn probe_one(
    api: &Api,
    facts: &BackendEvidence,
    endpoint: &Endpoint,
    cluster: &ClusterFacts,
) -> Result<Option<Difference>, Obstacle> {
    if !facts.is_probed_at_own_address(endpoint) {
        return Ok(Some(Difference::Family));
    }
    let address = endpoint.address.ip().to_string();
    let is_detoured = cluster.proxy.iter().any(|proxy| proxy.applies_to(&address));
    let why = match path_probe::probe_one(api, &facts.backend, endpoint).await {
        Ok(probe) => match probe.failure {
            None => return Ok(None),
            Some(reason) if is_detoured || reason.symptom == Symptom::Proxy => {
                return Ok(Some(Difference::Proxy));
            }
            Some(reason)
                if Symptom::HandshakeFailure == reason.symptom
                    || Symptom::ClientCertRequired == reason.symptom =>
            {
                return Ok(Some(Difference::ClientCertificate(reason.text)));
            }
            Some(reason) => reason.text,
        },
        Err(NotDialled::Other(why)) => why,
        Err(why) => return Err(Hopeless(format!("the path probe is {why}"))),
    };
    Err(Pending(format!("{} to answer: {why}", place(endpoint))))
}

/// A webhook on `default/kubernetes` is served by the aggregated API that its path begins with.
async fn discover(api: &Api, path: &str) -> Result<(), Obstacle> {
    // Whoever writes the configuration chooses the path, and it must not steer the request.
    let is_plain = |part: &str| {
        part.starts_with(|it: char| it.is_ascii_alphanumeric())
            && part
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"-.".contains(&it))
    };
    let api_version = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "apis", group, version, ..] if is_plain(group) && is_plain(version) => {
            format!("{group}/{version}")
        }
        _ => {
            return Err(Hopeless(format!(
                "the path {path:?} on default/kubernetes names no API"
            )));
        }
    };
    let why = match timeout(DISCOVERY_TIMEOUT, api.raw(&format!("/apis/{api_version}"))).await {
        Ok(Ok(response)) if response.status().is_success() => return Ok(()),
        Ok(Ok(response)) => response.status().to_string(),
        Ok(Err(why)) => why.to_string(),
        Err(_) => "no answer".to_owned(),
    };
    Err(Pending(format!(
        "the API {api_version} to be served: {why}"
    )))
}
