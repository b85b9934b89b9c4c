//! `why` with no name, on a cluster as people have one. The manual shows what this records.

use std::fs;
use std::thread::scope;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::shapes::SHAPES;
use webhook_trace_lab::scenario::{Installed, Mode};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::workload::{Namespace, Reply};

use super::ask::{Asker, make_long_ready};
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, recordings};

/// Those behind the security group.
const WALLED: [&str; 9] = [
    "load-balancer",
    "gatekeeper-system",
    "ingress-nginx",
    "istio-system",
    "kyverno",
    "kyverno-cleanup",
    "linkerd",
    "metallb-system",
    "opentelemetry",
];

pub fn tests() -> Vec<Test> {
    let name = "why::recorded::sixteen_backends";
    vec![Test::alone(Pace::Asking, name, sixteen_backends)]
}

fn sixteen_backends(_: &Site) -> Result<()> {
    let cluster = Cluster::start("sixteen", Mode::Iptables.options())?;
    let lab = &cluster.lab;
    Namespace::create(lab, "shop")?;
    let meshed = json!({"metadata": {"labels": {"istio-injection": "enabled"}}});
    lab.api.patch("/api/v1/namespaces/shop", &meshed)?;
    let nodes = [NodeId::Worker1, NodeId::Worker2].into_iter().cycle();
    let all = scope(|scope| {
        let installs = SHAPES.iter().zip(nodes).map(|(shape, node)| {
            let cluster = &cluster;
            scope.spawn(move || {
                let installed = cluster.install(shape.name(), &shape.setup(node)?)?;
                make_long_ready(&installed.pods[0])?;
                for handler in [Handler::Allow, Handler::Allow, Handler::AllowAndClose] {
                    allowed(&installed.webhook.call(handler)?)?;
                }
                Ok(installed)
            })
        });
        let installs: Vec<_> = installs.collect();
        let done = installs.into_iter().map(|it| it.join().expect("no panic"));
        done.collect::<Result<Vec<_>>>()
    })?;

    let healthy = as_installed(&cluster, &all, || ask(&cluster, "healthy", &[]))?;
    ensure!(
        healthy.starts_with("16 backends")
            && healthy.contains("No write is blocked")
            && healthy.lines().count() <= 25,
        "{healthy}"
    );

    let is_walled = |it: &&Installed| WALLED.contains(&it.namespace.name.as_str());
    let walled: Vec<_> = all.iter().filter(is_walled).collect();
    for installed in &walled {
        Fault::NetworkDrops.inject(&installed.pods[0])?;
    }
    scope(|scope| {
        let calls = walled
            .iter()
            .map(|it| scope.spawn(|| it.webhook.call(Handler::Allow)));
        calls.collect::<Vec<_>>().into_iter().try_for_each(|call| {
            let reply = call.join().expect("no panic")?;
            ensure!(!matches!(reply, Reply::Allowed(_)), "{reply:?}");
            Ok(())
        })
    })?;
    let (firewall, top) = as_installed(&cluster, &all, || {
        let (one, firewall) = scope(|scope| {
            let one = scope.spawn(|| ask(&cluster, "one-backend", &["ingress-nginx"]));
            let firewall = ask(&cluster, "firewall", &[]);
            (one.join().expect("no panic"), firewall)
        });
        one?;
        let asker = Asker::with_all_agents(&cluster)?;
        let top = asker
            .desk
            .top(&[], (80, 24))?
            .wait_for(&["9 share one cause, dropped in network"])?;
        Ok((firewall?, top))
    })?;
    ensure!(
        firewall.contains("9 backends fail for one reason") && firewall.lines().count() <= 60,
        "{firewall}"
    );
    ensure_eq!(firewall.matches("  Fix ").count(), 1);
    for pod in walled.iter().map(|it| &it.pods[0]) {
        let (port, address) = (format!("TCP {} ", pod.port), pod.addresses[0].to_string());
        let mut rows = firewall.lines().filter(|line| line.contains(&port));
        ensure!(
            rows.any(|row| row.contains(&address)),
            "{address} lacks {port}: {firewall}"
        );
    }
    let rows = top.lines().filter(|line| line.contains('▸'));
    let names: std::collections::BTreeSet<_> = rows
        .filter_map(|row| row.split_once('▸')?.1.split_whitespace().nth(1))
        .collect();
    ensure!(names.len() == 16, "{top}");
    Ok(())
}

/// Calls are made to one webhook at a time, and questions asked of the charts' own rules.
fn as_installed<T>(
    cluster: &Cluster,
    all: &[Installed],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let shapes = SHAPES.iter().zip(all);
    let undos = shapes.map(|(shape, installed)| shape.apply(&cluster.lab, installed));
    let undos = undos.collect::<Result<Vec<_>>>()?;
    let result = work();
    for (installed, undo) in all.iter().zip(undos) {
        cluster.lab.api.patch(&installed.webhook.path, &undo)?;
    }
    result
}

fn ask(cluster: &Cluster, recording: &str, args: &[&str]) -> Result<String> {
    let saved = cluster.lab.site.dir.join(format!("{recording}.json"));
    let saved = saved.to_str().context("the path is not text")?;
    let finished = Asker::with_all_agents(cluster)?.run(&[args, &["--save", saved]].concat())?;
    let mut evidence: Value =
        serde_json::from_slice(&fs::read(saved).context(finished.to_string())?)?;
    // The path of this run's kubeconfig means nothing elsewhere.
    evidence["kubectl_flags"] = json!(["--context=lab"]);
    recordings::keep(&format!("cluster/{recording}"), &evidence)?;
    Ok(finished.stdout)
}
