//! The path probe: a GET through the pod proxy, which makes the API server itself dial the pod.

use std::time::Duration;

use futures::future::join_all;
use http::StatusCode;
use kube::core::Status;

use super::{
    api::{Api, Unread},
    pasted::read_reason,
};
use crate::model::{Backend, Destination, PathProbe, Reason, Symptom};

/// Long enough for both sides' agents to report a dial that goes unanswered.
const PATIENCE: Duration = Duration::from_millis(3600);
const MOST_ENDPOINTS: usize = 16;
const LONGEST_STATUS: usize = 16 << 10;

/// Probes each ready endpoint. The second list says what could not be probed, and why.
pub async fn probe(api: &Api, backend: &Backend) -> (Vec<PathProbe>, Vec<String>) {
    let ready = backend.endpoints.iter().filter(|endpoint| endpoint.ready);
    let pods: Vec<_> = ready
        .filter_map(|endpoint| Some((endpoint.address, endpoint.pod.as_ref()?)))
        .collect();
    let (Destination::Service { namespace, .. }, false) = (&backend.destination, pods.is_empty())
    else {
        return (
            Vec::new(),
            vec![
                "The path probe: it can reach only ready pods, and this backend has none"
                    .to_owned(),
            ],
        );
    };
    let api = api.within(PATIENCE);
    let probes = pods
        .iter()
        .take(MOST_ENDPOINTS)
        .map(async |&(endpoint, pod)| {
            // Whoever writes an EndpointSlice chooses this name, and it must not steer the request.
            if !pod
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
            {
                return Err(format!("{pod:?} is not the name of a pod"));
            }
            let path = format!(
                "/api/v1/namespaces/{namespace}/pods/https:{pod}:{}/proxy/",
                endpoint.port()
            );
            let failure = match api.raw(&path, LONGEST_STATUS).await {
                Ok((status, body)) => judge(status, &body.unwrap_or_default())?,
                Err(Unread::TimedOut) => Some(Reason {
                    symptom: Symptom::Timeout,
                    text: format!("no answer in {:.1} s", PATIENCE.as_secs_f32()),
                }),
                Err(why) => return Err(why.to_string()),
            };
            Ok(PathProbe { endpoint, failure })
        });
    let (mut done, mut spots) = (Vec::new(), Vec::new());
    for probe in join_all(probes).await {
        match probe {
            Ok(probe) => done.push(probe),
            Err(why) => spots.push(format!("The path probe: {why}")),
        }
    }
    if pods.len() > MOST_ENDPOINTS {
        spots.push(format!(
            "The path probe: only {MOST_ENDPOINTS} of {} endpoints were tried",
            pods.len()
        ));
    }
    (done, spots)
}

/// Any answer of the pod's proves the path. An error means that the API server never dialled.
fn judge(code: StatusCode, body: &str) -> Result<Option<Reason>, String> {
    let status = serde_json::from_str::<Status>(body)
        .ok()
        .filter(Status::is_failure);
    let message = status.as_ref().map_or(body, |status| &status.message);
    if let Some(reason) = message.strip_prefix("error trying to reach service:") {
        return Ok(Some(read_reason(reason)));
    }
    let Some(status) = &status else {
        return if code == StatusCode::TOO_MANY_REQUESTS {
            Err("the API server is shedding load".to_owned())
        } else {
            Ok(None)
        };
    };
    // A webhook that is built like an API server also answers with a Status, but not about a pod.
    let is_about_pod = status
        .details
        .as_ref()
        .is_some_and(|details| details.kind == "pods");
    match code {
        StatusCode::FORBIDDEN if is_about_pod => Err("forbidden. It needs `get` on pods/proxy, which the ClusterRole webhook-trace-prober allows".to_owned()),
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED if !is_about_pod => Ok(None),
        _ => Err(message.chars().take(200).collect()),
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
            judge(StatusCode::from_u16(code).unwrap(), &body.to_string())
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
        assert!(
            judged(403, "pods \"a\" is forbidden", "pods")
                .unwrap_err()
                .contains("pods/proxy")
        );
        assert!(judged(404, "pods \"a\" not found", "pods").is_err());
        assert!(judged(500, "Internal error occurred: failed calling webhook", "").is_err());
        assert_eq!(
            judge(StatusCode::SERVICE_UNAVAILABLE, "warming up"),
            Ok(None)
        );
    }
}
