//! One way in which calls fail at one place, from the source that saw it best.

use jiff::{SignedDuration, Timestamp};

use crate::{
    diagnose::facts::{
        applications::Applications,
        backend::Facts,
        connections::Connection,
        reports::{self, Detail, Report},
        timeline::shift,
        verdicts::Dating,
    },
    model::{Endpoint, Event, Reason, SETTLING, Side, Symptom},
};

/// The agents are read within this long of a probe's start.
pub const PROBING: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Failure<'a> {
    pub symptom: Symptom,
    pub endpoint: Option<Endpoint>,
    pub source: Source<'a>,
}

#[derive(Clone, Debug)]
pub enum Source<'a> {
    /// The objects make a call impossible.
    Objects,
    /// Connections that failed alike, in order. The latest stands for them all.
    Wire(Vec<Connection<'a>>),
    Probe(&'a Reason),
    /// No call was seen to fail, and the present state says that one would.
    Foreseen,
    Reported(Report<'a>),
    Counters(Dating),
}

impl<'a> Failure<'a> {
    pub fn new(symptom: Symptom, endpoint: Option<&Endpoint>, source: Source<'a>) -> Self {
        Self {
            symptom,
            endpoint: endpoint.cloned(),
            source,
        }
    }

    pub fn connections(&self) -> &[Connection<'a>] {
        match &self.source {
            Source::Wire(connections) => connections,
            _ => &[],
        }
    }

    pub fn connection(&self) -> Option<&Connection<'a>> {
        self.connections().last()
    }

    pub fn seen_on(&self, side: &Side) -> Option<&'a Event> {
        self.connection()?.on(side)
    }

    /// Whether the agent on the webhook's node saw the connection.
    pub fn has_arrived(&self) -> bool {
        self.seen_on(&Side::Webhook).is_some()
    }

    pub fn discard(&self) -> Option<&'a Event> {
        self.connection()?.any_discard()
    }

    /// Whether a loss of packets would explain why the other end seemed to wait.
    pub fn lost_packets(&self) -> bool {
        self.discard().is_some()
            || (self.connection()).is_some_and(Connection::loses_large_segments)
    }

    /// Only the API server's word or count is known, and neither has a time.
    pub fn is_hearsay(&self) -> bool {
        matches!(self.source, Source::Reported(_) | Source::Counters(_))
    }

    pub fn is_foreseen(&self) -> bool {
        matches!(self.source, Source::Foreseen)
    }

    /// When it was last seen, or else now.
    pub fn time(&self, facts: &Facts) -> Timestamp {
        self.connection().map_or(facts.now(), Connection::ended)
    }

    /// Whether a call is known to have failed in this way while the evidence was gathered.
    pub fn is_of_this_moment(&self, facts: &Facts) -> bool {
        match &self.source {
            Source::Objects | Source::Probe(_) => true,
            Source::Wire(_) => self.time(facts) >= shift(facts.now(), -PROBING),
            Source::Reported(report) if report.api_service.is_some() => true,
            Source::Reported(_) | Source::Counters(_) => facts.are_failures_rising(),
            Source::Foreseen => false,
        }
    }

    /// The endpoints where it may have happened.
    pub fn suspects<'s>(&'s self, facts: &Facts<'s>) -> Vec<&'s Endpoint> {
        (self.endpoint.as_ref()).map_or_else(|| facts.routable.clone(), |endpoint| vec![endpoint])
    }

    /// Whether it may have happened at a pod that the Service selects, and that is not the webhook.
    pub fn may_be_foreign(&self, facts: &Facts) -> bool {
        let suspects = self.suspects(facts);
        Applications::of(facts).is_some_and(|all| suspects.iter().any(|at| all.is_foreign(at)))
    }

    /// The API server's report of it.
    pub fn report<'f>(&'f self, facts: &Facts<'f>) -> Option<Report<'f>> {
        let mut reports = facts.reports.iter().copied();
        match self.source {
            Source::Reported(report) => Some(report),
            _ => reports.find(|report| self.accounts_for(report.reason.symptom)),
        }
    }

    /// What the API server's words add to the symptom.
    pub fn detail(&self, facts: &Facts) -> Detail {
        match self.source {
            Source::Probe(reason) => reports::detail(reason),
            _ => (self.report(facts)).map_or(Detail::None, |it| reports::detail(it.reason)),
        }
    }

    /// Whether the API server would report this failure as `reported`.
    pub fn accounts_for(&self, reported: Symptom) -> bool {
        let is_lost = matches!(
            reported,
            Symptom::Refused | Symptom::Unreachable | Symptom::Timeout | Symptom::DialTimeout
        );
        reported.may_be(self.symptom)
            || match self.source {
                // What becomes of a dial that leads nowhere depends on the network.
                Source::Objects => is_lost,
                Source::Foreseen => self.symptom == Symptom::Unreachable && reported.is_timeout(),
                Source::Wire(_) => {
                    reported == Symptom::NoEndpoints
                        && self.symptom == Symptom::Unreachable
                        && self.endpoint.is_none()
                }
                _ => false,
            }
    }

    /// An agent that has watched since then has seen it, if it arrived.
    pub fn visible_from(&self, facts: &Facts) -> Timestamp {
        // A call that timed out lasted that long, and so reaches into a watch that began late.
        let slack = if self.symptom.is_timeout() {
            facts.timeout()
        } else {
            SignedDuration::ZERO
        };
        if let Some(connection) = self.connection() {
            return shift(connection.began(), SETTLING);
        }
        match (&self.source, &facts.counts) {
            (Source::Probe(_), _) => shift(facts.now(), -SETTLING),
            // The API server checks an APIService this often.
            (Source::Reported(report), _) if report.api_service.is_some() => {
                shift(facts.now(), -SignedDuration::from_secs(30))
            }
            (_, Some(counts)) if counts.is_rising() => {
                shift(counts.recent_since.unwrap_or(facts.now()), -slack)
            }
            (Source::Counters(_), Some(counts)) => shift(counts.since, slack),
            _ => shift(facts.start(), slack),
        }
    }
}
