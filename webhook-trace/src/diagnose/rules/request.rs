//! The request reaches the handler, which does not answer it well.

use super::{Account, Rule, is, observed_if};
use crate::{
    diagnose::{
        case::Case,
        failure::{Failure, Source},
        words::{count, inferred, list, observed},
    },
    model::{Basis, Cause, Side, Symptom},
};

fn claims_slow(case: &Case, failure: &Failure) -> Option<Basis> {
    match &failure.source {
        Source::Wire(connection) => is(failure, Symptom::RequestTimeout)
            .map(|_| observed_if(connection.on(&Side::Webhook).is_some())),
        // Calls time out at the very moment at which the path is shown to work.
        Source::Pasted(_) | Source::Counters if failure.symptom == Symptom::Timeout => {
            let are_timing_out = case
                .calls
                .as_ref()
                .is_some_and(|calls| calls.recent.slow > 0);
            (are_timing_out && case.probe_passed(None)).then_some(Basis::Inferred)
        }
        _ => None,
    }
}

pub static SLOW: Rule = Rule::new(Cause::HandlerSlow, claims_slow, |case, group| {
    let clue = match group.connections().next() {
        Some(_) => observed(
            "The whole request was acknowledged and no response followed, so it is not the network",
        ),
        None => inferred(
            "Calls time out while the path works, which leaves the handler, or an MTU hole for \
             large requests",
        ),
    };
    let timeout = case.backend.timeout_seconds;
    let waits = group.connections().map(|it| it.main().duration_ms / 1000.0);
    // Its own timeout allows for the dial, so a wait that is a second shorter is still that one.
    let cut_short = waits
        .reduce(f64::max)
        .filter(|longest| longest + 1.0 < timeout.into());
    let limit = cut_short.map_or_else(|| timeout.to_string(), |longest| format!("{longest:.1}"));
    Account::new(format!(
        "The handler in {} gets the request, and does not answer within {limit} s.",
        group.places(),
    ))
    .clues([clue])
    .clues(cut_short.map(|_| {
        inferred(format!(
            "The calls ended before timeoutSeconds ({timeout} s): their client has a shorter \
             timeout, or they first waited for a connection"
        ))
    }))
    .fix(
        "See what it waits for: CPU throttling, a call back to the API server, an outside \
         service. Raise timeoutSeconds (30 at most) only if it is slow and not stuck.",
    )
    .then(case.logs(&group.endpoints, &["--tail=50"]))
});

pub static ABORTED: Rule = Rule::new(
    Cause::HandlerAborted,
    |_, failure| is(failure, Symptom::RequestAborted),
    |case, group| {
        let restarted = group
            .endpoints
            .iter()
            .filter_map(|endpoint| case.pod(endpoint))
            .find(|pod| pod.restarts > 0);
        let flags: &[_] = if restarted.is_some() {
            &["--previous", "--tail=50"]
        } else {
            &["--tail=50"]
        };
        Account::new(format!(
            "The server in {} closes the connection with a request outstanding.",
            group.places()
        ))
        .clues(restarted.map(|pod| {
            let exit = pod.last_exit.as_deref().unwrap_or("an exit");
            observed(format!(
                "Pod {} has had {}, the last after {exit}",
                pod.name,
                count(pod.restarts, "restart")
            ))
        }))
        .fix(
            "Look for a panic, an OOM kill, a write timeout in the server, or a shutdown that \
             does not drain:",
        )
        .then(case.logs(&group.endpoints, flags))
    },
);

fn claims_error(case: &Case, failure: &Failure) -> Option<Basis> {
    // The API server files a 400, a 503 and a malformed review under the same codes as a failed dial.
    let all_were_answered = case.calls.as_ref().is_some_and(|calls| {
        calls.complete
            && case.wire.answered() >= calls.total.worked.saturating_add(calls.total.failed)
    });
    is(failure, Symptom::BadAnswer).or((failure.symptom == Symptom::FailedAtOnce
        && all_were_answered)
        .then_some(Basis::Inferred))
}

pub static ERROR: Rule = Rule::new(Cause::HandlerError, claims_error, |case, group| {
    let statuses = case
        .calls
        .as_ref()
        .map(|calls| &calls.telling().statuses)
        .into_iter()
        .flatten();
    let statuses: Vec<_> = statuses.collect();
    let answer = match list(statuses.iter().map(|(status, _)| status)) {
        statuses if statuses.is_empty() => "an HTTP error or a malformed review".to_owned(),
        statuses => format!("HTTP {statuses}"),
    };
    let is_not_found = statuses.iter().any(|(status, _)| **status == 404)
        || case
            .facts
            .errors
            .iter()
            .any(|error| error.reason.text.contains("could not find"));
    let failing = case.facts.specs.iter().filter(|gate| {
        case.calls
            .as_ref()
            .is_none_or(|calls| calls.failing.contains_key(&gate.webhook.name))
    });
    let paths = list(failing.map(|gate| gate.path.as_deref().unwrap_or("/")));
    let path = if paths.is_empty() {
        "the configured path".to_owned()
    } else {
        format!("the path {paths}")
    };
    Account::new(format!(
        "The webhook is reached, and answers with {answer} instead of a verdict."
    ))
    .clues((!statuses.is_empty()).then(|| {
        observed(format!(
            "The API server got {}",
            list(
                statuses
                    .iter()
                    .map(|(status, times)| format!("HTTP {status} for {}", count(**times, "call")))
            )
        ))
    }))
    .fix(if is_not_found {
        format!(
            "The server does not have {path}: typically the configuration and the image are of \
             different versions. Bring them in step."
        )
    } else {
        "The fault is in the handler, and its log should show it:".to_owned()
    })
    .then(case.logs(&group.endpoints, &["--tail=50"]))
});
