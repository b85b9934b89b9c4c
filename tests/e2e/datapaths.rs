//! A mesh's redirect in the pod, and a tunnel that is down. The guests test the other datapaths.

use anyhow::{Result, ensure};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::host::Process;
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::client::Config;
use webhook_trace_lab::roles::mesh_proxy::{self, ISTIO_PORT, LINKERD_PORT};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Outcomes, Setup};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::{Pod, Program, Tls};

use crate::support::{
    Cluster, Pace, Side, Test, allowed, ensure_eq, expect, expect_silence, fails, only, settle,
    tests,
};
use crate::why::ask::{Asker, make_long_ready};

const DEADLINE: &str = "context deadline exceeded";

pub fn tests() -> Vec<Test> {
    let mut tests = tests![on(Mode::Aggregator, Pace::Asking):
        mesh_healthy,
        mesh_refuses_without_its_proxy,
        mesh_closes_without_its_webhook,
        mesh_drop_in_the_pod,
        mesh_drop_on_the_node,
        mesh_drop_in_the_network,
        mesh_slow_handler,
        mesh_traffic_to_another_port_is_not_a_call,
    ];
    tests.extend(tests![alone(Pace::Asking): vxlan_device_down]);
    tests
}

struct Meshed<'a> {
    cluster: &'a Cluster,
    installed: Installed<'a>,
    proxy: Option<Process>,
}

impl<'a> Meshed<'a> {
    fn install(cluster: &'a Cluster, name: &str, program: Program, port: u16) -> Result<Self> {
        let installed = cluster.install(name, &Setup::running(program))?;
        let pod = &installed.pods[0];
        make_long_ready(pod)?;
        pod.host.net.nft(&mesh_proxy::redirect_rules(port))?;
        let mut proxy = pod.host.spawn("proxy", Role::MeshProxy(port).command()?)?;
        proxy.wait_for_output("ready")?;
        Ok(Self {
            cluster,
            installed,
            proxy: Some(proxy),
        })
    }

    fn serving(cluster: &'a Cluster, name: &str) -> Result<Self> {
        Self::install(cluster, name, Tls::default().into(), ISTIO_PORT)
    }

    fn pod(&self) -> &Pod<'a> {
        &self.installed.pods[0]
    }

    fn fails(&self, handler: Handler, error: &'static str) -> Result<()> {
        fails(&self.installed.webhook.call(handler)?, error)
    }

    /// The proxy's own connection to the webhook is counted too, as caller `other`.
    fn expect(&self, caller: &'static str, webhook: &'static str) -> Result<()> {
        settle();
        let (backend, worker) = (self.installed.backend(), self.cluster.worker());
        let dials = expect(&[self.cluster.cp()], backend, Side::Caller, caller)?;
        let labels = [
            ("backend", backend),
            ("side", "webhook"),
            ("caller", "apiserver"),
        ];
        Outcomes(webhook).check(&worker.metrics()?.outcomes(&labels))?;
        for event in worker.events(backend)? {
            if event.caller.kind != "other" {
                ensure_eq!(event.connection, dials[0].connection);
                ensure_eq!(event.endpoint, dials[0].endpoint);
            }
        }
        Ok(())
    }

    /// With every agent, and with none beside the API server.
    fn is(&self, status: &str, causes: &[&str]) -> Result<()> {
        for asker in [Asker::with_all_agents, Asker::without_control_plane] {
            asker(self.cluster)?
                .ask(&[self.installed.backend()])?
                .is(status, causes)?;
        }
        Ok(())
    }
}

fn mesh_healthy(cluster: &Cluster) -> Result<()> {
    for (name, port) in [("istio", ISTIO_PORT), ("linkerd", LINKERD_PORT)] {
        let mesh = Meshed::install(cluster, name, Tls::default().into(), port)?;
        (0..2).try_for_each(|_| allowed(&mesh.installed.webhook.call(Handler::Allow)?))?;
        let outcomes = "established answered answered";
        mesh.expect(outcomes, outcomes)?;
        mesh.is("healthy", &[])?;
    }
    Ok(())
}

fn mesh_refuses_without_its_proxy(cluster: &Cluster) -> Result<()> {
    let mut mesh = Meshed::serving(cluster, "mesh-no-proxy")?;
    mesh.proxy = None;
    mesh.fails(Handler::Allow, "connection refused")?;
    mesh.expect("refused", "refused")
}

fn mesh_closes_without_its_webhook(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::install(cluster, "mesh-no-webhook", Program::Idle, LINKERD_PORT)?;
    mesh.fails(Handler::Allow, "EOF|reset by peer|broken pipe")?;
    mesh.expect("tls_reset|tls_eof", "tls_reset|tls_eof")
}

fn mesh_drop_in_the_pod(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::serving(cluster, "mesh-pod-drops")?;
    let net = &mesh.pod().host.net;
    net.wall("input", &format!("tcp dport {ISTIO_PORT}"))?;
    mesh.fails(Handler::Allow, DEADLINE)?;
    mesh.expect("syn_timeout", "syn_dropped")
}

fn mesh_drop_on_the_node(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::serving(cluster, "mesh-node-drops")?;
    Fault::WebhookNodeDrops.inject(mesh.pod())?;
    mesh.fails(Handler::Allow, DEADLINE)?;
    mesh.expect("syn_timeout", "syn_dropped")?;
    mesh.is("broken", &["dropped_on_webhook_node"])
}

fn mesh_drop_in_the_network(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::serving(cluster, "mesh-network-drops")?;
    Fault::NetworkDrops.inject(mesh.pod())?;
    mesh.fails(Handler::Allow, DEADLINE)?;
    mesh.expect("syn_timeout", "")?;
    mesh.is("broken", &["dropped_in_network"])
}

fn mesh_slow_handler(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::serving(cluster, "mesh-slow")?;
    mesh.fails(Handler::Hang, DEADLINE)?;
    let outcomes = "established request_timeout";
    mesh.expect(outcomes, outcomes)?;
    mesh.is("broken", &["handler_slow"])
}

fn mesh_traffic_to_another_port_is_not_a_call(cluster: &Cluster) -> Result<()> {
    let mesh = Meshed::serving(cluster, "mesh-other-port")?;
    let mut to = mesh.pod().endpoint();
    to.set_port(8080);
    let action = cluster.https_get(&mesh.installed);
    let cp = &cluster.lab.node(NodeId::Cp).host;
    let run = Config { to, action }.run_as("kube-apiserver", cp)?;
    ensure!(!run.status.success(), "nothing listens there: {run}");
    settle();
    let backend = mesh.installed.backend();
    expect_silence(cluster.worker(), backend, Side::Webhook)?;
    let status = cluster.worker().backend_status(backend)?;
    ensure!(status["losses"][0].is_null(), "{status}");
    Ok(())
}

/// The node then rejects the outer packet, which says nothing of the webhook's port.
fn vxlan_device_down(_: &Site) -> Result<()> {
    // Every pod of the node is cut off, so this takes a cluster of its own.
    let cluster = Cluster::start("vxlan-down", Mode::Vxlan.options())?;
    let installed = cluster.install("tunnel-down", &Setup::default())?;
    make_long_ready(&installed.pods[0])?;
    let (worker, backend) = (cluster.worker(), installed.backend());
    wait::until("the status to name the datapath", || {
        Ok(worker.status()?["datapaths"][0]["kind"] == "vxlan")
    })?;
    let node = cluster.lab.node(NodeId::Worker1);
    node.host.net.ip("link set vxlan0 down")?;
    fails(&installed.webhook.call(Handler::Allow)?, DEADLINE)?;
    expect(&[cluster.cp()], backend, Side::Caller, "syn_timeout")?;
    let events = expect(&[worker], backend, Side::Webhook, "syn_dropped")?;
    let dropped = only(&events, "syn_dropped")?;
    ensure_eq!(dropped.drop_reason.as_deref(), Some("NO_SOCKET"));
    ensure!(dropped.line.contains(r#""tunnel":"vxlan""#), "{dropped:?}");
    for asker in [Asker::with_all_agents, Asker::without_control_plane] {
        asker(&cluster)?
            .ask(&[backend])?
            .is("broken", &["dropped_on_webhook_node"])?
            .says("fix", &["VXLAN"])?;
    }
    Ok(())
}
