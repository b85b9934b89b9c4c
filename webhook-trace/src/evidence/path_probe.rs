//! The path probe: a GET through the pod proxy, which makes the API server itself dial the pod.

use std::time::Duration;

use futures::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use kube::core::Status;
use tokio::time::{sleep, timeout};

use super::{
    api::{self, Api},
    pasted::read_reason,
};
use crate::model::{
    AgentEvidence, Backend, BackendEvidence, Destination, Endpoint, Outcome, PathProbe, Reason,
    Symptom,
};

/// Long enough for both sides' agents to report a dial that goes unanswered.
const PROBE_TIMEOUT: Duration = Duration::from_millis(3600);
pub const AT_ONCE: usize = 16;
const LONGEST_STATUS: usize = 16 << 10;

/// Why the API server did not dial.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotDialled {
    #[error(
        "forbidden. It needs `get` on pods/proxy, which the ClusterRole webhook-trace-prober allows"
    )]
    Forbidden,
    /// By an admission webhook or policy that gates the pod proxy.
    #[error("denied: {0}")]
    Denied(String),
    #[error("{0}")]
    Other(String),
}

/// Probes each ready endpoint. The second list says what could not be probed, and why.
pub async fn probe(api: &Api, backend: &Backend) -> (Vec<PathProbe>, Vec<String>) {
    let ready = backend.endpoints.iter().filter(|endpoint| endpoint.ready);
    let pods: Vec<_> = ready.filter(|endpoint| endpoint.pod.is_some()).collect();
    let (mut done, mut spots) = (Vec::new(), Vec::new());
    let probes = pods.iter().take(AT_ONCE);
    for probe in join_all(probes.map(|endpoint| probe_one(api, backend, endpoint))).await {
        match probe {
            Ok(probe) => done.push(probe),
            Err(why) => spots.push(why.to_string()),
        }
    }
    match pods.len() {
        0 => spots.push("it can reach only ready pods, and this backend has none".to_owned()),
        1..=AT_ONCE => {}
        all => spots.push(format!("only {AT_ONCE} of {all} endpoints were tried")),
    }
    let spots = spots.iter().map(|why| format!("The path probe: {why}"));
    (done, spots.collect())
}

pub async fn probe_one(
    api: &Api,
    backend: &Backend,
    endpoint: &Endpoint,
) -> Result<PathProbe, NotDialled> {
    let (Destination::Service { namespace, .. }, Some(pod)) = (&backend.destination, &endpoint.pod)
    else {
        return Err(NotDialled::Other(format!(
            "{} is not a Service's pod",
            endpoint.address
        )));
    };
    // Whoever writes an EndpointSlice chooses this name, and it must not steer the request.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if !pod.bytes().all(is_plain) {
        return Err(NotDialled::Other(format!(
            "{pod:?} is not the name of a pod"
        )));
    }
    let port = endpoint.address.port();
    let path = format!("/api/v1/namespaces/{namespace}/pods/https:{pod}:{port}/proxy/");
    // The time runs once the API server is known to answer. A slow link is not the pod's fault.
    let unanswered = async {
        let _ = api.version().await;
        sleep(PROBE_TIMEOUT).await;
    };
    let response = tokio::select! {
        response = api.raw(&path) => Some(response.map_err(|why| NotDialled::Other(why.to_string()))?),
        () = unanswered => None,
    };
    let failure = match response.map(http::Response::into_parts) {
        // A pod may answer 401 in the very words of the API server.
        Some((head, _)) if head.status == StatusCode::UNAUTHORIZED && !is_signed_in(api).await => {
            return Err(NotDialled::Other(
                "the API server no longer accepts the credentials".to_owned(),
            ));
        }
        Some((head, body)) => {
            let body = timeout(PROBE_TIMEOUT, api::collect(body, LONGEST_STATUS)).await;
            let body = body.ok().and_then(Result::ok).unwrap_or_default();
            let has_audit_id = head.headers.contains_key("audit-id");
            judge(head.status, has_audit_id, &String::from_utf8_lossy(&body))?
        }
        None => Some(Reason {
            symptom: Symptom::Timeout,
            text: format!("no answer in {:.1} s", PROBE_TIMEOUT.as_secs_f32()),
        }),
    };
    let endpoint = endpoint.address;
    Ok(PathProbe { endpoint, failure })
}

async fn is_signed_in(api: &Api) -> bool {
    let response = api.raw("/api").await;
    response.is_ok_and(|response| response.status() != StatusCode::UNAUTHORIZED)
}

/// Whether the backend was probed, and no pod answered in time.
pub fn went_unanswered(facts: &BackendEvidence) -> bool {
    let timed_out = |probe: &PathProbe| {
        let failure = probe.failure.as_ref();
        failure.is_some_and(|reason| reason.symptom == Symptom::Timeout)
    };
    !facts.probes.is_empty() && facts.probes.iter().all(timed_out)
}

/// From when the agents' evidence can explain every failed probe. An API server that is far away or
/// busy dials late, and that dial has not settled when the probe gives up.
pub fn settles_at(facts: &BackendEvidence, agents: &[AgentEvidence]) -> Option<Timestamp> {
    let failed = facts.probes.iter().filter(|probe| probe.failure.is_some());
    let settling = failed.filter_map(|probe| {
        let dials = agents
            .iter()
            .flat_map(|agent| &agent.events)
            .filter(|event| {
                event.outcome == Outcome::SynTimeout
                    && event.backend == facts.backend.name
                    && event
                        .endpoint
                        .as_ref()
                        .is_some_and(|at| at.address == probe.endpoint)
            });
        // One dial that has settled is enough.
        dials
            .map(|dial| dial.settles_at(facts.backend.timeout()))
            .min()
    });
    settling.max()
}

/// Any answer of the pod's proves the path. The API server gives an audit ID to all that passes it.
fn judge(code: StatusCode, has_audit_id: bool, body: &str) -> Result<Option<Reason>, NotDialled> {
    let status = serde_json::from_str::<Status>(body)
        .ok()
        .filter(Status::is_failure);
    let message = status.as_ref().map_or(body, |status| &status.message);
    if let Some(reason) = message.strip_prefix("error trying to reach service:") {
        return Ok(Some(read_reason(reason)));
    }
    let quote = || message.chars().take(200).collect();
    let Some(status) = &status else {
        return match code {
            StatusCode::TOO_MANY_REQUESTS => Err(NotDialled::Other(
                "the API server is shedding load".to_owned(),
            )),
            _ if has_audit_id => Ok(None),
            _ => Err(NotDialled::Other(format!(
                "something before the API server answered {code}"
            ))),
        };
    };
    if message.starts_with("admission webhook") || message.contains("ValidatingAdmissionPolicy") {
        return Err(NotDialled::Denied(quote()));
    }
    // A webhook that is built like an API server also answers with a Status, but not about a pod.
    let is_about_pod = status
        .details
        .as_ref()
        .is_some_and(|details| details.kind == "pods");
    match code {
        StatusCode::FORBIDDEN if is_about_pod => Err(NotDialled::Forbidden),
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED
            if !is_about_pod =>
        {
            Ok(None)
        }
        _ => Err(NotDialled::Other(quote())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tells_the_pods_answer_from_the_api_servers() {
        let judged = |code, message: &str, kind: &str| {
            let body = json!({"status": "Failure", "message": message, "details": {"kind": kind}});
            judge(StatusCode::from_u16(code).unwrap(), true, &body.to_string())
                .map(|reason| reason.map(|reason| reason.symptom))
        };
        let refused =
            "error trying to reach service: dial tcp 10.1.0.2:9443: connect: connection refused";
        assert_eq!(judged(503, refused, ""), Ok(Some(Symptom::Refused)));
        assert_eq!(
            judged(
                403,
                "forbidden: User \"system:anonymous\" cannot get path \"/\"",
                ""
            ),
            Ok(None)
        );
        assert_eq!(
            judged(403, "pods \"a\" is forbidden", "pods"),
            Err(NotDialled::Forbidden)
        );
        let denial = "admission webhook \"a\" denied the request";
        assert_eq!(
            judged(403, denial, ""),
            Err(NotDialled::Denied(denial.into()))
        );
        assert!(judge(StatusCode::BAD_GATEWAY, false, "<html>").is_err());
        assert!(judged(404, "pods \"a\" not found", "pods").is_err());
        assert!(judged(500, "Internal error occurred: failed calling webhook", "").is_err());
        assert_eq!(
            judge(StatusCode::SERVICE_UNAVAILABLE, true, "warming up"),
            Ok(None)
        );
    }
}
