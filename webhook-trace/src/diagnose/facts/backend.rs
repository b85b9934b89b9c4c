//! One backend's evidence, joined. The other facts are asked of it.

use jiff::{SignedDuration, Timestamp};

use super::{
    certificates::Served,
    counts::Counts,
    reports::{self, Report},
    timeline::{Timeline, shift},
    wire::Wire,
};
use crate::model::{
    Backend, BackendEvidence, ClusterFacts, Destination, Endpoint, Evidence, KnownFrom, PodFacts,
    ServiceFacts, ServiceLookup,
};

/// After this long without a failure, what works counts as recovered.
pub const QUIET: SignedDuration = SignedDuration::from_secs(20);

pub struct Facts<'a> {
    pub evidence: &'a Evidence,
    pub cluster: &'a ClusterFacts,
    pub objects: &'a BackendEvidence,
    pub backend: &'a Backend,
    pub wire: Wire<'a>,
    pub counts: Option<Counts>,
    pub reports: Vec<Report<'a>>,
    /// Where calls go. kube-proxy falls back on terminating endpoints when none is ready.
    pub routable: Vec<&'a Endpoint>,
    served: Vec<Served<'a>>,
}

impl<'a> Facts<'a> {
    pub fn new(evidence: &'a Evidence, objects: &'a BackendEvidence, wire: Wire<'a>) -> Self {
        let all = &objects.backend.endpoints;
        let any_ready = all.iter().any(|endpoint| endpoint.ready);
        let takes_calls = |at: &&Endpoint| if any_ready { at.ready } else { at.terminating };
        Self {
            evidence,
            cluster: &evidence.cluster,
            objects,
            backend: &objects.backend,
            counts: Counts::of(evidence, objects, wire.timeline(None).answered()),
            wire,
            reports: reports::of(objects),
            routable: all.iter().filter(takes_calls).collect(),
            served: Served::check_all(evidence, objects),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.evidence.time
    }

    pub fn timeout(&self) -> SignedDuration {
        self.backend.timeout()
    }

    /// When its oldest configuration was created.
    pub fn created(&self) -> Option<Timestamp> {
        let specs = self.objects.specs.iter();
        specs.filter_map(|spec| spec.created).min()
    }

    /// From when on a call matters to the question.
    pub fn start(&self) -> Timestamp {
        let created = self.created().unwrap_or(Timestamp::MIN);
        self.evidence.window_start().max(created)
    }

    /// The namespace, name and port of its Service.
    pub fn service_name(&self) -> Option<(&'a str, &'a str, u16)> {
        match &self.backend.destination {
            Destination::Service {
                namespace,
                name,
                port,
            } => Some((namespace, name, *port)),
            _ => None,
        }
    }

    pub fn service(&self) -> Option<&'a ServiceFacts> {
        self.objects.service.found()
    }

    pub fn timeline(&self, at: Option<&Endpoint>) -> &Timeline<'a> {
        self.wire.timeline(at.map(|endpoint| endpoint.address))
    }

    /// Whether calls are known not to go there any more.
    pub fn is_gone(&self, endpoint: &Endpoint) -> bool {
        let is_known = match &self.objects.service {
            ServiceLookup::Found(service) => {
                service.endpoints_known && service.external_name.is_none()
            }
            ServiceLookup::Missing => true,
            ServiceLookup::Unknown => !self.backend.endpoints.is_empty(),
        };
        self.objects.known_from == KnownFrom::History
            || is_known && !self.routable.iter().any(|at| at.is_same(endpoint))
    }

    pub fn pods(&self) -> &'a [PodFacts] {
        self.objects.pods.as_deref().unwrap_or_default()
    }

    pub fn pod(&self, endpoint: &Endpoint) -> Option<&'a PodFacts> {
        let mut pods = self.pods().iter();
        pods.find(|pod| Some(&pod.name) == endpoint.pod.as_ref())
    }

    /// The chain that `endpoint` serves now, if an agent fetched it.
    pub fn served(&self, endpoint: &Endpoint) -> Option<&Served<'a>> {
        let mut served = self.served.iter();
        served.find(|served| served.address == endpoint.address && !self.is_gone(endpoint))
    }

    /// Whether the path probe got through to `at`, or to every endpoint.
    pub fn probe_passed(&self, at: Option<&Endpoint>) -> bool {
        let mut endpoints = at.map_or_else(|| self.routable.clone(), |at| vec![at]);
        endpoints.retain(|endpoint| self.objects.is_probed_at_own_address(endpoint));
        let probes = self.objects.probes.iter();
        let mut probes = probes
            .filter(|probe| endpoints.iter().any(|at| at.address == probe.endpoint))
            .peekable();
        probes.peek().is_some() && probes.all(|probe| probe.failure.is_none())
    }

    pub fn are_failures_rising(&self) -> bool {
        self.counts.as_ref().is_some_and(Counts::is_rising)
    }

    /// Whether a call to `endpoint` has just worked.
    pub fn works_now(&self, endpoint: &Endpoint) -> bool {
        let was_counted = self.counts.as_ref().is_some_and(|it| it.recent.worked > 0);
        self.timeline(Some(endpoint)).last_success() >= Some(shift(self.now(), -QUIET))
            || (was_counted && self.routable.len() == 1)
    }

    /// Whether the API server's own accounts have calls that worked, and none that failed.
    pub fn has_only_worked(&self) -> bool {
        let mut specs = self.objects.specs.iter();
        (self.counts.as_ref()).is_some_and(|it| it.total.worked > 0 && it.total.failed == 0)
            || specs.any(|spec| spec.is_available() == Some(true))
    }

    /// Whether any source knows of a call that worked, however long ago.
    pub fn has_ever_worked(&self) -> bool {
        let mut specs = self.objects.specs.iter();
        self.timeline(None).last_success().is_some()
            || self.counts.as_ref().is_some_and(|it| it.total.worked > 0)
            || specs.any(|spec| spec.is_available() == Some(true))
    }
}
