//! `--since` and `--until`.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Setup};
use webhook_trace_lab::workload::{Program, Tls};

use super::ask::{Asker, make_long_ready};
use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, fails, tests};

pub fn tests() -> Vec<Test> {
    tests!(on(Mode::Iptables, Pace::Asking): an_outage_is_told_as_it_was)
}

fn mark() -> String {
    sleep(Duration::from_secs(1));
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    sleep(Duration::from_secs(1));
    now
}

fn an_outage_is_told_as_it_was(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("last-night", &Setup::default())?;
    make_long_ready(&installed.pods[0])?;
    allowed(&installed.webhook.call(Handler::AllowAndClose)?)?;
    let before = mark();
    installed.pods[0].run(Program::Idle)?;
    for _ in 0..3 {
        fails(&installed.webhook.call(Handler::Allow)?, "refused")?;
    }
    let during = mark();
    installed.pods[0].run(Tls::default())?;
    allowed(&installed.webhook.call(Handler::Allow)?)?;
    let after = mark();

    let asker = Asker::with_all_agents(cluster)?;
    let ask = |args: &[&str]| asker.ask(&[&["last-night"], args].concat());
    // The API server's count of failures has no times, so it cannot vouch for that period.
    ask(&["--until", &before])?.is("unknown", &[])?;
    let then = ask(&["--since", &before, "--until", &during])?;
    ensure_eq!(then.status(), "broken");
    then.says("blind_spots", &["today's"])?;
    ensure!(!then.to_string().contains(" patch "), "{then}");

    let over = ask(&["--since", &before, "--until", &after])?;
    let outage = &over.backend["findings"][0]["outages"][0];
    let time = |text: &str| humantime::parse_rfc3339(text).ok();
    let [start, end] = ["start", "end"].map(|it| outage[it].as_str().and_then(time));
    ensure!(
        over.status() == "recovered"
            && outage["failures"] == 3
            && time(&before) < start
            && start <= end
            && end < time(&during),
        "{over}"
    );
    ask(&["--since=3d", "--until=2d"])?.says("blind_spots", &["does not reach back"])?;
    Ok(())
}
