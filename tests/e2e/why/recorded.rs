//! Faults of the objects that no scenario can describe. Their evidence is replayed too.

use anyhow::{Context, Result};
use serde_json::json;
use webhook_trace_lab::cluster::{NodeId, path_of};
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Certificate, Target, Tls, Webhook, WebhookSpec};

use super::ask::{Asker, error_of, make_long_ready, pod_path};
use super::catalog::{Truth, record};
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, fails, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests!(on(Mode::Iptables, Pace::Asking):
        kube_proxy_ignores_the_service,
        the_caller_has_no_route,
        a_headless_service_cannot_be_called,
        an_expired_certificate_is_found_before_anybody_calls,
        a_pod_is_gone_and_its_endpoint_remains,
    );
    tests.extend(tests!(on(Mode::Aggregator, Pace::Asking): an_api_service_is_behind_a_firewall));
    tests
}

fn broken<'a>(cause: &'a str, error: Option<&'a str>) -> Truth<'a> {
    Truth {
        status: "broken",
        cause: Some(cause),
        error,
    }
}

fn exit_code_of_wait(cluster: &Cluster, name: &str) -> Result<Option<i32>> {
    let finished =
        Desk::new(&cluster.lab, [])?.run("wait", &[name, "--timeout=6s", "--stable=0"])?;
    Ok(finished.status.code())
}

fn kube_proxy_ignores_the_service(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("not-routed", &Setup::default())?;
    make_long_ready(&installed.pods[0])?;
    let label =
        json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "other"}}});
    cluster
        .lab
        .api
        .patch("/api/v1/namespaces/not-routed/services/webhook", &label)?;
    let node = &cluster.lab.node(NodeId::Cp).host;
    wait::until("kube-proxy to drop the Service", || {
        Ok(!node
            .sh("iptables-save -t nat")?
            .contains("not-routed/webhook"))
    })?;
    let reply = installed.webhook.call(Handler::Allow)?;
    let truth = broken("service_not_routed", Some(error_of(&reply)?));
    record(cluster, "not-routed", "service-not-routed.iptables", &truth)?
        .says("fix", &["Remove the label"])?;
    // The pod answers the probe, and that heals nothing.
    let probed = Asker::with_all_agents(cluster)?.ask(&["not-routed", "--probe"])?;
    probed.is("broken", &["service_not_routed"])?;
    ensure_eq!(exit_code_of_wait(cluster, "not-routed")?, Some(3));
    Ok(())
}

fn the_caller_has_no_route(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("no-route", &Setup::default())?;
    make_long_ready(&installed.pods[0])?;
    let service = cluster
        .lab
        .api
        .get("/api/v1/namespaces/no-route/services/webhook")?;
    let address = service["spec"]["clusterIP"]
        .as_str()
        .context("no ClusterIP")?;
    let node = &cluster.lab.node(NodeId::Cp).host;
    node.sh(&format!("ip route add throw {address}"))?;
    let reply = installed.webhook.call(Handler::Allow)?;
    let asker = Asker::with_all_agents(cluster)?;
    wait::until("the agent to report a dial that sent nothing", || {
        Ok(asker.ask(&["no-route"])?.causes() == ["endpoint_unroutable"])
    })?;
    let truth = broken("endpoint_unroutable", Some(error_of(&reply)?));
    record(cluster, "no-route", "caller-has-no-route.iptables", &truth)?
        .says("fix", &["Give that node a route"])
        .map(drop)
}

fn a_headless_service_cannot_be_called(cluster: &Cluster) -> Result<()> {
    let (installed, api) = (
        cluster.install("headless", &Setup::default())?,
        &cluster.lab.api,
    );
    let metadata = json!({"namespace": "headless", "name": "bare", "labels": {"kubernetes.io/service-name": "bare"}});
    api.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata,
        "spec": {"clusterIP": "None", "ports": [{"name": "https", "port": 443, "targetPort": 9443}]},
    }))?;
    let mut slice =
        api.get("/apis/discovery.k8s.io/v1/namespaces/headless/endpointslices/webhook-ipv4-0")?;
    slice["metadata"] = metadata;
    api.create(&slice)?;
    let target = Target::Service {
        name: "bare",
        port: 443,
    };
    let webhook = Webhook::create(
        &installed.namespace,
        "bare",
        &target,
        WebhookSpec::default(),
    )?;
    cluster.wait_until_watched(&webhook.backend, &installed.endpoints())?;
    let reply = webhook.call(Handler::Allow)?;
    fails(&reply, "cannot route to service with ClusterIP")?;
    let truth = broken("service_unusable", Some(error_of(&reply)?));
    record(cluster, "bare", "headless-service.iptables", &truth)?;
    ensure_eq!(exit_code_of_wait(cluster, "bare")?, Some(3));
    Ok(())
}

fn an_expired_certificate_is_found_before_anybody_calls(cluster: &Cluster) -> Result<()> {
    let expired = Tls {
        certificate: Certificate::Expired,
        ..Tls::default()
    };
    let _installed = cluster.install("uncalled", &Setup::running(expired))?;
    let asker = Asker::without_control_plane(cluster)?;
    asker
        .ask(&["uncalled"])?
        .is("broken", &["cert_expired"])
        .map(drop)
}

fn a_pod_is_gone_and_its_endpoint_remains(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("left-behind", &Setup::default())?;
    allowed(&installed.webhook.call(Handler::AllowAndClose)?)?;
    installed.pods[0].unplug()?;
    cluster.lab.api.delete(&format!(
        "{}?gracePeriodSeconds=0",
        pod_path(&installed.pods[0])
    ))?;
    let reply = installed.webhook.call(Handler::Allow)?;
    let truth = broken("stale_endpoint", Some(error_of(&reply)?));
    record(cluster, "left-behind", "pod-is-gone.iptables", &truth)?;
    let answer = Asker::without_agents(cluster)?.ask(&["left-behind"])?;
    answer.is("broken", &["stale_endpoint"]).map(drop)
}

fn an_api_service_is_behind_a_firewall(cluster: &Cluster) -> Result<()> {
    const NAME: &str = "v1.walled.lab.test";
    let (installed, api) = (
        cluster.install("walled", &Setup::default())?,
        &cluster.lab.api,
    );
    Fault::NetworkDrops.inject(&installed.pods[0])?;
    let path = path_of(&api.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": NAME},
        "spec": {
            "group": "walled.lab.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "walled", "name": "webhook", "port": 443},
        },
    }))?)?;
    installed.webhook.delete()?;
    wait::until("the API server's check to fail", || {
        Ok(api.get(&path)?["status"]
            .to_string()
            .contains("FailedDiscoveryCheck"))
    })?;
    record(
        cluster,
        NAME,
        "api-service-behind-firewall.aggregator",
        &broken("dropped_in_network", None),
    )?;
    Asker::without_agents(cluster)?
        .ask(&[NAME])?
        .is("broken", &["unexplained"])?
        .says("evidence", &["is not Available"])?;
    api.delete(&path)
}
