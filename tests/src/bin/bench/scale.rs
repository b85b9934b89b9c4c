//! How the agent grows with the backends that it watches, and with those that it does not.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::agent::{self, Ports};
use webhook_trace_lab::cluster::{Family, NodeId};
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::host::Process;
use webhook_trace_lab::roles::Role;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::wait;
use webhook_trace_lab::workload::phantom;

use crate::crowd::{Crowd, NAMESPACE, for_each, slice_path};
use crate::figures::{Rounds, table};
use crate::usage::Usage;

const STARTS: usize = 5;
const START_HEADINGS: [&str; 5] = [
    "Ready after, ms",
    "Peak MiB",
    "Resident MiB",
    "Maps, MiB",
    "Connections",
];

/// Starts the agent several times. Returns the last one, and the cells under [`START_HEADINGS`].
fn starts(crowd: &Crowd) -> Result<(Process, String)> {
    let [mut ready, mut peak, mut resident] = [(); 3].map(|()| Rounds::default());
    loop {
        let began = Instant::now();
        let agent = crowd.agent()?;
        ready.0.push(began.elapsed().as_secs_f64() * 1e3);
        sleep(Duration::from_secs(2));
        let usage = Usage(agent.id());
        peak.0.push(usage.peak_mib()?);
        resident.0.push(usage.resident_mib()?);
        if ready.0.len() == STARTS {
            let (maps, (connections, _)) = (usage.maps_mib()?, crowd.connections()?);
            return Ok((
                agent,
                format!("{ready} | {peak:.1} | {resident:.1} | {maps:.1} | {connections}"),
            ));
        }
    }
}

pub fn backends() -> Result<()> {
    const IDLE: Duration = Duration::from_mins(1);
    let crowd = Crowd::start("scale")?;
    let more = [
        "Idle, % of a core",
        "An endpoint is traced after, ms",
        "Series",
        "A frame of `top`, ms",
    ];
    table(
        "Backends, with ten endpoints each",
        &[&["Backends"], &START_HEADINGS[..], &more].concat(),
    );
    for backends in [100, 1000] {
        crowd.add_backends(100..backends)?;
        let (agent, started) = starts(&crowd)?;
        let usage = Usage(agent.id());
        let before = usage.cpu_seconds()?;
        sleep(IDLE);
        let idle = (usage.cpu_seconds()? - before) / IDLE.as_secs_f64() * 100.0;
        let (series, traced, frame) = (
            crowd.series()?,
            reaction(&crowd, backends)?,
            frames(&crowd)?,
        );
        println!("| {backends} | {started} | {idle:.3} | {traced} | {series} | {frame:.1} |");
    }
    Ok(())
}

/// From sending a change of endpoints to the first event of a client that dials the new one all along.
fn reaction(crowd: &Crowd, backends: u32) -> Result<Rounds> {
    let (host, mut times) = (&crowd.node().host, Rounds::default());
    for number in backends - 9..backends {
        let to = SocketAddr::new(
            NodeId::Worker1.address(Family::V4),
            crowd.node().unused_port(),
        );
        let action = Action::Repeat {
            times: 2000,
            pause: Duration::from_millis(1),
            action: Action::Flood { syns: 1, ports: 1 }.into(),
        };
        let _client = host.spawn("client", Role::Client(Config { to, action }).command()?)?;
        sleep(Duration::from_millis(300));
        let change = json!({"ports": [{"name": "https", "port": to.port()}], "endpoints": [{"addresses": [to.ip()]}]});
        let sent = SystemTime::now();
        crowd
            .0
            .api
            .patch(&slice_path(&format!("hook-{number}")), &change)?;
        sleep(Duration::from_millis(500));
        let first = wait::some("an event", || {
            let lines = agent::get(
                &host.net,
                Ports::DEFAULT.api,
                &format!("/v1/events?name=hook-{number}"),
            )?;
            let line: Value = serde_json::from_str(lines.lines().next().unwrap_or_default())?;
            Ok(line["event"]["time"]
                .as_str()
                .map(humantime::parse_rfc3339)
                .transpose()?)
        })?;
        times
            .0
            .push(first.duration_since(sent)?.as_secs_f64() * 1e3);
    }
    Ok(times)
}

/// From a key that turns the page to the last row of a terminal of 200 by 50.
fn frames(crowd: &Crowd) -> Result<Rounds> {
    let desk = Desk::new(&crowd.0, [])?;
    let mut top = desk.top(&[&format!("--agent={}", Ports::DEFAULT.api)], (200, 50))?;
    top.wait_for(&["1 reached", "crowd/hook-"])?;
    let mut times = Rounds::default();
    for key in ["G", "g"].into_iter().cycle().take(100) {
        let (before, began) = (top.rows(46..48), Instant::now());
        top.press(key)?;
        while top.rows(46..48) == before {
            ensure!(began.elapsed() < Duration::from_secs(5), "{}", top.text());
            sleep(Duration::from_micros(200));
        }
        times.0.push(began.elapsed().as_secs_f64() * 1e3);
        sleep(Duration::from_millis(50));
    }
    Ok(times)
}

pub fn unrelated() -> Result<()> {
    const SERVICES: u32 = 10_000;
    const CHANGES: u32 = 1_000;
    let crowd = Crowd::start("unrelated")?;
    table(
        "100 backends among unrelated Services, with five endpoints each",
        &[&["Unrelated"], &START_HEADINGS[..]].concat(),
    );
    let (running, started) = starts(&crowd)?;
    println!("| 0 | {started} |");
    let api = &crowd.0.api;
    for_each(0..SERVICES, |number| {
        let name = format!("app-{number}");
        phantom::service(api, NAMESPACE, &name)?;
        phantom::slice(
            api,
            NAMESPACE,
            &name,
            0,
            10_000 + number * 5..10_005 + number * 5,
        )
        .map(drop)
    })?;
    let grown = Usage(running.id()).resident_mib()?;
    drop(running);
    let (_agent, started) = starts(&crowd)?;
    println!("| {SERVICES} | {started} |");

    let (_, before) = crowd.connections()?;
    for_each(0..CHANGES, |number| {
        let change = json!({"endpoints": phantom::endpoints(number..number + 5)});
        api.patch(&slice_path(&format!("app-{number}")), &change)
            .map(drop)
    })?;
    let received = crowd.connections()?.1.saturating_sub(before);
    println!("\nAn agent that ran while they were created had {grown:.1} MiB resident.");
    println!("During {CHANGES} changes of unrelated endpoints it received {received} bytes.");
    Ok(())
}
