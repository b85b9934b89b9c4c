//! One webhook with all that stands behind it, in a namespace of its own.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::{Family, Lab, NodeId};
use crate::wait;
use crate::workload::{
    Namespace, Pod, PodSpec, Program, Service, ServiceSpec, Target, Tls, Webhook, WebhookSpec,
};

/// How long Go, and so the API server, keeps its copy of `/etc/hosts`.
pub const HOSTS_CACHE: Duration = Duration::from_millis(5100);

#[derive(Clone, Debug)]
pub struct Setup {
    pub pods: Vec<PodSpec>,
    pub service: ServiceSpec,
    pub route: Route,
    pub webhook: WebhookSpec,
}

/// How the configuration leads to the pods. All but the first three lead to the first pod only.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Service,
    MissingService,
    MissingPort,
    ExternalName,
    UrlWithName,
    UrlWithAddress,
    /// The pod must be on the host network of `cp`.
    UrlOnLoopback,
}

impl Default for Setup {
    fn default() -> Self {
        Self::running(Tls::default())
    }
}

impl Setup {
    pub fn running(program: impl Into<Program>) -> Self {
        Self::with_pods([PodSpec::new(program)])
    }

    pub fn with_pods(pods: impl Into<Vec<PodSpec>>) -> Self {
        Self {
            pods: pods.into(),
            service: ServiceSpec::default(),
            route: Route::Service,
            webhook: WebhookSpec::default(),
        }
    }

    /// Returns once the API server's calls would be routed. `name` is given to the namespace and
    /// the configuration.
    pub fn install<'a>(&self, lab: &'a Lab, name: &str) -> Result<Installed<'a>> {
        let namespace = Namespace::create(lab, name)?;
        let pods = self
            .pods
            .iter()
            .map(|spec| Pod::start(&namespace, spec.clone()));
        let pods = pods.collect::<Result<Vec<_>>>()?;

        let mut usable_at = Instant::now();
        if matches!(self.route, Route::ExternalName | Route::UrlWithName) {
            lab.set_name(&namespace.external_name(), pods[0].addresses[0])?;
            usable_at = Instant::now() + HOSTS_CACHE;
        }
        let service = matches!(self.route, Route::Service | Route::MissingPort)
            .then(|| Service::create(&namespace, self.service.clone(), &pods))
            .transpose()?;
        let service_port = |port| Target::Service {
            name: self.service.name,
            port,
        };
        let target = match self.route {
            Route::Service | Route::MissingService => service_port(self.service.port),
            Route::MissingPort => service_port(self.service.port + 1),
            Route::ExternalName => {
                Service::create_external(&namespace, self.service.name)?;
                service_port(pods[0].port)
            }
            Route::UrlWithName => {
                Target::Url(format!("{}:{}", namespace.external_name(), pods[0].port))
            }
            Route::UrlWithAddress => Target::Url(pods[0].endpoint().to_string()),
            Route::UrlOnLoopback => Target::Url(format!("127.0.0.1:{}", pods[0].port)),
        };
        let webhook = Webhook::create(&namespace, name, &target, self.webhook.clone())?;
        if let Some(service) = &service {
            service.wait_until_routed(NodeId::Cp)?;
        }
        wait::sleep_until(usable_at);
        Ok(Installed {
            namespace,
            route: self.route,
            pods,
            service,
            target,
            webhook,
        })
    }
}

pub struct Installed<'a> {
    pub namespace: Namespace<'a>,
    pub route: Route,
    pub pods: Vec<Pod<'a>>,
    pub service: Option<Service<'a>>,
    pub target: Target,
    pub webhook: Webhook<'a>,
}

impl<'a> Installed<'a> {
    pub fn backend(&self) -> &str {
        &self.webhook.backend
    }

    pub fn service(&self) -> &Service<'a> {
        self.service.as_ref().expect("this route has a ClusterIP")
    }

    /// Where the API server's calls can arrive at `pod`.
    pub fn endpoint_of(&self, pod: &Pod) -> Option<SocketAddr> {
        let address = match self.route {
            Route::MissingService | Route::MissingPort => return None,
            Route::UrlOnLoopback => Family::V4.loopback(),
            Route::Service => {
                let dialed = self.service().address().ip();
                *pod.addresses
                    .iter()
                    .find(|ip| ip.is_ipv4() == dialed.is_ipv4())?
            }
            Route::ExternalName | Route::UrlWithName | Route::UrlWithAddress => pod.addresses[0],
        };
        Some(SocketAddr::new(address, pod.port))
    }

    pub fn endpoints(&self) -> Vec<SocketAddr> {
        self.pods
            .iter()
            .filter_map(|pod| self.endpoint_of(pod))
            .collect()
    }

    /// Passes a change of `pods` on to the Service, and waits for kube-proxy.
    pub fn sync_endpoints(&mut self) -> Result<()> {
        let service = self.service.as_mut().expect("this route has a ClusterIP");
        service.set_endpoints(&self.pods)?;
        service.wait_until_routed(NodeId::Cp)
    }
}
