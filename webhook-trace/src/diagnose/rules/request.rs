//! The request reaches the handler, which does not answer it well.

use std::collections::BTreeMap;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Rule, Section, Specificity},
    scope::{Scope, words},
    shared::restarts,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            reports::{Detail, Malformed},
            verdicts::answered_badly,
        },
        failures::{failure::Failure, silence},
        words::{count, list},
    },
    model::{Cause, Hop, PodFacts, Subject, Symptom, WebhookKind},
};

pub struct Slow {
    /// In seconds. Unset if no call was traced.
    longest_wait: Option<f64>,
}

impl Rule for Slow {
    const ENTRY: &Entry = &Entry {
        cause: Cause("handler_slow"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Handler,
        symptom: "`context deadline exceeded`. Under `Ignore`, nothing but slow writes.",
        known_by: "The whole request was acknowledged, and no response followed.",
        fix: "See what the handler waits for: CPU, the API server, an outside service. Raise \
              `timeoutSeconds` only if it is slow and not stuck.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let waits = failure
            .connections()
            .iter()
            .map(|it| it.main().duration_ms / 1000.0);
        let found = Self {
            longest_wait: waits.reduce(f64::max),
        };
        match failure.symptom {
            Symptom::RequestTimeout => Some(Claim::new(
                found,
                failure.has_arrived() && !failure.lost_packets(),
            )),
            // Calls time out at the very moment at which the path is shown to work.
            Symptom::Timeout if failure.is_hearsay() && facts.probe_passed(None) => {
                let would_be_seen = silence::doubt(facts, failure).is_none();
                let was_sent = failure.detail(facts) != Detail::NoConnection;
                (failure.is_of_this_moment(facts) && was_sent && !would_be_seen)
                    .then(|| Claim::inferred(found))
            }
            _ => None,
        }
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let timeout = scope.backend.timeout_seconds;
        // Its own timeout allows for the dial, so a wait that is a second shorter is still that one.
        let cut_short = self.longest_wait.filter(|wait| wait + 1.0 < timeout.into());
        let limit = cut_short.map_or_else(|| timeout.to_string(), |wait| format!("{wait:.1}"));
        let acknowledged = "The whole request was acknowledged and no response followed";
        let untraced = "Calls time out while the pods can be reached. That leaves the handler, an \
                        MTU hole for large requests, or the way through the ClusterIP";
        Explanation::new(format!(
            "The handler in {} gets the request, and does not answer within {limit} s.",
            scope.places(),
        ))
        .observed(self.longest_wait.map(|_| acknowledged))
        .inferred(self.longest_wait.is_none().then_some(untraced))
        .inferred(cut_short.map(|_| {
            format!(
                "The calls ended before timeoutSeconds ({timeout} s): their client has a shorter \
                 timeout, or they first waited for a connection"
            )
        }))
        .advise_if((cut_short.is_none() && timeout < 30).then_some(
            "Raise timeoutSeconds (30 at most) only if the handler is slow and not stuck.",
        ))
        .inspect(
            "See what it waits for: CPU throttling, a call back to the API server, an outside service",
            scope.logs(),
        )
        .needs(&[Repair::EditWorkload])
    }
}

pub struct Aborted(Option<PodFacts>);

impl Rule for Aborted {
    const ENTRY: &Entry = &Entry {
        cause: Cause("handler_aborted"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Handler,
        symptom: "`EOF`, or `connection reset by peer`.",
        known_by: "The webhook's end closed with a request outstanding.",
        fix: "Look for a panic, a write timeout, or a shutdown that does not drain.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let pod = failure.endpoint.as_ref().and_then(|at| facts.pod(at));
        (failure.symptom == Symptom::RequestAborted).then(|| Claim::observed(Self(pod.cloned())))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let restarts = (self.0.as_ref()).and_then(|pod| {
            Some(format!(
                "Pod {} has had {}",
                pod.name,
                restarts::describe(pod)?
            ))
        });
        Explanation::new(format!(
            "{} closes the connection with a request outstanding.",
            scope.the_server()
        ))
        .observed(restarts)
        .inspect(
            "Look for a panic, a write timeout in the server, or a shutdown that does not drain",
            scope.logs(),
        )
        .needs(&[Repair::EditWorkload])
    }
}

pub struct HandlerError {
    /// Each with how often it was counted.
    statuses: BTreeMap<u16, u64>,
    paths: Vec<String>,
    is_api_service: bool,
    malformed: Option<Malformed>,
}

impl Rule for HandlerError {
    const ENTRY: &Entry = &Entry {
        cause: Cause("handler_error"),
        specificity: Specificity::General,
        hop: Some(Hop::Pod),
        section: Section::Handler,
        symptom: "`an error on the server`, or `the server could not find the requested resource`. \
                  For an APIService, `bad status`.",
        known_by: "The wire looks healthy, and the API server counts or reports HTTP errors.",
        fix: "Read the handler's log. A 404 usually means that the configuration and the image are \
              of different versions. An APIService's 401 or 403 means that it does not trust the \
              API server's front-proxy certificate.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let counts = facts.counts.as_ref();
        // The API server files a 400, a 503 and a malformed review under the codes of a failed dial.
        let were_answers = counts.is_some_and(|counts| {
            let timeline = facts.timeline(None);
            answered_badly(facts, counts, timeline.least_answered_since(counts.since)) > 0
        });
        let is_observed = match failure.symptom {
            Symptom::BadAnswer => true,
            Symptom::FailedAtOnce if were_answers => false,
            _ => return None,
        };
        let mut statuses = counts
            .map(|it| it.telling().statuses.clone())
            .unwrap_or_default();
        if let Detail::Status(status) = failure.detail(facts) {
            statuses.entry(status).or_default();
        }
        let specs = facts.objects.specs.iter();
        let failing = specs
            .filter(|spec| counts.is_none_or(|it| it.failing.contains_key(&spec.webhook.name)));
        let found = Self {
            statuses,
            is_api_service: failing
                .clone()
                .any(|spec| spec.webhook.kind == WebhookKind::ApiService)
                || (facts.objects.errors.iter())
                    .any(|it| matches!(it.subject, Subject::ApiService { .. })),
            malformed: match failure.detail(facts) {
                Detail::Malformed(malformed) => Some(malformed),
                _ => None,
            },
            paths: failing.filter_map(|spec| spec.path.clone()).collect(),
        };
        Some(Claim::new(found, is_observed))
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        if let Some(malformed) = self.malformed {
            return Explanation::new("The server is reached, and the API server does not accept the review that it sends back.")
                .advise(remedy(malformed))
                .needs(&[Repair::EditWorkload]);
        }
        let answer = match list(self.statuses.keys()) {
            statuses if statuses.is_empty() => "an HTTP error or a malformed review".to_owned(),
            statuses => format!("HTTP {statuses}"),
        };
        let counted = self.statuses.iter().filter(|(_, times)| **times > 0);
        let counted = list(
            counted.map(|(status, times)| format!("HTTP {status} for {}", count(*times, "call"))),
        );
        let explanation =
            Explanation::new(format!("The server is reached, and answers with {answer}."))
                .observed((!counted.is_empty()).then(|| format!("The API server got {counted}")))
                .needs(&[Repair::EditWorkload]);
        let has = |status| self.statuses.contains_key(&status);
        if (has(401) || has(403)) && self.is_api_service {
            let name = "configmap/extension-apiserver-authentication";
            return explanation
                .inspect(
                    "The server does not accept the API server's front-proxy certificate. Check \
                     that it is valid, and signed by the requestheader-client-ca-file here",
                    Some(words(&["kubectl", "-n", "kube-system", "describe", name])),
                )
                .inspect("The server's log says what it objects to", scope.logs());
        }
        let purpose = if has(404) {
            let path = match list(&self.paths) {
                paths if paths.is_empty() => "the path that is called".to_owned(),
                paths => format!("the path {paths}"),
            };
            format!(
                "The server does not have {path}: typically the configuration and the image are \
                 of different versions. Bring them in step. Its log should list its paths"
            )
        } else if has(401) || has(403) {
            "The server, or a proxy before it, wants credentials that the API server does not \
             send. Its log should say which"
                .to_owned()
        } else {
            "The fault is in the handler, and its log should show it".to_owned()
        };
        explanation.inspect(purpose, scope.logs())
    }
}

fn remedy(malformed: Malformed) -> &'static str {
    match malformed {
        Malformed::Version => {
            "The answer must repeat the request's apiVersion and kind. If the server knows only \
             v1beta1, list only that in the configuration's admissionReviewVersions."
        }
        Malformed::Uid => "The handler must copy the request's uid into its response.",
        Malformed::NoResponse => {
            "The answer has no `response`. Check that the configuration's path leads to the \
             admission handler, and that the handler fills that field."
        }
        Malformed::Patch => {
            "Only a mutating webhook may send a patch, and not for a DELETE. The patch must be a \
             JSON Patch in base64, with patchType: JSONPatch."
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{PacketDropped, RequestAborted, RequestTimeout},
    };

    #[test]
    fn a_timeout_is_the_handlers_only_if_no_packet_was_lost() {
        Scene::new()
            .on_both(RequestTimeout)
            .is("broken handler_slow")
            .says("Raise timeoutSeconds");
        Scene::new()
            .at_caller(RequestTimeout)
            .is("broken handler_slow?");
        (Scene::new()
            .on_both(RequestTimeout)
            .also_at_webhook(PacketDropped))
        .is("broken dropped_on_webhook_node");
    }

    #[test]
    fn a_longer_timeout_does_not_help_a_client_that_leaves_first() {
        (Scene::new()
            .on_both(RequestTimeout)
            .last(|it| it.duration_ms = 4000.0))
        .is("broken handler_slow")
        .says("within 4.0 s")
        .never("Raise timeoutSeconds");
    }

    #[test]
    fn an_abort_is_named() {
        Scene::new()
            .on_both(RequestAborted)
            .is("broken handler_aborted")
            .never("--previous");
    }

    #[test]
    fn the_status_decides_the_fix() {
        let answering = |status| Scene::new().answers().counted(0, &[(status, 1)]);
        answering(404)
            .is("broken handler_error")
            .says("the path /validate");
        answering(500)
            .is("broken handler_error")
            .never("different versions");
        answering(503).is("broken handler_error?");
    }
}
