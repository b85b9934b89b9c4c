//! What the objects must say before a probe is worth sending.

use jiff::Timestamp;

use super::obstacle::Obstacle::{self, Hopeless, Pending};
use crate::{
    diagnose::facts::certificates::{Defect, bundle_defect},
    evidence::{
        api::Unread,
        objects::{
            Objects,
            gap::{Gap, Part},
        },
    },
    model::{BackendEvidence, Destination, ServiceLookup},
};

/// What could not be read is worth another try, unless it is forbidden.
fn check_read(objects: &Objects, is_needed: impl Fn(&Gap) -> bool) -> Result<(), Obstacle> {
    let gaps = objects.gaps.iter().filter(|gap| is_needed(gap));
    match gaps.max_by_key(|gap| gap.is_forbidden()) {
        Some(gap) if gap.is_forbidden() => {
            Err(Hopeless(format!("cannot read what it takes. {gap}")))
        }
        Some(_) => Err(Pending("the API server to answer".to_owned())),
        None => Ok(()),
    }
}

/// `near` lists the exact names that may have been meant.
pub fn check(
    objects: &Objects,
    name: &str,
    now: Timestamp,
    near: impl FnOnce() -> String,
) -> Result<(), Obstacle> {
    check_read(objects, |gap| {
        matches!(gap.part, Part::Mutating | Part::Validating)
    })?;
    if objects.backends.is_empty() {
        let near = match near() {
            near if near.is_empty() => near,
            near => format!(". The name must be exact, like {near}"),
        };
        return Err(Pending(format!(
            "a webhook, configuration or backend named {name:?} to exist{near}"
        )));
    }
    check_read(objects, |gap| {
        matches!(gap.part, Part::Service | Part::EndpointSlices)
            || (gap.part == Part::ApiServers && gap.why == Unread::Unanswered)
    })?;
    objects
        .backends
        .iter()
        .try_for_each(|facts| match (check_service(facts), bundle(facts, now)) {
            (Err(Hopeless(why)), _) => Err(Hopeless(why)),
            // Calls that work can show that an empty bundle will do.
            (Ok(()), None | Some((Defect::NoBundle, _))) => Ok(()),
            (_, Some((_, lack))) | (Err(Pending(lack)), None) => Err(Pending(lack)),
        })
}

/// The first defect of a `caBundle`, and what is then waited for.
pub fn bundle(facts: &BackendEvidence, now: Timestamp) -> Option<(Defect, String)> {
    let defects = facts.specs.iter().filter_map(|spec| {
        let defect = bundle_defect(&spec.ca_bundle, &facts.backend.destination, now)?;
        let lack = match defect {
            Defect::NoBundle => "a caBundle",
            Defect::AuthorityOutOfDate => "a caBundle that has not expired",
            _ => "a caBundle that holds a PEM certificate",
        };
        Some((defect, format!("{} to have {lack}", spec.webhook.name)))
    });
    defects.min_by_key(|(defect, _)| *defect == Defect::NoBundle)
}

fn check_service(facts: &BackendEvidence) -> Result<(), Obstacle> {
    let (name, destination) = (&facts.backend.name, &facts.backend.destination);
    let no_pods = || {
        Hopeless(format!(
            "{name} does not lead to pods, and the path probe can reach nothing else"
        ))
    };
    let Destination::Service { port, .. } = destination else {
        return Err(no_pods());
    };
    let mut ready = facts
        .backend
        .endpoints
        .iter()
        .filter(|at| at.ready)
        .peekable();
    match &facts.service {
        _ if destination.is_api_server() => Ok(()),
        ServiceLookup::Found(service) if service.external_name.is_some() => Err(no_pods()),
        ServiceLookup::Found(service) if !service.ports.iter().any(|it| it.0 == *port) => Err(
            Pending(format!("the Service of {name} to have port {port}")),
        ),
        ServiceLookup::Found(_) if ready.peek().is_none() => {
            Err(Pending(format!("{name} to have a ready endpoint")))
        }
        ServiceLookup::Found(_) if ready.any(|at| at.pod.is_none()) => Err(no_pods()),
        ServiceLookup::Found(_) => Ok(()),
        _ => Err(Pending(format!("the Service of {name} to exist"))),
    }
}
