//! What the objects must say before a probe is worth sending.

use jiff::Timestamp;

use super::{
    Obstacle::{self, Hopeless, Pending},
    ready,
};
use crate::{
    evidence::objects::{Objects, is_forbidden},
    model::{BackendEvidence, CaBundle, Destination, ServiceLookup},
};

/// A source that could not be read is worth another try, unless it is forbidden.
fn unread(spots: &[String]) -> Obstacle {
    match spots.iter().find(|spot| is_forbidden(spot)) {
        Some(spot) => Hopeless(format!("cannot read what it takes. {spot}")),
        None => Pending("the API server to answer".to_owned()),
    }
}

pub(super) fn check_found(objects: &Objects, name: &str) -> Result<(), Obstacle> {
    let is_essential = |spot: &&String| spot.contains("webhook configurations");
    let essential: Vec<_> = objects
        .blind_spots
        .iter()
        .filter(is_essential)
        .cloned()
        .collect();
    if !essential.is_empty() {
        Err(unread(&essential))
    } else if objects.backends.is_empty() {
        Err(Pending(format!(
            "a webhook, configuration or backend named {name:?} to exist"
        )))
    } else {
        Ok(())
    }
}

pub(super) fn check_objects(facts: &BackendEvidence) -> Result<(), Obstacle> {
    let name = &facts.backend.name;
    let no_pods = || {
        Hopeless(format!(
            "{name} does not lead to pods, and the path probe can reach nothing else"
        ))
    };
    let Destination::Service { port, .. } = facts.backend.destination else {
        return Err(no_pods());
    };
    for spec in &facts.specs {
        let lack = match &spec.ca_bundle {
            CaBundle::Empty => "a caBundle",
            CaBundle::Unreadable => "a caBundle that holds a PEM certificate",
            CaBundle::Certificates(roots)
                if !roots.iter().any(|root| root.is_valid_at(Timestamp::now())) =>
            {
                "a caBundle that has not expired"
            }
            CaBundle::Certificates(_) | CaBundle::NotChecked => continue,
        };
        return Err(Pending(format!("{} to have {lack}", spec.webhook.name)));
    }
    let service = match &facts.service {
        ServiceLookup::Missing => return Err(Pending(format!("the Service of {name} to exist"))),
        ServiceLookup::Found(service) if service.external_name.is_some() => return Err(no_pods()),
        ServiceLookup::Found(service) if service.endpoints_known => service,
        _ => return Err(unread(&facts.blind_spots)),
    };
    if !service.ports.iter().any(|(served, _)| *served == port) {
        Err(Pending(format!(
            "the Service of {name} to have port {port}"
        )))
    } else if ready(&facts.backend).next().is_none() {
        Err(Pending(format!("{name} to have a ready endpoint")))
    } else if ready(&facts.backend).any(|endpoint| endpoint.pod.is_none()) {
        Err(no_pods())
    } else {
        Ok(())
    }
}
