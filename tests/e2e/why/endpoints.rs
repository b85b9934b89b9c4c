//! Answers by endpoint, and over time.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::relay::Link;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::workload::{PodSpec, Program, Reply, Tls};

use super::ask::{Asker, make_long_ready};
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, fails, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests!(on(Mode::Iptables, Pace::Asking):
        one_dead_replica_of_two_is_degraded,
        a_failed_dial_is_not_a_failed_call,
        the_network_policies_of_a_dropping_node_are_named,
        a_healed_fault_is_recovered_and_a_probe_heals_nothing,
        a_pod_with_no_listener_is_broken_before_anybody_calls,
    );
    tests.extend(tests!(on(Mode::Iptables, Pace::Timed): a_probe_from_afar_names_the_same_cause));
    let strangers = |mode| tests!(on(mode, Pace::Asking): other_clients_raise_nothing);
    tests.extend(
        [Mode::Iptables, Mode::Vxlan]
            .into_iter()
            .flat_map(strangers),
    );
    tests
}

fn two_replicas<'a>(
    cluster: &'a Cluster,
    name: &str,
    second: impl Into<Program>,
) -> Result<Installed<'a>> {
    let pods = [
        PodSpec::new(Tls::default()),
        PodSpec::new(second).of("webhook", "b").on(NodeId::Worker2),
    ];
    let installed = cluster.install(name, &Setup::with_pods(pods))?;
    installed.pods.iter().try_for_each(make_long_ready)?;
    Ok(installed)
}

fn one_dead_replica_of_two_is_degraded(cluster: &Cluster) -> Result<()> {
    let installed = two_replicas(cluster, "one-of-two", Program::Idle)?;
    let replies = (0..30).map(|_| installed.webhook.call(Handler::AllowAndClose));
    let replies = replies.collect::<Result<Vec<_>>>()?;
    let worked = replies
        .iter()
        .filter(|reply| matches!(reply, Reply::Allowed(_)))
        .count();
    ensure!(
        (1..30).contains(&worked),
        "some calls should work and some fail: {replies:?}"
    );
    for asker in [
        Asker::with_all_agents(cluster)?,
        Asker::without_control_plane(cluster)?,
    ] {
        let answer = asker.ask(&["one-of-two"])?;
        answer.is("degraded", &["not_listening"])?;
        let endpoints = answer.backend["endpoints"].as_array().into_iter().flatten();
        let endpoints: Vec<_> = endpoints
            .map(|at| json!([at["pod"], at["status"], at["cause"]]))
            .collect();
        ensure_eq!(
            endpoints,
            [
                json!(["webhook-7d9f-a", "healthy", null]),
                json!(["webhook-7d9f-b", "broken", "not_listening"])
            ]
        );
    }
    Ok(())
}

fn a_failed_dial_is_not_a_failed_call(cluster: &Cluster) -> Result<()> {
    let installed = two_replicas(cluster, "dials", Tls::default())?;
    Fault::NetworkDrops.inject(&installed.pods[1])?;
    // The path probe is a dial of the API server's that no call waits for.
    let asker = Asker::with_all_agents(cluster)?;
    asker
        .ask(&["dials", "--probe"])?
        .is("degraded", &["dropped_in_network"])?
        .says("summary", &["worker2"])?;
    asker
        .ask(&["dials"])?
        .is("degraded", &["dropped_in_network"])?
        .says("evidence", &["A failed dial is not a failed call"])?;
    Ok(())
}

/// The API server dials late, so the probe gives up before that dial has settled.
fn a_probe_from_afar_names_the_same_cause(cluster: &Cluster) -> Result<()> {
    for lag in [150, 400] {
        let name = format!("afar-{lag}");
        let installed = cluster.install(&name, &Setup::default())?;
        Fault::NetworkDrops.inject(&installed.pods[0])?;
        let mut asker = Asker::with_all_agents(cluster)?;
        let _link = asker
            .desk
            .move_away(Link::lagging(Duration::from_millis(lag)))?;
        asker
            .ask(&[&name, "--probe"])?
            .is("broken", &["dropped_in_network"])
            .with_context(|| format!("with {lag} ms to the API server"))?;
    }
    Ok(())
}

fn the_network_policies_of_a_dropping_node_are_named(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("policies", &Setup::default())?;
    for (name, selector, kind) in [
        ("default-deny", json!({}), "Ingress"),
        (
            "for-others",
            json!({"matchLabels": {"app": "shop"}}),
            "Ingress",
        ),
        ("egress-only", json!({}), "Egress"),
    ] {
        cluster.lab.api.create(&json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": {"namespace": "policies", "name": name},
            "spec": {"podSelector": selector, "policyTypes": [kind]},
        }))?;
    }
    Fault::WebhookNodeDrops.inject(&installed.pods[0])?;
    fails(
        &installed.webhook.call(Handler::Allow)?,
        "context deadline exceeded",
    )?;
    Asker::without_control_plane(cluster)?
        .ask(&["policies"])?
        .is("broken", &["dropped_on_webhook_node"])?
        .says(
            "fix",
            &[
                "TCP port 9443 from 10.10.1.2",
                "the NetworkPolicy default-deny or in a new one",
            ],
        )?;
    Ok(())
}

fn a_healed_fault_is_recovered_and_a_probe_heals_nothing(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("heals", &Setup::default())?;
    let asker = Asker::with_all_agents(cluster)?;
    fails(
        &installed.webhook.call(Handler::Hang)?,
        "context deadline exceeded",
    )?;
    asker
        .ask(&["heals", "--probe"])?
        .is("broken", &["handler_slow"])?;
    asker.ask(&["heals"])?.is("broken", &["handler_slow"])?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    asker.ask(&["heals"])?.is("recovered", &["handler_slow"])?;
    asker.ask(&["heals", "--since=0"])?.is("idle", &[])?;
    Ok(())
}

fn a_pod_with_no_listener_is_broken_before_anybody_calls(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("deaf", &Setup::running(Program::Idle))?;
    make_long_ready(&installed.pods[0])?;
    Asker::with_all_agents(cluster)?
        .ask(&["deaf"])?
        .is("broken", &["not_listening"])?;
    Ok(())
}

fn other_clients_raise_nothing(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("strangers", &Setup::default())?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    let distrusting = Action::Get {
        server_name: "another.lab.test".to_owned(),
        ca: cluster.lab.ca_file(),
    };
    for node in NodeId::ALL {
        for action in [
            Action::Connect,
            Action::ConnectAndReset,
            distrusting.clone(),
        ] {
            let should_work = !matches!(action, Action::Get { .. });
            let client = Config {
                to: installed.pods[0].endpoint(),
                action,
            };
            let finished = client.run_as("scraper", &cluster.lab.node(node).host)?;
            ensure_eq!(finished.status.success(), should_work);
        }
    }
    for asker in [
        Asker::with_all_agents(cluster)?,
        Asker::new(&cluster.lab, [cluster.worker()])?,
    ] {
        asker.ask(&["strangers"])?.is("healthy", &[])?;
    }
    Ok(())
}
