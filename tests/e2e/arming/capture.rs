//! `capture`, of real calls.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Installed, Mode, Setup};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::Program;

use super::pcap::{self, Frame};
use crate::support::{Cluster, Pace, Test, allowed, fails, settle, tests};

pub fn tests() -> Vec<Test> {
    // An agent takes four captures at once, so no cluster gets more.
    let mut tests = tests!(on(Mode::Iptables, Pace::Arming):
        of_a_refusal,
        of_a_drop,
        says_which_end_it_lacks,
    );
    tests.extend(tests!(on(Mode::Vxlan, Pace::Arming): of_a_connection_that_was_open));
    for mode in [Mode::Iptables, Mode::Vxlan, Mode::Ipv6] {
        tests.extend(tests!(on(mode, Pace::Arming): of_a_healthy_call));
    }
    tests
}

/// Captures `work` through standard output, and ends as with Ctrl-C.
fn capture(
    cluster: &Cluster,
    installed: &Installed,
    work: impl FnOnce() -> Result<()>,
) -> Result<Vec<Frame>> {
    let (desk, backend) = (
        Desk::new(&cluster.lab, &cluster.agents)?,
        installed.backend(),
    );
    let mut capture = desk.command("capture")?;
    capture.args([backend, "-w", "-", "--for=2m"]);
    let mut capture = desk.host().spawn("capture", capture)?;
    capture.wait_until(|it| it.stderr().contains("capturing"))?;
    work()?;
    // Wireshark gets each packet while the capture still runs.
    let path = capture.stdout_path().to_owned();
    wait::until("a packet", || {
        Ok(String::from_utf8_lossy(&std::fs::read(&path)?).contains(backend))
    })?;
    settle();
    capture.signal(Signal::SIGINT)?;
    let finished = capture.finish()?;
    let frames = pcap::read(&path)?;
    let summary = format!("captured: {} packets", frames.len());
    let told = [&summary, "lost: nothing", "clocks: "].map(|text| finished.stderr.contains(text));
    ensure!(
        finished.status.success() && told == [true; 3],
        "{}",
        finished.stderr
    );

    let events = cluster.cp().events(backend)?;
    let connection = events
        .last()
        .and_then(|it| it.connection.as_ref())
        .context("the caller has no event")?;
    let pod = &installed.pods[0].spec.name;
    let names = format!("backend {backend}, pod {pod}, connection {connection}:");
    ensure!(
        frames.iter().all(|it| it.comment.starts_with(&names)),
        "expected {names} {frames:#?}"
    );
    Ok(frames)
}

fn of_a_healthy_call(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("captured", &Setup::default())?;
    let frames = capture(cluster, &installed, || {
        allowed(&installed.webhook.call(Handler::Allow)?)
    })?;
    pcap::has(
        &frames,
        &[
            ("cp/socket", "S", "sent by its socket"),
            ("worker1/device", "S", "arrived at eth0"),
            ("worker1/device", "S", "arrived at the pod's eth0"),
            ("worker1/socket", "S", "received by its socket"),
            ("cp/device", "AS", "arrived at eth0"),
            ("worker1/socket", "AP", "sent by its socket"),
            ("cp/socket", "AP", "received by its socket"),
        ],
    )?;
    let sent = |node: &str, way: &str| {
        let at = frames
            .iter()
            .filter(|it| it.interface == format!("{node}/socket"));
        at.filter(|it| it.comment.contains(way))
            .map(|it| it.payload)
            .sum::<usize>()
    };
    ensure!(
        sent("cp", "sent") > 2000 && sent("cp", "sent") == sent("worker1", "received"),
        "{frames:#?}"
    );
    if cluster.lab.options.pod_network == webhook_trace_lab::cluster::PodNetwork::Vxlan {
        pcap::has(&frames, &[("worker1/device", "S", "arrived at vxlan0")])?;
        ensure!(
            frames.iter().any(|it| it.protocols.contains("vxlan")),
            "{frames:#?}"
        );
    }
    Ok(())
}

fn of_a_connection_that_was_open(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("captured-late", &Setup::default())?;
    let call = || allowed(&installed.webhook.call(Handler::Allow)?);
    call()?;
    let frames = capture(cluster, &installed, call)?;
    ensure!(
        !frames.iter().any(|it| it.flags.contains('S')),
        "{frames:#?}"
    );
    pcap::has(&frames, &[("worker1/device", "AP", "arrived at eth0")])
}

fn of_a_refusal(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("captured-refusal", &Setup::running(Program::Idle))?;
    let frames = capture(cluster, &installed, || {
        fails(&installed.webhook.call(Handler::Allow)?, "refused")
    })?;
    pcap::has(
        &frames,
        &[
            ("cp/socket", "S", "sent"),
            ("worker1/drop", "S", "dropped at the pod's eth0: NO_SOCKET"),
            ("cp/socket", "AR", "received"),
        ],
    )
}

fn of_a_drop(cluster: &Cluster) -> Result<()> {
    let installed = cluster.install("captured-drop", &Setup::default())?;
    Fault::WebhookNodeDrops.inject(&installed.pods[0])?;
    let frames = capture(cluster, &installed, || {
        fails(&installed.webhook.call(Handler::Allow)?, "deadline")
    })?;
    ensure!(
        !frames.iter().any(|it| it.interface == "worker1/socket"),
        "{frames:#?}"
    );
    pcap::has(
        &frames,
        &[
            ("worker1/device", "S", "arrived at eth0"),
            ("worker1/drop", "S", "NETFILTER_DROP"),
        ],
    )
}

fn says_which_end_it_lacks(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("captured-alone", &Setup::default())?;
    let file = cluster.lab.site.dir.join("alone.pcapng");
    let desk = Desk::new(&cluster.lab, [cluster.worker()])?;
    let finished = desk.run(
        "capture",
        &["captured-alone", "--for=1s", "-w", &file.to_string_lossy()],
    )?;
    let told =
        ["Nobody called", "lost: the API server's end"].map(|it| finished.stderr.contains(it));
    ensure!(finished.status.success() && told == [true; 2], "{finished}");
    ensure!(pcap::read(&file)?.is_empty());
    Ok(())
}
