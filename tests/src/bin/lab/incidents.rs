//! Five outages as they were reported in public, and a healthy webhook, all being called.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use webhook_trace_lab::agent::Agent;
use webhook_trace_lab::cluster::Lab;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::programs;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup, catalog};
use webhook_trace_lab::workload::{PodState, Program, Tls};

/// The calls end by themselves after this long.
const LONGEST_RUN: Duration = Duration::from_mins(30);
const PAUSE: Duration = Duration::from_millis(400);

/// A name, a scenario of the catalog, and what is wrong.
const CAST: [(&str, &str, &str); 8] = [
    ("cert-manager", "healthy", "works"),
    (
        "tyk",
        "broad-selector",
        "has a Service that also selects two other operators",
    ),
    (
        "load-balancer",
        "ready-too-early",
        "keeps turning Ready before it listens",
    ),
    (
        "app-mesh",
        "ready-too-early",
        "was called in the second after its install",
    ),
    (
        "ingress-nginx",
        "security-group",
        "is behind a security group",
    ),
    ("istio", "security-group", "is behind it too"),
    ("vault", "security-group", "and so is this one"),
    (
        "gatekeeper",
        "dead-endpoint-ignored",
        "gates every write, and its pod is gone",
    ),
];

/// Calls `watch` once every outage has begun. The calls go on until it returns.
pub fn stage(watch: impl FnOnce(&Desk) -> Result<()>) -> Result<()> {
    programs::product()?;
    println!("Starting etcd, kube-apiserver and kube-proxy on three nodes made of namespaces...");
    let lab = Lab::start("demo", Mode::Iptables.options())?;
    println!("Starting a webhook-trace agent on each node...");
    let agents = Agent::start_everywhere(&lab, &[])?;
    println!("Installing {} webhooks:", CAST.len());
    let cast = CAST.map(|(name, scenario, story)| {
        println!("  {name:15} {story}");
        let mut setup = catalog::named(scenario)?.setup;
        // Beside the host-network pod of the report, two on the pod network.
        if let Some((_, port)) = [("istio", 15017), ("vault", 8080)]
            .iter()
            .find(|it| it.0 == name)
        {
            (setup.pods[0].port, setup.pods[0].host_network) = (*port, false);
        }
        install(&lab, &agents, name, &setup)
    });
    let [
        healthy,
        tyk,
        balancer,
        mesh,
        nginx,
        istio,
        vault,
        gatekeeper,
    ] = cast;
    let (istio, vault) = (istio?, vault?);
    let (mut balancer, mut mesh, nginx, gatekeeper) = (balancer?, mesh?, nginx?, gatekeeper?);
    for _ in 0..3 {
        mesh.webhook.call(Handler::Allow)?;
    }
    mesh.pods[0].run(Tls::default())?;
    for walled in [&nginx, &istio, &vault] {
        Fault::NetworkDrops.inject(&walled.pods[0])?;
    }
    Fault::PodVanishes.inject(&gatekeeper.pods[0])?;
    gate_everything(&lab)?;

    let (began, is_over) = (Instant::now(), AtomicBool::new(false));
    let goes_on = || !is_over.load(Ordering::Relaxed) && began.elapsed() < LONGEST_RUN;
    let called = [
        (healthy?, Handler::Allow),
        (tyk?, Handler::AllowAndClose),
        (mesh, Handler::Allow),
        (nginx, Handler::Allow),
        (istio, Handler::Allow),
        (vault, Handler::Allow),
        (gatekeeper, Handler::Allow),
    ];
    thread::scope(|scope| {
        for (installed, handler) in &called {
            scope.spawn(move || {
                while goes_on() && installed.webhook.call(*handler).is_ok() {
                    sleep(PAUSE);
                }
            });
        }
        scope.spawn(|| restart_again_and_again(&mut balancer, goes_on));
        println!("Calling them, until the first calls have timed out...");
        sleep(Duration::from_secs(6));
        let watched = Desk::new(&lab, &agents).and_then(|desk| watch(&desk));
        is_over.store(true, Ordering::Relaxed);
        watched
    })
}

fn install<'a>(lab: &'a Lab, agents: &[Agent], name: &str, setup: &Setup) -> Result<Installed<'a>> {
    let installed = setup.install(lab, name)?;
    for agent in agents {
        agent.wait_until_watching(installed.backend(), &installed.endpoints())?;
    }
    Ok(installed)
}

/// All but the namespaces in which the other webhooks are called.
fn gate_everything(lab: &Lab) -> Result<()> {
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/gatekeeper";
    let mut webhook = lab.api.get(path)?["webhooks"][0].take();
    let others: Vec<_> = CAST
        .iter()
        .map(|(name, ..)| *name)
        .filter(|name| *name != "gatekeeper")
        .collect();
    webhook["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]}]);
    webhook["objectSelector"] = json!({});
    webhook["namespaceSelector"] = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": others}]});
    webhook["timeoutSeconds"] = json!(3);
    lab.api
        .patch(path, &json!({"webhooks": [webhook]}))
        .map(drop)
}

fn restart_again_and_again(installed: &mut Installed, goes_on: impl Fn() -> bool) -> Result<()> {
    let phases = [(Program::Idle, 45), (Tls::default().into(), 15)];
    for (program, seconds) in phases.into_iter().cycle().take_while(|_| goes_on()) {
        installed.pods[0].run(program)?;
        if matches!(program, Program::Idle) {
            installed.pods[0].set_state(PodState::Ready)?;
        }
        let until = Instant::now() + Duration::from_secs(seconds);
        while goes_on() && Instant::now() < until {
            installed.webhook.call(Handler::Allow)?;
            sleep(PAUSE);
        }
    }
    Ok(())
}
