//! A backend's latest connections, with what each side saw of them.

use jiff::Timestamp;

use crate::model::{Event, EventEndpoint, Side};

const MOST: usize = 20;

pub struct Connection {
    pub time: Timestamp,
    pub endpoint: Option<EventEndpoint>,
    pub caller: Sighting,
    pub webhook: Sighting,
}

pub enum Sighting {
    Failed(String),
    Worked(String),
    Nothing,
    NoAgent,
}

pub fn latest(
    events: &[&Event],
    caller_nodes: &[String],
    webhook_nodes: &[String],
) -> Vec<Connection> {
    let mut events = events.to_vec();
    events.sort_by_key(|event| std::cmp::Reverse(event.time));
    let mut groups = Vec::<Vec<&Event>>::new();
    for event in events {
        // Dials that sent nothing all have one identifier, and one side reports an outcome once.
        let admits = |group: &&mut Vec<&Event>| {
            let is_repeat =
                |held: &&Event| held.side == event.side && held.outcome == event.outcome;
            group[0].connection == event.connection && !group.iter().any(is_repeat)
        };
        if let Some(group) = groups.iter_mut().find(admits) {
            group.push(event);
        } else if groups.len() < MOST {
            groups.push(vec![event]);
        }
    }
    let connections = groups.iter().map(|group| {
        let endpoints = group.iter().filter_map(|event| event.endpoint.as_ref());
        let endpoint = endpoints.max_by_key(|endpoint| endpoint.pod.is_some());
        let node = endpoint.and_then(|endpoint| endpoint.node.as_ref());
        let is_watched = node.map_or(!webhook_nodes.is_empty(), |node| {
            webhook_nodes.contains(node)
        });
        Connection {
            time: group[0].time,
            endpoint: endpoint.cloned(),
            caller: sighting(group, &Side::Caller, !caller_nodes.is_empty()),
            webhook: sighting(group, &Side::Webhook, is_watched),
        }
    });
    connections.collect()
}

/// `group` has the latest first.
fn sighting(group: &[&Event], side: &Side, is_watched: bool) -> Sighting {
    match group.iter().find(|event| event.side == *side) {
        Some(event) if event.is_failure() => Sighting::Failed(match &event.drop_reason {
            Some(reason) => format!("{} {reason}", event.outcome),
            None => event.outcome.to_string(),
        }),
        Some(event) => Sighting::Worked(event.outcome.to_string()),
        None if is_watched => Sighting::Nothing,
        None => Sighting::NoAgent,
    }
}
