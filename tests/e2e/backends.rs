//! Backends that are shared, renamed, or called for something other than admission.

use std::net::SocketAddr;
use std::thread::sleep;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::{NodeId, path_of};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{HOSTS_CACHE, Mode, Route, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{
    Kind, Namespace, Pod, PodSpec, Program, Service, ServiceSpec, Target, Tls, Webhook, WebhookSpec,
};

use crate::support::{Cluster, Pace, Side, Test, ensure_eq, expect, fails, only, tests};

const REFUSED: &str = "connection refused";
const TARGET: Target = Target::Service {
    name: "webhook",
    port: 443,
};

pub fn tests() -> Vec<Test> {
    let groups = [
        tests![on(Mode::Iptables, Pace::Crowd): configurations_share_a_service, one_pod_behind_two_services],
        tests![on(Mode::Iptables, Pace::Lingering): url_is_resolved_again],
        tests![on(Mode::Iptables, Pace::Heavy): conversion_webhook],
        tests![on(Mode::Aggregator, Pace::Crowd): api_service],
    ];
    groups.into_iter().flatten().collect()
}

fn configurations_share_a_service(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("shared", &Setup::running(Program::Idle))?;
    let spec = WebhookSpec {
        kind: Kind::Mutating,
        failure_policy: "Ignore",
        ..WebhookSpec::default()
    };
    let second = Webhook::create(&installed.namespace, "shared-too", &installed.target, spec)?;
    let backend = installed.backend();
    let sides = [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ];
    for (agent, _) in sides {
        wait::until("backend_info for both configurations", || {
            Ok(agent
                .metrics()?
                .series("backend_info", &[("backend", backend)])
                .len()
                == 2)
        })?;
    }
    fails(&installed.webhook.call(Handler::Allow)?, REFUSED)?;
    for (agent, side) in sides {
        let events = expect(&[agent], backend, side, "refused")?;
        let mut webhooks = only(&events, "refused")?.webhooks.clone();
        webhooks.sort_by_key(|webhook| webhook["kind"].to_string());
        ensure_eq!(
            webhooks,
            [second.attribution(), installed.webhook.attribution()]
        );
    }
    Ok(())
}

fn one_pod_behind_two_services(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("two-services", &Setup::running(Program::Idle))?;
    let spec = ServiceSpec {
        name: "alias",
        ..ServiceSpec::default()
    };
    let service = Service::create(&installed.namespace, spec, &installed.pods)?;
    let target = Target::Service {
        name: "alias",
        port: 443,
    };
    let alias = Webhook::create(
        &installed.namespace,
        "two-services-alias",
        &target,
        WebhookSpec::default(),
    )?;
    service.wait_until_routed(NodeId::Cp)?;
    cluster.wait_until_watched(&alias.backend, &installed.endpoints())?;

    for webhook in [&installed.webhook, &alias] {
        fails(&webhook.call(Handler::Allow)?, REFUSED)?;
    }
    for webhook in [&installed.webhook, &alias] {
        // The caller's side knows the ClusterIP, and so which of the two was meant.
        let events = expect(&[cluster.cp()], &webhook.backend, Side::Caller, "refused")?;
        let refusal = only(&events, "refused")?;
        ensure_eq!(refusal.webhooks, [webhook.attribution()]);
        // The pod's side cannot know. Whichever backend it picks, it must not omit this webhook.
        wait::until(&format!("worker1 to name {}", webhook.name), || {
            let seen = cluster
                .worker()
                .events_where(|event| event.connection == refusal.connection)?;
            Ok(seen
                .iter()
                .any(|event| event.webhooks.contains(&webhook.attribution())))
        })?;
    }
    Ok(())
}

fn url_is_resolved_again(cluster: &Cluster) -> Result<()> {
    let setup = Setup {
        route: Route::UrlWithName,
        ..Setup::running(Program::Idle)
    };
    let installed = cluster.install("moving-url", &setup)?;
    let backend = installed.backend();
    ensure_eq!(backend, "moving-url.lab.test:9443");
    fails(&installed.webhook.call(Handler::Allow)?, REFUSED)?;

    let moved = Pod::start(
        &installed.namespace,
        PodSpec::new(Program::Idle).of("webhook", "b"),
    )?;
    cluster
        .lab
        .set_name(&installed.namespace.external_name(), moved.addresses[0])?;
    sleep(HOSTS_CACHE);
    cluster.wait_until_watched(backend, &[moved.endpoint()])?;
    fails(&installed.webhook.call(Handler::Allow)?, REFUSED)?;

    let events = expect(&[cluster.cp()], backend, Side::Caller, "refused refused")?;
    let dialed: Vec<SocketAddr> = events.iter().filter_map(|event| event.dialed).collect();
    ensure_eq!(dialed, [installed.pods[0].endpoint(), moved.endpoint()]);
    Ok(())
}

/// A Service with one pod in which nothing listens.
fn dead_service<'a>(cluster: &'a Cluster, name: &str) -> Result<(Namespace<'a>, Pod<'a>)> {
    let namespace = Namespace::create(&cluster.lab, name)?;
    let pod = Pod::start(&namespace, PodSpec::new(Program::Idle))?;
    let service = Service::create(
        &namespace,
        ServiceSpec::default(),
        std::slice::from_ref(&pod),
    )?;
    service.wait_until_routed(NodeId::Cp)?;
    Ok((namespace, pod))
}

fn names(webhooks: &[Value], kind: &str, object: &str) -> bool {
    matches!(webhooks, [webhook] if webhook["kind"] == kind && webhook["configuration"] == object)
}

fn conversion_webhook(cluster: &Cluster) -> Result<()> {
    const NAME: &str = "widgets.conversion.lab.test";
    let (namespace, mut pod) = dead_service(cluster, "conversion")?;
    let version = |name, storage| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    cluster.lab.api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {
            "group": "conversion.lab.test", "scope": "Cluster",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version("v1", true), version("v2", false)],
            "conversion": {"strategy": "Webhook", "webhook": {
                "conversionReviewVersions": ["v1"], "clientConfig": TARGET.client_config(&namespace),
            }},
        },
    }))?;
    let backend = TARGET.backend(&namespace);
    let start = |node| cluster.extra_agent(node, &["--conversion-webhooks"]);
    let sides = [
        (start(NodeId::Cp)?, Side::Caller),
        (start(NodeId::Worker1)?, Side::Webhook),
    ];
    for (agent, _) in &sides {
        agent.wait_until_watching(&backend, &[pod.endpoint()])?;
    }

    let widget = json!({"apiVersion": "conversion.lab.test/v2", "kind": "Widget", "metadata": {"name": "w"}});
    let convert = || {
        cluster.lab.api.request(
            "POST",
            "/apis/conversion.lab.test/v2/widgets",
            Some(&widget),
        )
    };
    let refused = wait::some("the CRD to be served", || {
        Ok(Some(convert()?).filter(|r| r.code != 404))
    })?;
    ensure!(
        refused.body.contains("conversion webhook") && refused.body.contains(REFUSED),
        "{}",
        refused.body
    );
    pod.run(Tls::default())?;
    ensure_eq!(convert()?.code, 201);

    for (agent, side) in &sides {
        // One write is converted several times.
        for event in expect(&[agent], &backend, *side, "refused+ established+ answered+")? {
            ensure!(names(&event.webhooks, "conversion", NAME), "{event:?}");
        }
    }
    ensure!(
        cluster.cp().endpoints(&backend)?.is_none(),
        "it is traced without --conversion-webhooks"
    );
    Ok(())
}

fn api_service(cluster: &Cluster) -> Result<()> {
    const NAME: &str = "v1.aggregated.lab.test";
    let api = &cluster.lab.api;
    let (namespace, pod) = dead_service(cluster, "aggregated")?;
    let path = path_of(&api.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": NAME},
        "spec": {
            "group": "aggregated.lab.test", "version": "v1",
            "groupPriorityMinimum": 100, "versionPriority": 100,
            "caBundle": cluster.lab.ca.bundle(),
            "service": {"namespace": namespace.name, "name": "webhook", "port": 443},
        },
    }))?)?;
    let backend = TARGET.backend(&namespace);
    cluster.wait_until_watched(&backend, &[pod.endpoint()])?;
    // The API server dials by itself, to check the APIService, and again after any change to it.
    api.patch(&path, &json!({"spec": {"versionPriority": 101}}))?;
    wait::until("the API server's check to be refused", || {
        Ok(api.get(&path)?["status"].to_string().contains(REFUSED))
    })?;
    for (agent, side) in [
        (cluster.cp(), Side::Caller),
        (cluster.worker(), Side::Webhook),
    ] {
        for event in expect(&[agent], &backend, side, "refused+")? {
            ensure!(names(&event.webhooks, "apiservice", NAME), "{event:?}");
        }
    }
    api.delete(&path)
}
