//! The alerts and the dashboard, against a real Prometheus that scrapes the lab.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::thread::scope;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::agent::{self, Agent};
use webhook_trace_lab::cluster::{ADMIN_TOKEN, Lab, NodeId};
use webhook_trace_lab::host::{Process, command};
use webhook_trace_lab::relay::Relay;
use webhook_trace_lab::roles::client::{Action, Config};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, catalog};
use webhook_trace_lab::site::Site;
use webhook_trace_lab::wait;

use crate::support::{Cluster, Pace, Test, ensure_eq, tests};

const RULES: &str = include_str!("../../deploy/prometheus/rules.yaml");
const DASHBOARD: &str = include_str!("../../deploy/grafana/dashboard.json");
const CAUSES: &str = include_str!("../../docs/causes.md");

/// A name, its scenario, how often it is called, and the alerts that must fire.
const CAST: [(&str, &str, usize, &[&str]); 8] = [
    ("healthy", "healthy", 4, &[]),
    ("stray", "not-listening", 1, &[]),
    (
        "refusing",
        "not-listening",
        4,
        &["WebhookConnectionsRefused"],
    ),
    ("firewalled", "security-group", 4, &["WebhookSYNsLost"]),
    (
        "policed",
        "webhook-node-drops",
        4,
        &["WebhookDroppedOnNode"],
    ),
    ("resetting", "reset-after-hello", 4, &["WebhookTLSFailing"]),
    ("slow", "slow-handler", 4, &["WebhookHandlerSlow"]),
    (
        "ignored",
        "dead-endpoint-ignored",
        5,
        &["WebhookFailingOpen", "WebhookSYNsLost"],
    ),
];

pub fn tests() -> Vec<Test> {
    tests![alone(Pace::Lingering): the_right_ones_fire_and_the_dashboard_has_data, each_links_to_its_section]
}

struct Prometheus<'a> {
    lab: &'a Lab,
    address: SocketAddr,
    _process: Process,
    _tunnels: Vec<Relay>,
}

impl<'a> Prometheus<'a> {
    fn start(cluster: &'a Cluster) -> Result<Self> {
        let (lab, cp) = (&cluster.lab, cluster.lab.node(NodeId::Cp));
        let tunnel = |agent: &Agent| {
            Relay::start(
                &cp.host.net,
                vec![(lab.node(agent.node).host.net.clone(), agent.ports.metrics)],
            )
        };
        let tunnels = cluster
            .agents
            .iter()
            .map(tunnel)
            .collect::<Result<Vec<_>>>()?;
        let targets: Vec<_> = tunnels.iter().map(|tunnel| tunnel.address).collect();
        let dir = &lab.site.dir;
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                {"job_name": "webhook-trace", "static_configs": [{"targets": targets}]},
                {
                    "job_name": "apiserver", "scheme": "https", "scrape_interval": "4s",
                    "tls_config": {"ca_file": lab.ca_file()}, "authorization": {"credentials": ADMIN_TOKEN},
                    "static_configs": [{"targets": [lab.api.address()?]}],
                },
            ],
        });
        fs::write(dir.join("rules.yaml"), RULES)?;
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        let address = SocketAddr::from(([127, 0, 0, 1], cp.unused_port()));
        let mut prometheus = command("prometheus");
        prometheus
            .current_dir(dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        prometheus.arg(format!("--web.listen-address={address}"));
        let mut process = cp.host.spawn("prometheus", prometheus)?;
        process.wait_until(|_| agent::get(&cp.host.net, address, "/-/ready").is_ok())?;
        Ok(Self {
            lab,
            address,
            _process: process,
            _tunnels: tunnels,
        })
    }

    fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: Vec<_> = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (net, path) = (
            &self.lab.node(NodeId::Cp).host.net,
            format!("/api/v1/query?query={}", escaped.concat()),
        );
        let answer: Value =
            serde_json::from_str(&agent::get(net, self.address, &path).context(query.to_owned())?)?;
        Ok(answer["data"]["result"]
            .as_array()
            .context("no result")?
            .clone())
    }

    /// By configuration and name.
    fn alerts(&self, selector: &str) -> Result<BTreeSet<(String, String)>> {
        let label = |series: &Value, name| {
            series["metric"][name]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let alerts = self.query(&format!("ALERTS{selector}"))?;
        Ok(alerts
            .iter()
            .map(|series| (label(series, "configuration"), label(series, "alertname")))
            .collect())
    }
}

fn the_right_ones_fire_and_the_dashboard_has_data(_: &Site) -> Result<()> {
    let cluster = Cluster::start("alerts", Mode::Iptables.options())?;
    let mut cast = Vec::new();
    for (name, scenario, calls, _) in CAST {
        let scenario = catalog::named(scenario)?;
        let installed = cluster.install(name, &scenario.setup)?;
        scenario
            .fault
            .map(|fault| fault.inject(&installed.pods[0]))
            .transpose()?;
        cast.push((installed, scenario.call, calls));
    }
    let prometheus = Prometheus::start(&cluster)?;
    wait::until("every target to be scraped twice", || {
        Ok(prometheus.query("sum_over_time(up[1m]) > 1")?.len() == 4)
    })?;

    scope(|scope| {
        let callers = cast.iter().map(|(installed, call, calls)| {
            scope.spawn(move || {
                (0..*calls).try_for_each(|_| installed.webhook.call(call.clone()).map(drop))
            })
        });
        callers
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|caller| caller.join().expect("a call does not panic"))
    })?;
    let (healthy, stray) = (&cast[0].0, &cast[1].0);
    for _ in 0..5 {
        healthy.webhook.call(Handler::Deny)?;
        for pod in [&healthy.pods[0], &stray.pods[0]] {
            let probe = Config {
                to: pod.endpoint(),
                action: Action::ConnectAndReset,
            };
            probe.run_as("kubelet", &cluster.lab.node(pod.spec.node).host)?;
        }
    }

    let expected = CAST.iter().flat_map(|(name, .., alerts)| {
        alerts
            .iter()
            .map(|alert| ((*name).to_owned(), (*alert).to_owned()))
    });
    let expected: BTreeSet<_> = expected.collect();
    let fired = wait::within(
        std::time::Duration::from_secs(100),
        "the alerts to fire",
        || {
            Ok(expected
                .is_subset(&prometheus.alerts("{alertstate=\"firing\"}")?)
                .then_some(()))
        },
    );
    ensure_eq!(prometheus.alerts("")?, expected);
    fired?;

    healthy.webhook.call(Handler::Allow)?;
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    ensure!(
        panels
            .iter()
            .all(|panel| panel["targets"][0]["expr"].is_string())
    );
    for target in panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten()
    {
        let query = target["expr"].as_str().context("no query")?;
        let query = query
            .replace("$configuration", ".*")
            .replace("$__rate_interval", "5m");
        let series = prometheus.query(&query)?;
        ensure!(
            series.iter().any(|series| series["value"][1] != "NaN"),
            "no data for {query}"
        );
    }
    Ok(())
}

fn each_links_to_its_section(_: &Site) -> Result<()> {
    let headings = CAUSES.lines().filter(|line| line.starts_with("##"));
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .replace('`', "")
            .replace(' ', "-")
            .to_lowercase()
    };
    let anchors: Vec<_> = headings.map(anchor).collect();
    let links: Vec<_> = RULES
        .lines()
        .filter_map(|line| line.split_once("docs/causes.md#"))
        .collect();
    ensure_eq!(links.len(), RULES.matches("- alert:").count());
    for (_, link) in links {
        ensure!(
            anchors.iter().any(|anchor| anchor == link),
            "docs/causes.md has no section {link}"
        );
    }
    Ok(())
}
