//! What any local user can and cannot have an agent do.

use std::fs;
use std::io::{BufRead, Read};
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::sys::signal::Signal;
use serde_json::Value;
use webhook_trace_lab::agent::arm;
use webhook_trace_lab::bpf::links_held_by;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::host::command;
use webhook_trace_lab::roles::client::Action;
use webhook_trace_lab::site::Site;
use webhook_trace_lab::terminal::Terminal;
use webhook_trace_lab::wait;

use super::lone::{TARGET, capture, start_capture};
use super::pcap;
use crate::support::{BareAgent, LoneNode, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Heavy):
        no_payload_leaves_the_kernel,
        nothing_stays_attached_without_a_client,
        too_much_is_refused_in_words,
        what_a_storm_loses_is_counted,
        a_capture_ends_at_its_size_limit,
        a_flag_turns_arming_off,
        the_charts_capabilities_are_enough,
    ]
}

fn no_payload_leaves_the_kernel(site: &Site) -> Result<()> {
    const MARKER: &str = "s3cr3t!";
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let (capture, (_, raw)) = (
        start_capture(&node, "4s")?,
        arm(&node.0.host.net, "backend=hook&seconds=4&all=true")?,
    );
    let net = &node.0.host.net;
    net.wall("input", "tcp dport 8443 meta length 1000-1100")?;
    let listener = net.enter(|| Ok(TcpListener::bind(TARGET)?))?;
    // Through a socket that the agent traces, once small, once large and once into a drop.
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/8443; for n in 1 5000 140; do printf '{MARKER}%.0s' $(seq $n) >&3; sleep 0.2; done"
    );
    let mut sender = command("bash");
    sender.args(["-c", &script]);
    node.0.services.run(sender)?.success()?;
    let mut first = [0; MARKER.len()];
    listener.accept()?.0.read_exact(&mut first)?;
    ensure_eq!(first, MARKER.as_bytes());

    let path = capture.stdout_path().to_owned();
    ensure!(capture.finish()?.status.success());
    let frames = pcap::read(&path)?;
    for interface in ["cp/socket", "cp/device", "cp/drop"] {
        let has_data = frames
            .iter()
            .any(|it| it.interface == interface && it.payload > 0);
        ensure!(has_data, "{interface}: {frames:#?}");
    }
    let mut bytes = fs::read(path)?;
    for line in raw.lines() {
        let line: Value = serde_json::from_str(&line?).unwrap_or_default();
        for part in ["/packet/headers", "/briefs/packets"] {
            let text = line.pointer(part).and_then(Value::as_str);
            bytes.extend(STANDARD.decode(text.unwrap_or_default())?);
        }
    }
    ensure!(!String::from_utf8_lossy(&bytes).contains(&MARKER[..4]));
    Ok(())
}

fn nothing_stays_attached_without_a_client(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let (links, unarmed) = (
        || links_held_by(agent.process.id()),
        links_held_by(agent.process.id())?,
    );
    let disarmed = || wait::until("the taps to be detached", || Ok(links()? == unarmed));

    let (first, second) = (start_capture(&node, "5m")?, start_capture(&node, "5m")?);
    first.signal(Signal::SIGKILL)?;
    first.finish()?;
    ensure_eq!(links()?, unarmed + 2);
    second.signal(Signal::SIGKILL)?;
    disarmed()?;

    // This client stays, and reads nothing.
    let _silent = arm(&node.0.host.net, "backend=hook&seconds=3")?;
    ensure_eq!(links()?, unarmed + 2);
    disarmed()
}

fn too_much_is_refused_in_words(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let refusal = |query: &str| {
        let (mut answer, mut rest) = arm(&node.0.host.net, query)?;
        if !answer.contains("200") {
            rest.read_to_string(&mut answer)?;
        }
        anyhow::Ok(answer)
    };
    let many = "backend=hook&".repeat(65) + "seconds=1";
    for (query, words) in [
        ("backend=hook&seconds=301", "up to 300"),
        ("backend=hook&seconds=-1", "up to 300"),
        ("backend=hook", "up to 300"),
        ("backend=127.0.0.1:19443&seconds=1", "no such backend"),
        (&many, "at most 64 backends"),
    ] {
        let answer = refusal(query)?;
        ensure!(answer.contains(words), "{query}: {answer}");
    }
    let too_long = node.0.host.run(capture(&["-w-", "--for=6m"])?)?;
    ensure!(
        too_long.status.code() == Some(2) && too_long.stderr.contains("at most 5m"),
        "{too_long}"
    );

    let held = (0..4).map(|_| arm(&node.0.host.net, "backend=hook&seconds=60&all=true"));
    let _held = held.collect::<Result<Vec<_>>>()?;
    let earlier = site.dir.join("earlier.pcapng");
    fs::write(&earlier, "kept")?;
    let fifth = node
        .0
        .host
        .run(capture(&["-w", &earlier.to_string_lossy()])?)?;
    ensure!(
        fifth.status.code() == Some(3) && fifth.stderr.contains("4 captures"),
        "{fifth}"
    );
    ensure_eq!(fs::read_to_string(earlier)?, "kept");
    ensure!(
        refusal("backend=hook&seconds=0")?.contains("200"),
        "captures have crowded out `why`"
    );
    let mut watches = Vec::new();
    wait::until("16 clients to be armed", || {
        let (status, rest) = arm(&node.0.host.net, "backend=hook&seconds=60")?;
        watches.extend(status.contains("200").then_some(rest));
        Ok(watches.len() == 16)
    })?;
    ensure!(refusal("backend=hook&seconds=0")?.contains("16 clients"));
    drop(watches);
    wait::until("their places to be free", || {
        Ok(refusal("backend=hook&seconds=0")?.contains("200"))
    })?;
    for _ in 0..200 {
        let (mut answer, mut body) = arm(&node.0.host.net, "backend=hook&seconds=0")?;
        body.read_to_string(&mut answer)?;
        if answer.contains("armed too often") {
            return Ok(());
        }
    }
    anyhow::bail!("it can be armed without end")
}

fn what_a_storm_loses_is_counted(site: &Site) -> Result<()> {
    const DIALS: u32 = 20_000;
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let capture = start_capture(&node, "5m")?;
    node.dial(
        TARGET,
        Action::Flood {
            syns: DIALS,
            ports: 1,
        },
    )?
    .success()?;
    // The last report must have reached the file.
    wait::until("the capture to stop growing", || {
        let length = || anyhow::Ok(fs::metadata(capture.stdout_path())?.len());
        let before = length()?;
        std::thread::sleep(Duration::from_secs(3));
        Ok(length()? == before)
    })?;
    capture.signal(Signal::SIGINT)?;
    let told = capture.finish()?.stderr;
    let number = |before| {
        let rest = told.split_once(before).map_or("0", |it| it.1);
        rest.split(' ').next().unwrap_or_default().parse::<u32>()
    };
    // Each SYN passes a socket, a device and a drop, and each RST a device and a socket.
    let (captured, lost) = (number("captured: ")?, number("lost: up to ")?);
    ensure!(captured > 0 && captured + lost >= DIALS * 5, "{told}");
    Ok(())
}

fn a_capture_ends_at_its_size_limit(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let _agent = BareAgent::tracing(&node, &[("hook", TARGET)])?;
    let capture = start_capture(&node, "5m")?;
    // Each round is about what an agent may report in a second.
    for _ in (0..60).take_while(|_| !capture.stderr().contains("captured: ")) {
        let flood = Action::Flood {
            syns: 2_000,
            ports: 1,
        };
        node.dial(TARGET, flood)?.success()?;
        std::thread::sleep(Duration::from_secs(1));
    }
    let told = capture.finish()?.stderr;
    ensure!(
        told.contains("captured: 200000 packets") && told.contains("limit of 200000 packets"),
        "{told}"
    );
    Ok(())
}

fn a_flag_turns_arming_off(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let mut agent = node.agent_command(&[("hook", TARGET)])?;
    agent.arg("--no-arming");
    let _agent = BareAgent::start(&node, agent)?;
    let refused = node.0.host.run(capture(&["-w-"])?)?;
    ensure!(
        refused.status.code() == Some(3)
            && refused.stderr.contains("--no-arming")
            && refused.stdout.is_empty(),
        "{refused}"
    );
    Ok(())
}

fn the_charts_capabilities_are_enough(site: &Site) -> Result<()> {
    let node = LoneNode::boot(site, NodeId::Cp)?;
    let (plain, mut agent) = (node.agent_command(&[("hook", TARGET)])?, command("setpriv"));
    agent.args([
        "--inh-caps=-all",
        "--bounding-set=-all,+bpf,+perfmon,+net_admin",
    ]);
    agent.arg(plain.get_program()).args(plain.get_args());
    let _agent = BareAgent::start(&node, agent)?;
    let file = site.dir.join("plain.pcapng");
    let capture = capture(&["-w", &file.to_string_lossy(), "--for=5m"])?;
    let mut terminal = Terminal::start(&node.0.host.net, capture, (120, 20))?;
    terminal.wait_for(&["0 packets in "])?;
    node.dial(TARGET, Action::Flood { syns: 1, ports: 1 })?
        .success()?;
    // Its progress: the SYN at a socket, a device and a drop, and the RST at a device and a socket.
    terminal.wait_for(&["5 packets in "]).map(drop)
}
