//! How far the packets of an unanswered call came, by what the armed agents saw.

use std::{net::IpAddr, ops::RangeInclusive};

use jiff::{SignedDuration, Timestamp};

use super::{failure::Failure, silence};
use crate::{
    diagnose::facts::{
        backend::Facts,
        connections::Connection,
        counts::timed_out_calls,
        coverage::Doubt,
        retransmission::{DATA, SYNS, leaves_within},
        route,
        timeline::shift,
    },
    model::{ArmedNode, Arming, DatapathKind, Endpoint, Side, Symptom, Trail},
};

/// For the way between two nodes, and for their clocks.
pub const MARGIN: SignedDuration = SignedDuration::from_millis(300);
/// The path probe waits longer than this.
const PROBE_WAIT: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub enum Passage {
    /// Packets were sent while the node's interface was watched, and none reached it.
    Absent {
        sent: Sent,
        watched: SignedDuration,
    },
    /// They reached the node, and neither a socket nor a drop followed.
    Swallowed(Swallowed),
    Unwatched(Unwatched),
}

/// How it is known that packets were sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sent {
    /// So many left the caller's socket.
    Seen(usize),
    Probe,
    TimedOutCalls,
    /// IPVS hides a socket's packets, but the dial had begun and not ended.
    Dial,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Swallowed {
    pub endpoint: Endpoint,
    /// `None` if they came from a socket on the same node, and passed no device.
    pub device: Option<String>,
    pub packets: usize,
    pub is_dial: bool,
    pub source: IpAddr,
    /// Otherwise they may be another client's.
    pub is_callers: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unwatched {
    NotArmed,
    /// The node, and its agent's reason.
    Refused(String, String),
    Lossy(String),
    NothingSent,
    /// Other packets did arrive, and nothing tells whether these were among them.
    Unclear,
}

impl Passage {
    /// By the latest arming that settles it.
    pub fn of(facts: &Facts, failure: &Failure) -> Self {
        Self::since(facts, failure, Timestamp::MIN)
    }

    /// Leaves out the armings that ended before `oldest`.
    pub fn since(facts: &Facts, failure: &Failure, oldest: Timestamp) -> Self {
        let worked = facts.timeline(failure.endpoint.as_ref()).last_handshake();
        let armings = facts.evidence.armings.iter().rev().filter(|arming| {
            let ended = arming.nodes.values().map(|node| node.until).max();
            arming.backends.contains(&facts.backend.name)
                && ended.is_none_or(|ended| ended >= oldest && Some(ended) > worked)
        });
        let mut passages = armings.map(|arming| Watch::new(facts, failure, arming).passage());
        match passages.next() {
            None => Self::Unwatched(Unwatched::NotArmed),
            Some(latest) if latest.is_settled() => latest,
            Some(latest) => passages.find(Self::is_settled).unwrap_or(latest),
        }
    }

    pub fn is_settled(&self) -> bool {
        !matches!(self, Self::Unwatched(_))
    }

    /// Says why the silence on the webhook's node still proves nothing.
    pub fn doubt(&self, facts: &Facts, failure: &Failure) -> Option<Doubt> {
        match self {
            Self::Absent { .. } => silence::doubt_at_interface(facts, failure),
            _ => silence::doubt(facts, failure),
        }
    }
}

/// One arming, as far as it is about one failure.
struct Watch<'a> {
    facts: &'a Facts<'a>,
    failure: &'a Failure<'a>,
    arming: &'a Arming,
    suspects: Vec<&'a Endpoint>,
    /// What left the callers' sockets for the suspects.
    calls: Vec<&'a Trail>,
}

impl<'a> Watch<'a> {
    fn new(facts: &'a Facts<'a>, failure: &'a Failure<'a>, arming: &'a Arming) -> Self {
        let suspects = failure.suspects(facts);
        let nodes = arming.nodes.iter();
        let nodes = nodes.filter(|(name, _)| is_callers_node(facts, failure, name));
        let calls = nodes.flat_map(|(_, node)| &node.trails).filter(|trail| {
            trail.is_local
                && (suspects.iter().any(|at| at.address == trail.webhook)
                    || (failure.endpoint.is_none()
                        && route::is_cluster_ip(facts, Some(trail.webhook))))
        });
        let calls = calls.collect();
        Self {
            facts,
            failure,
            arming,
            suspects,
            calls,
        }
    }

    fn passage(&self) -> Passage {
        let swallowed = self.suspects.iter().flat_map(|at| self.swallowed(at));
        let swallowed = swallowed.max_by_key(|it| (it.is_callers, it.packets));
        match swallowed {
            Some(it) if it.is_callers || self.failure.seen_on(&Side::Caller).is_none() => {
                Passage::Swallowed(it)
            }
            // A firewall may have rewritten all that would show them to be the caller's.
            Some(_) => Passage::Unwatched(Unwatched::Unclear),
            None => self.absence().unwrap_or_else(Passage::Unwatched),
        }
    }

    fn beside(&self, endpoint: &Endpoint) -> Result<(&'a str, &'a ArmedNode), Unwatched> {
        let name = self
            .facts
            .wire
            .beside(endpoint)
            .map(|(view, _)| view.node());
        let name = name.ok_or(Unwatched::NotArmed)?;
        match (self.arming.nodes.get(name), self.arming.refusals.get(name)) {
            (Some(node), _) if node.lost > 0 => Err(Unwatched::Lossy(name.to_owned())),
            (Some(node), _) => Ok((name, node)),
            (None, Some(why)) => Err(Unwatched::Refused(name.to_owned(), why.clone())),
            (None, None) => Err(Unwatched::NotArmed),
        }
    }

    /// What came to the endpoint's node for it. The kubelet's probes are left out.
    fn arrivals(&self, endpoint: &'a Endpoint) -> impl Iterator<Item = &'a Trail> {
        let node = self.beside(endpoint).ok();
        let has_caller = node.is_some_and(|it| is_callers_node(self.facts, self.failure, it.0));
        let trails = node.into_iter().flat_map(|(_, node)| &node.trails);
        trails.filter(move |it| it.webhook == endpoint.address && (has_caller || !it.is_local))
    }

    fn swallowed(&self, endpoint: &'a Endpoint) -> impl Iterator<Item = Swallowed> {
        let settled = self
            .beside(endpoint)
            .ok()
            .map(|it| shift(it.1.until, -MARGIN));
        self.arrivals(endpoint).filter_map(move |trail| {
            let packets = trail.unhandled.iter().filter(|it| Some(**it) <= settled);
            let is_call = self.calls.iter().any(|call| is_same(call, trail));
            // A socket does not report what is new to it, and one that has closed reports nothing.
            let is_enough = !trail.was_handled && (trail.is_dial || is_call);
            (packets.count() > usize::from(!is_enough)).then(|| Swallowed {
                endpoint: endpoint.clone(),
                device: trail.device.clone(),
                packets: trail.unhandled.len(),
                is_dial: trail.is_dial,
                source: trail.caller.ip(),
                is_callers: is_call || self.is_from_callers(trail),
            })
        })
    }

    fn is_from_callers(&self, trail: &Trail) -> bool {
        let (failed, cluster) = (self.failure.connections(), self.facts.cluster);
        let tunnel = cluster.tunnel_pod.iter().flat_map(|pod| &pod.addresses);
        let known = cluster.api_servers.iter().chain(tunnel).copied();
        let mut sources = failed.iter().filter_map(Connection::source).chain(known);
        sources.any(|ip| ip == trail.caller.ip() || Some(ip) == trail.tunnel_source)
            || (failed.iter()).any(|it| Some(it.id()) == trail.connection.as_deref())
    }

    fn absence(&self) -> Result<Passage, Unwatched> {
        let nodes = self.suspects.iter().map(|at| self.beside(at));
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        if let Some((name, _)) = nodes.iter().find(|(_, node)| node.is_partial) {
            return Err(Unwatched::Lossy((*name).to_owned()));
        }
        let from = nodes.iter().map(|(_, node)| node.from).max();
        let until = nodes.iter().map(|(_, node)| node.until).min();
        let (from, until) = from.zip(until).ok_or(Unwatched::NotArmed)?;
        let period = shift(from, MARGIN)..=shift(until, -MARGIN);
        let arrivals = || self.suspects.iter().flat_map(|at| self.arrivals(at));
        let missing = self.calls.iter();
        let missing = missing.filter(|call| !arrivals().any(|trail| is_same(call, trail)));
        let missing = missing.flat_map(|call| &call.unhandled);
        let sent = match missing.filter(|time| period.contains(time)).count() {
            0 if arrivals().next().is_some() => return Err(Unwatched::Unclear),
            0 => self.sent_unseen(&period).ok_or(Unwatched::NothingSent)?,
            packets => Sent::Seen(packets),
        };
        let watched = until.duration_since(from);
        Ok(Passage::Absent { sent, watched })
    }

    /// Shows that packets were sent within `period`, where no agent saw them leave.
    fn sent_unseen(&self, period: &RangeInclusive<Timestamp>) -> Option<Sent> {
        let facts = self.facts;
        let went_unanswered = |at: &&Endpoint| {
            let probes = facts.objects.probes.iter();
            let mut probes = probes.filter(|it| it.endpoint == at.address);
            probes.any(|it| (it.failure.as_ref()).is_some_and(|it| it.symptom.is_timeout()))
        };
        let probe = self.arming.probed.filter(|&probed| {
            leaves_within(SYNS, &(probed..=probed), period)
                && shift(probed, PROBE_WAIT) <= *period.end()
        });
        if probe.is_some() && self.suspects.iter().all(went_unanswered) {
            return Some(Sent::Probe);
        }
        // A dial through a tunnel is given up early, and the tunnel itself may be what fails.
        if !facts.cluster.tunnel_nodes.is_empty() {
            return None;
        }
        let datapaths = silence::on_path(facts, self.failure).map(|it| &it.agent.status.datapaths);
        let has_ipvs = datapaths.flatten().any(|it| it.kind == DatapathKind::Ipvs);
        let is_dialling = |it: &Connection| {
            it.symptom() == Symptom::DialTimeout
                && route::is_cluster_ip(facts, it.main().dialed)
                && leaves_within(SYNS, &(it.began()..=it.began()), period)
        };
        if has_ipvs && self.failure.connections().iter().any(is_dialling) {
            return Some(Sent::Dial);
        }
        let mut calls = timed_out_calls(self.arming, facts.objects);
        let was_sent = |began| {
            [SYNS, DATA]
                .iter()
                .all(|it| leaves_within(it, &began, period))
        };
        // With other endpoints beside the suspects, the counted calls may have gone to those.
        (self.suspects.len() >= facts.routable.len() && calls.any(was_sent))
            .then_some(Sent::TimedOutCalls)
    }
}

fn is_callers_node(facts: &Facts, failure: &Failure, node: &str) -> bool {
    let mut views = facts.wire.views.iter();
    facts.cluster.tunnel_nodes.contains(node)
        || views.any(|view| view.node() == node && view.agent.status.runs_api_server)
        || (failure.seen_on(&Side::Caller)).is_some_and(|event| event.node == node)
}

/// Of two nodes' trails. NAT keeps the sequence number, and a firewall that changes that keeps the port.
fn is_same(a: &Trail, b: &Trail) -> bool {
    a.seq == b.seq
        || a.caller == b.caller
        || (a.connection.is_some() && a.connection == b.connection)
}
