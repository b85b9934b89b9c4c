//! A failure that the evidence does not settle: what it may be, and what would tell.

use super::{Account, Group, Rule, certificate, network, node};
use crate::{
    diagnose::{case::Case, failure::Source, words::inferred},
    model::{Cause, Symptom},
};

pub static UNEXPLAINED: Rule =
    Rule::new(Cause::Unexplained, |_, _| None, explain).present(certificate::present);

fn explain(case: &Case, group: &Group) -> Account {
    let failure = group.best();
    let places = group.places();
    let is_probe = matches!(failure.source, Source::Probe);
    let summary = match failure.symptom {
        Symptom::DialTimeout | Symptom::RequestUnacked => format!(
            "Packets to {places} go unanswered, so it is not a slow handler. They are lost in the \
             network, on that node, or on the way back."
        ),
        Symptom::Timeout if is_probe => format!(
            "The probe of {places} goes unanswered, so it is not a slow handler. Either the pod \
             stalls in the TLS handshake, or packets are lost on the way there or back."
        ),
        Symptom::Timeout if case.probe_passed(None) => "Calls timed out, and the path works now. \
                                                        That leaves a slow handler, an MTU hole, \
                                                        or a fault that has passed."
            .to_owned(),
        Symptom::Timeout => "Calls time out. A security group, a NetworkPolicy, an MTU hole and a \
                             slow handler all do that."
            .to_owned(),
        Symptom::Unreachable => format!(
            "The dial to {places} is rejected with an error. A firewall, a missing route and a \
             pod that has gone all do that."
        ),
        Symptom::Refused => "A connection was refused, and not by the pods as they are now. The \
                             Service may have had no endpoint then, or a firewall rejects."
            .to_owned(),
        Symptom::Cut => "The webhook's end closes the connection, either during the TLS handshake \
                         or with the request outstanding."
            .to_owned(),
        Symptom::HandshakeFailure => "The webhook refuses the TLS handshake. It either demands a \
                                      client certificate, or has no cipher suite in common with \
                                      the API server."
            .to_owned(),
        Symptom::CertRejected => format!(
            "The API server rejects the certificate of {places}. Whether as untrusted, expired or \
             misnamed is not known."
        ),
        Symptom::FailedAtOnce if network::doubt(case, failure).is_none() => {
            "Calls fail at once, and no failure reaches the webhook's node. That is no silent \
             drop: suspect a proxy, a tunnel that is down, an address that the control plane will \
             not dial, or a firewall that rejects."
                .to_owned()
        }
        Symptom::FailedAtOnce => "Calls fail before their timeout, as after a refusal, a rejected \
                                  certificate or a proxy's error."
            .to_owned(),
        _ => "Calls fail, in a way that webhook-trace does not recognise.".to_owned(),
    };
    let is_silence = failure.symptom.is_timeout() || failure.symptom == Symptom::Unreachable;
    let doubt =
        network::doubt(case, failure).filter(|_| is_silence && !case.evidence.agents.is_empty());
    let has_arrived = is_probe
        && group
            .endpoints
            .iter()
            .any(|endpoint| case.wire.has_undecided_arrival(endpoint.address));
    let account = Account::new(summary)
        .clues(doubt.map(|doubt| {
            inferred(format!(
                "Silence on the webhook's side proves nothing here: {doubt}"
            ))
        }))
        .clues(node::policies_clue(case, group).filter(|_| is_silence))
        .clues(if failure.symptom == Symptom::CertRejected {
            certificate::clues(case, group)
        } else {
            Vec::new()
        })
        .then(is_silence.then(|| {
            if has_arrived {
                return "Ask again in ten seconds, when that connection has an outcome.".to_owned();
            }
            format!(
                "Check that TCP {} on {} is open to {}, in security groups and in NetworkPolicies.",
                group.ports(),
                group.nodes(),
                group.sources(case)
            )
        }));
    next_steps(case, group, account)
}

fn next_steps(case: &Case, group: &Group, mut account: Account) -> Account {
    let symptom = group.best().symptom;
    if case.facts.errors.is_empty() && !symptom.is_timeout() {
        account = account.fix(
            "The error's text tells these apart. Pass it with --error; under failurePolicy Ignore \
             it is in the API server's log.",
        );
    }
    if case.facts.probes.is_empty()
        && case.service_name().is_some()
        && group.connections().next().is_none()
    {
        account = account
            .fix("Have the API server dial the pods now:")
            .fix(case.command(&["webhook-trace", "why", &case.backend.name, "--probe"]));
    }
    if group.endpoints.is_empty()
        || group
            .endpoints
            .iter()
            .any(|endpoint| case.wire.beside(endpoint.address).is_none())
    {
        account = account.fix(format!(
            "Run the agent on {}, repeat the write, and ask again.",
            group.nodes()
        ));
    } else if account.fix.is_empty() || symptom.is_timeout() {
        account = account.fix("Repeat the write, and ask again while it is failing.");
    }
    account
}
