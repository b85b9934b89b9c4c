//! Calls failed while a container died and came back.

use jiff::Timestamp;

use super::{
    explanation::Explanation,
    rule::{Claim, Entry, Presence, Rule, Section, Specificity},
    scope::Scope,
    shared::restarts,
};
use crate::{
    admission::recovery::Repair,
    diagnose::{
        facts::{
            backend::Facts,
            listeners,
            pods::{ROUNDING, STARTING},
            route::PROPAGATION,
            timeline::shift,
        },
        failures::failure::Failure,
    },
    model::{Cause, Endpoint, Hop, PodFacts, Symptom},
};

pub struct PodRestarted(PodFacts);

impl Rule for PodRestarted {
    const ENTRY: &Entry = &Entry {
        cause: Cause("pod_restarted"),
        specificity: Specificity::Root,
        hop: Some(Hop::Pod),
        section: Section::Listener,
        symptom: "`EOF` or `connection reset by peer`, then `connection refused` for some seconds.",
        known_by: "Calls failed between the death of a container and its return. The pod's status \
                   says why it died.",
        fix: "After `OOMKilled`, raise the memory limit. Otherwise read the log of the previous \
              run. A second replica hides the gap.",
    };

    fn detect(facts: &Facts, failure: &Failure) -> Option<Claim<Self>> {
        let fits = match failure.symptom {
            Symptom::Refused | Symptom::RequestAborted | Symptom::TlsInterrupted | Symptom::Cut => {
                failure.discard().is_none()
            }
            // While the only pod is away, the Service has no endpoint.
            Symptom::NoEndpoints | Symptom::FailedAtOnce => failure.is_hearsay(),
            Symptom::Unreachable => failure.endpoint.is_none() && !facts.routable.is_empty(),
            _ => false,
        };
        let mut suspects = failure.suspects(facts).into_iter().filter(|_| fits);
        suspects.find_map(|at| {
            let pod = facts.pod(at).filter(|pod| pod.restarts > 0)?;
            let is_observed = if failure.is_hearsay() {
                // It has no time, so any death within the window may be the cause.
                (pod.last_exit_at >= Some(facts.start()) && !failure.is_of_this_moment(facts))
                    .then_some(false)?
            } else {
                was_away(facts, at, pod, failure.time(facts)).then_some(true)?
            };
            let is_back =
                listeners::listens(facts, at) == Some(true) || facts.probe_passed(Some(at));
            let presence = match (is_back, is_observed) {
                (true, true) => Presence::Gone,
                (true, false) => Presence::Doubtful,
                (false, _) if !is_observed && pod.ready_since > pod.last_exit_at => {
                    Presence::Doubtful
                }
                (false, _) => Presence::Unknown,
            };
            Some(Claim::new(Self(pod.clone()), is_observed).presence(presence))
        })
    }

    fn explain(&self, scope: &Scope) -> Explanation {
        let (pod, name) = (&self.0, format!("pod/{}", self.0.name));
        let when = pod
            .last_exit_at
            .map(|time| format!(", {}", scope.ago(time)));
        let explanation = Explanation::new(format!(
            "Calls failed while a container of pod {} was down. It last ended with {}{}.",
            pod.name,
            restarts::exit(pod),
            when.unwrap_or_default()
        ))
        .observed(restarts::describe(pod).map(|it| format!("Pod {} has had {it}", pod.name)))
        .needs(&[Repair::EditWorkload]);
        let describe = scope.kubectl(&["describe", &name]);
        match (pod.last_exit.as_deref(), pod.last_exit_code) {
            (Some("OOMKilled"), _) => explanation.inspect(
                "It was killed for memory. Raise that container's memory limit, or see what makes \
                 it grow",
                describe,
            ),
            (_, Some(137 | 143)) => explanation.inspect(
                "It was stopped by a signal, typically after a failed liveness probe. The pod's \
                 events say which",
                describe,
            ),
            _ => explanation.inspect(
                "The log of the previous run should say why it ended",
                scope.kubectl(&["logs", &name, "--all-containers", "--previous", "--tail=50"]),
            ),
        }
        .advise("Run two replicas, so that one restart does not fail every call.")
    }
}

/// Whether the server was between two runs at `time`.
fn was_away(facts: &Facts, at: &Endpoint, pod: &PodFacts, time: Timestamp) -> bool {
    let starts = listeners::starts(facts, at);
    let next_start = |after| starts.iter().copied().find(|&start| start > after);
    let Some(exit) = pod
        .last_exit_at
        .filter(|&exit| time >= shift(exit, -ROUNDING))
    else {
        // The status tells only of the last death. A listener that came back shows an earlier one.
        let is_first_start = starts.first() > Some(&time)
            && pod
                .created
                .is_none_or(|created| time < shift(created, STARTING * 10))
            && facts
                .timeline(Some(at))
                .answers
                .iter()
                .all(|it| it.first > time);
        return next_start(time).is_some() && !is_first_start;
    };
    let ready = pod.ready_since.filter(|&ready| ready >= exit);
    let back = match (next_start(exit), pod.restarted_at.filter(|&it| it >= exit)) {
        (Some(start), _) => start.max(ready.map_or(start, |it| shift(it, PROPAGATION))),
        (None, Some(restarted)) => shift(restarted, STARTING),
        (None, None) => facts.now(),
    };
    time <= back
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::Outcome::{Refused, RequestAborted},
    };

    fn killed(reason: &str) -> Scene {
        Scene::new()
            .ago(200)
            .answers()
            .ago(100)
            .listens(&[])
            .killed(reason)
    }

    #[test]
    fn the_death_explains_the_abort_and_the_refusals_after_it() {
        let scene = killed("OOMKilled")
            .on_both(RequestAborted)
            .ago(98)
            .on_both(Refused);
        (scene
            .ago(95)
            .starts_listening()
            .is("recovered pod_restarted"))
        .says("memory limit")
        .never("readiness probe");
        (killed("Error")
            .ago(98)
            .on_both(Refused)
            .ago(95)
            .starts_listening())
        .is("recovered pod_restarted")
        .says("--previous");
    }

    #[test]
    fn a_restart_explains_nothing_after_the_server_is_back() {
        (killed("OOMKilled")
            .ago(95)
            .starts_listening()
            .ago(5)
            .on_both(RequestAborted))
        .is("broken handler_aborted");
        killed("Error")
            .ago(5)
            .on_both(Refused)
            .is("broken not_listening");
    }

    #[test]
    fn without_an_agent_it_is_a_guess() {
        killed("OOMKilled")
            .no_agents()
            .pasted("EOF")
            .is("broken pod_restarted?");
    }
}
