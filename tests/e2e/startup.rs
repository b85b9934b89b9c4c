//! When the agent cannot run, it and `check` say why and what to do, in one message.

use std::fs;
use std::net::TcpListener;

use anyhow::{Result, ensure};
use webhook_trace_lab::agent::Ports;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::{Finished, command};
use webhook_trace_lab::programs;
use webhook_trace_lab::scenario::Mode;
use webhook_trace_lab::site::Site;

use crate::support::{Cluster, LoneNode, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests![alone(Pace::Crowd):
        check_passes_on_a_fit_node,
        no_root,
        no_cap_bpf,
        no_cap_perfmon,
        no_cap_net_admin,
        no_btf,
        cgroup_v1_only,
        missing_kubeconfig,
        malformed_kubeconfig,
        event_port_in_use,
        metrics_port_in_use,
    ];
    tests.extend(tests![on(Mode::Iptables, Pace::Heavy): forbidden_watch]);
    tests
}

/// `cause` must all be in the message, and one of `remedy`.
fn ensure_explained(run: &Finished, cause: &[&str], remedy: &[&str]) -> Result<()> {
    ensure!(
        run.status.code().is_some_and(|code| code != 0),
        "it did not fail cleanly: {run}"
    );
    let text = run.stderr.to_lowercase();
    ensure!(
        !text.contains("panicked") && !text.contains("backtrace"),
        "{run}"
    );
    ensure!(
        text.lines()
            .filter(|line| line.starts_with("error"))
            .count()
            == 1,
        "not one message: {run}"
    );
    ensure!(
        text.lines().count() <= 8,
        "too long to be one message: {run}"
    );
    let has = |word: &&str| text.contains(&word.to_lowercase());
    ensure!(cause.iter().all(has), "it does not name {cause:?}: {run}");
    ensure!(
        remedy.iter().any(has),
        "it suggests none of {remedy:?}: {run}"
    );
    Ok(())
}

/// Runs `agent` and `check` on a node that `prepare` has spoiled, behind the words of `wrapper`.
fn unfit_node(
    site: &Site,
    prepare: &str,
    wrapper: &str,
    cause: &str,
    remedy: &[&str],
) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    node.0.host.sh(prepare)?;
    // The checkout may be closed to other users.
    let product = site.dir.join("webhook-trace");
    programs::copy(&programs::product()?, &product)?;
    let launch = || {
        let mut launch = command("env");
        launch.args(wrapper.split_whitespace()).arg(&product);
        launch
    };

    let mut agent = launch();
    agent.args(
        node.agent_command(&[("any", "127.0.0.1:8443".parse()?)])?
            .get_args(),
    );
    ensure_explained(&node.0.host.run(agent)?, &[cause], remedy)?;

    let mut check = launch();
    check.arg("check");
    let check = node.0.host.run(check)?;
    ensure!(
        check.status.code() == Some(1) && check.to_string().contains(cause),
        "check: {check}"
    );
    Ok(())
}

fn check_passes_on_a_fit_node(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let mut check = command(programs::product()?);
    check.arg("check");
    let report = node.0.host.run(check)?.success()?;
    ensure!(
        report.contains("BTF") && report.contains("cgroup"),
        "{report}"
    );
    Ok(())
}

fn no_root(site: &Site) -> Result<()> {
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    unfit_node(site, "", nobody, "CAP_BPF", &["root", "sudo"])
}

fn without_capability(site: &Site, capability: &str) -> Result<()> {
    // CAP_SYS_ADMIN stands in for the other three.
    let wrapper = format!("setpriv --inh-caps=-all --bounding-set=-sys_admin,-{capability}");
    let name = format!("CAP_{}", capability.to_uppercase());
    unfit_node(site, "", &wrapper, &name, &["grant", "add", "root"])
}

fn no_cap_bpf(site: &Site) -> Result<()> {
    without_capability(site, "bpf")
}

fn no_cap_perfmon(site: &Site) -> Result<()> {
    without_capability(site, "perfmon")
}

fn no_cap_net_admin(site: &Site) -> Result<()> {
    without_capability(site, "net_admin")
}

fn no_btf(site: &Site) -> Result<()> {
    unfit_node(
        site,
        "mount -t tmpfs none /sys/kernel/btf",
        "",
        "BTF",
        &["CONFIG_DEBUG_INFO_BTF"],
    )
}

fn cgroup_v1_only(site: &Site) -> Result<()> {
    // Such a machine has a tmpfs here, with a directory for each controller.
    let prepare = "umount /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; \
                   mkdir cpu memory";
    unfit_node(site, prepare, "", "cgroup v2", &["mount", "--cgroup"])
}

fn bad_kubeconfig(site: &Site, content: Option<&str>) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let path = site.dir.join("the-kubeconfig");
    content.map_or(Ok(()), |content| fs::write(&path, content))?;
    let mut agent = node.agent_command(&[])?;
    agent.arg("--kubeconfig").arg(path);
    ensure_explained(
        &node.0.host.run(agent)?,
        &["the-kubeconfig"],
        &["--kubeconfig", "--target"],
    )
}

fn missing_kubeconfig(site: &Site) -> Result<()> {
    bad_kubeconfig(site, None)
}

fn malformed_kubeconfig(site: &Site) -> Result<()> {
    bad_kubeconfig(site, Some("clusters: [what"))
}

fn port_in_use(site: &Site, address: std::net::SocketAddr, flag: &str) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _taken = node.0.host.net.enter(|| Ok(TcpListener::bind(address)?))?;
    let agent = node.agent_command(&[("any", "127.0.0.1:8443".parse()?)])?;
    ensure_explained(
        &node.0.host.run(agent)?,
        &[&address.to_string(), "in use"],
        &[flag],
    )
}

fn event_port_in_use(site: &Site) -> Result<()> {
    port_in_use(site, Ports::DEFAULT.api, "--listen")
}

fn metrics_port_in_use(site: &Site) -> Result<()> {
    port_in_use(site, Ports::DEFAULT.metrics, "--metrics-listen")
}

fn forbidden_watch(cluster: &Cluster) -> Result<()> {
    let node = cluster.lab.node(NodeId::Worker2);
    let mut agent = command(programs::product()?);
    agent.args(Ports::unused(node).agent_args(node));
    agent
        .arg("--kubeconfig")
        .arg(cluster.lab.kubeconfig_for("nobody", None)?);
    let run = node.host.run(agent)?;
    ensure_eq!(run.stdout, "");
    ensure_explained(&run, &["forbid"], &["ClusterRole", "RBAC", "grant"])
}
