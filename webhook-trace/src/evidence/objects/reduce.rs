//! Takes from each object only what a diagnosis needs, so that nothing else can be saved.

use k8s_openapi::{
    api::{
        core::v1::{
            Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus,
            Probe, Service,
        },
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

use crate::model::{Budget, PodFacts, PolicyFacts, ProxySettings, ServiceFacts};

pub fn service(service: &Service, endpoints_known: bool) -> ServiceFacts {
    let spec = service.spec.clone().unwrap_or_default();
    let ports = spec.ports.iter().flatten().filter(|port| {
        port.protocol
            .as_deref()
            .is_none_or(|protocol| protocol == "TCP")
    });
    let ports = ports.filter_map(|port| {
        let target = match &port.target_port {
            Some(IntOrString::String(name)) => name.clone(),
            Some(IntOrString::Int(number)) => number.to_string(),
            None => port.port.to_string(),
        };
        Some((port.port.try_into().ok()?, target))
    });
    ServiceFacts {
        labels: service.labels().clone(),
        ports: ports.collect(),
        selector: spec.selector.unwrap_or_default(),
        external_name: spec
            .external_name
            .filter(|_| spec.type_.as_deref() == Some("ExternalName")),
        endpoints_known,
    }
}

pub fn policy(policy: &NetworkPolicy) -> PolicyFacts {
    let spec = policy.spec.clone().unwrap_or_default();
    PolicyFacts {
        name: policy.name_any(),
        pod_selector: spec.pod_selector.unwrap_or_default(),
        ingress: spec
            .policy_types
            .is_none_or(|types| types.iter().any(|kind| kind == "Ingress")),
        rules: spec.ingress.unwrap_or_default(),
    }
}

pub fn budget(budget: &PodDisruptionBudget) -> Budget {
    let pods = budget.status.as_ref().map(|it| it.expected_pods);
    Budget {
        name: budget.name_any(),
        namespace: budget.namespace(),
        spec: budget.spec.clone().unwrap_or_default(),
        pods: pods.and_then(|it| it.try_into().ok()).filter(|it| *it > 0),
    }
}

pub fn pod(pod: &Pod) -> PodFacts {
    let spec = pod.spec.clone().unwrap_or_default();
    let status = pod.status.clone().unwrap_or_default();
    let containers = || spec.containers.iter();
    let created = pod.creation_timestamp().map(|time| time.0);
    let ready = condition(&status, "Ready", "True");
    let addresses = status.pod_ips.iter().flatten().map(|address| &address.ip);
    let addresses = status.pod_ip.iter().chain(addresses);
    let mut addresses: Vec<_> = addresses.flat_map(|ip| ip.parse()).collect();
    addresses.dedup();
    let ports = containers().flat_map(|container| container.ports.iter().flatten());
    let ports = ports.filter_map(|port| {
        let name = port.name.clone().unwrap_or_default();
        Some((port.container_port.try_into().ok()?, name))
    });
    let images = containers().filter_map(|container| container.image.as_deref());
    let readiness =
        |container: &Container| probed_port(container, container.readiness_probe.as_ref()?);
    let restarts = statuses(&status).flat_map(|container| container.restart_count.try_into());
    let exits = statuses(&status).filter_map(|container| Some((container, last_exit(container)?)));
    let (restarted, exit) = exits.max_by_key(|(_, exit)| &exit.finished_at).unzip();
    let running = restarted.and_then(|container| container.state.as_ref()?.running.as_ref());
    let runtime = spec.runtime_class_name.as_deref();
    PodFacts {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        workload: workload(pod),
        labels: pod.labels().clone(),
        images: images.map(repository).collect(),
        node: spec.node_name.clone(),
        addresses,
        host_network: spec.host_network == Some(true),
        sandboxed: runtime.is_some_and(|class| !matches!(class, "runc" | "crun" | "nvidia")),
        created,
        ready_since: ready.and_then(|ready| {
            ready
                .last_transition_time
                .as_ref()
                .map(|time| time.0)
                .or(created)
        }),
        trouble: trouble(pod, &status),
        restarts: restarts.fold(0, u32::saturating_add),
        last_exit: exit.and_then(|exit| exit.reason.clone()),
        last_exit_code: exit.map(|exit| exit.exit_code),
        last_exit_at: exit.and_then(|exit| Some(exit.finished_at.as_ref()?.0)),
        restarted_at: running.and_then(|running| Some(running.started_at.as_ref()?.0)),
        ports: ports.collect(),
        readiness_ports: containers().filter_map(readiness).collect(),
        plain_ports: containers().flat_map(plain_ports).collect(),
        has_readiness_probe: containers().any(|it| it.readiness_probe.is_some()),
        replicas: None,
    }
}

fn statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = status.init_container_statuses.iter();
    init.chain(&status.container_statuses).flatten()
}

/// An init container that has done its work has not died.
fn last_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let current = container
        .state
        .as_ref()
        .and_then(|it| it.terminated.as_ref());
    let failed = current.filter(|exit| exit.exit_code != 0);
    failed.or_else(|| container.last_state.as_ref()?.terminated.as_ref())
}

fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == kind && condition.status == value)
}

fn trouble(pod: &Pod, status: &PodStatus) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("Terminating".to_owned());
    }
    statuses(status)
        .find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.clone())
        .or_else(|| condition(status, "PodScheduled", "False")?.reason.clone())
        .or_else(|| status.phase.clone().filter(|phase| phase != "Running"))
}

fn plain_ports(container: &Container) -> impl Iterator<Item = u16> {
    let probes = [
        &container.readiness_probe,
        &container.liveness_probe,
        &container.startup_probe,
    ];
    let plain = probes
        .into_iter()
        .flatten()
        .filter(|probe| match &probe.http_get {
            Some(get) => get.scheme.as_deref() != Some("HTTPS"),
            None => probe.grpc.is_some(),
        });
    plain.filter_map(|probe| probed_port(container, probe))
}

/// A Deployment names its `ReplicaSet` after itself and the hash in its pods' label.
fn workload(pod: &Pod) -> Option<String> {
    let owners = pod.owner_references();
    let owner = owners
        .iter()
        .find(|owner| owner.controller == Some(true))
        .or(owners.first())?;
    let hash = pod
        .labels()
        .get("pod-template-hash")
        .filter(|_| owner.kind == "ReplicaSet");
    Some(
        match hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}"))) {
            Some(deployment) => format!("deployment/{deployment}"),
            None => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
        },
    )
}

fn repository(image: &str) -> String {
    let name = image.split('@').next().unwrap_or_default();
    name.rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(name, |(repository, _)| repository)
        .to_owned()
}

fn probed_port(container: &Container, probe: &Probe) -> Option<u16> {
    let port = probe
        .http_get
        .as_ref()
        .map(|get| &get.port)
        .or(probe.tcp_socket.as_ref().map(|socket| &socket.port));
    let number = match port {
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            container
                .ports
                .iter()
                .flatten()
                .find(|port| port.name.as_ref() == Some(name))?
                .container_port
        }
        None => probe.grpc.as_ref()?.port,
    };
    number.try_into().ok()
}

/// The only argument that is ever read. Unknown for a pod that shows no flags.
pub fn aggregator_routing(api_server: &Pod) -> Option<bool> {
    let containers = api_server.spec.iter().flat_map(|spec| &spec.containers);
    let words = containers.flat_map(|it| it.command.iter().chain(&it.args).flatten());
    let flags: Vec<_> = words.filter_map(|word| word.strip_prefix("--")).collect();
    let is_on = flags.iter().any(|&flag| {
        matches!(
            flag,
            "enable-aggregator-routing" | "enable-aggregator-routing=true"
        )
    });
    let shows_flags = flags.iter().any(|flag| flag.starts_with("etcd-servers"));
    (is_on || shows_flags).then_some(is_on)
}

/// The only environment values that are ever read.
pub fn proxy(api_server: &Pod) -> Option<ProxySettings> {
    let variables = || {
        api_server
            .spec
            .iter()
            .flat_map(|spec| &spec.containers)
            .flat_map(|container| container.env.iter().flatten())
    };
    let value = |name: &str| {
        let named = |name: &str| {
            variables()
                .find(|variable| variable.name == name)?
                .value
                .clone()
                .filter(|value| !value.is_empty())
        };
        named(&name.to_uppercase()).or_else(|| named(name))
    };
    let no_proxy = value("no_proxy").unwrap_or_default();
    let exempt: Vec<_> = no_proxy
        .split(',')
        .map(|entry| entry.rsplit('@').next().unwrap_or_default())
        .collect();
    Some(ProxySettings {
        https_proxy: without_credentials(&value("https_proxy")?),
        no_proxy: exempt.join(","),
    })
}

/// Keeps the scheme, host and port. A password may hold any character, `@` and `/` too.
fn without_credentials(url: &str) -> String {
    let schemes = ["http://", "https://", "socks5://", "socks5h://"];
    let scheme = schemes
        .into_iter()
        .find(|scheme| url.starts_with(scheme))
        .unwrap_or_default();
    let host = url[scheme.len()..].rsplit('@').next().unwrap_or_default();
    format!(
        "{scheme}{}",
        host.split(['/', '?', '#']).next().unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_loses_its_credentials() {
        for (url, kept) in [
            ("http://me:p@ss/w0rd@proxy:3128/", "http://proxy:3128"),
            ("me:secret@proxy:3128", "proxy:3128"),
            ("me:a://b@proxy", "proxy"),
            ("https://proxy/?token=secret", "https://proxy"),
        ] {
            assert_eq!(without_credentials(url), kept);
        }
    }

    #[test]
    fn an_image_loses_its_tag_and_keeps_its_registrys_port() {
        assert_eq!(repository("reg:5000/a/b:1.2@sha256:00"), "reg:5000/a/b");
        assert_eq!(repository("reg:5000/a/b"), "reg:5000/a/b");
    }
}
