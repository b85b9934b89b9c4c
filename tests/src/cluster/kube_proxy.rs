//! kube-proxy on one node, and a view of the rules it has written.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;

use super::{Family, Node, Options, ProxyMode};
use crate::host::{Netns, Process, command};
use crate::wait::{self, SharedReading};

pub struct KubeProxy {
    net: Netns,
    mode: ProxyMode,
    families: &'static [Family],
    rules: SharedReading<String>,
    process: Process,
}

impl KubeProxy {
    pub(super) fn spawn(node: &Node, kubeconfig: &Path, options: &Options) -> Result<Self> {
        let mode = match options.proxy_mode {
            ProxyMode::Iptables => "iptables",
            ProxyMode::Nftables => "nftables",
        };
        let mut proxy = command("kube-proxy");
        proxy
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .arg(format!("--hostname-override={}", node.id.name()))
            .arg(format!("--proxy-mode={mode}"))
            .arg(format!(
                "--cluster-cidr={}",
                options.per_family(Family::cluster_cidr)
            ))
            // With any other values it would change settings of the whole machine.
            .args([
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
                "--oom-score-adj=0",
            ]);
        Ok(Self {
            net: node.host.net.clone(),
            mode: options.proxy_mode,
            families: options.families,
            rules: SharedReading::default(),
            process: node.host.spawn("kube-proxy", proxy)?,
        })
    }

    pub(super) fn wait_until_ready(&mut self) -> Result<()> {
        let (net, mode, families) = (&self.net, self.mode, self.families);
        self.process.wait_until(|_| {
            read_rules(net, mode, families).is_ok_and(|rules| rules.contains("default/kubernetes"))
        })
    }

    /// Waits until the Service `namespace/name` leads to all of `endpoints`, or, given none,
    /// until it is rejected.
    pub fn wait_for(&self, service: &str, endpoints: &[IpAddr]) -> Result<()> {
        let comment = format!("\"{service}:");
        let rejects = |line: &str| {
            line.contains(&comment) && (line.contains("REJECT") || line.contains("reject-chain"))
        };
        let leads_to = |line: &str, endpoint: &IpAddr| match self.mode {
            ProxyMode::Iptables => {
                let host =
                    Family::of(*endpoint).pick(format!(" {endpoint}:"), format!("[{endpoint}]:"));
                line.contains(&comment) && line.contains(&host)
            }
            // chain endpoint-HASH-namespace/name/tcp/port__address/number
            ProxyMode::Nftables => (line.trim().strip_prefix("chain endpoint-"))
                .and_then(|chain| {
                    chain
                        .split_once('-')?
                        .1
                        .strip_prefix(service)?
                        .strip_prefix('/')
                })
                .is_some_and(|rest| rest.contains(&format!("__{endpoint}/").replace(':', "."))),
        };
        wait::until(
            &format!("kube-proxy to route {service} to {endpoints:?}"),
            || {
                let rules = self
                    .rules
                    .get(|| read_rules(&self.net, self.mode, self.families))?;
                Ok(match endpoints {
                    [] => rules.lines().any(rejects),
                    _ => endpoints
                        .iter()
                        .all(|to| rules.lines().any(|line| leads_to(line, to))),
                })
            },
        )
    }
}

fn read_rules(net: &Netns, mode: ProxyMode, families: &[Family]) -> Result<String> {
    let of_family = |family: &Family| match mode {
        ProxyMode::Iptables => net.tool(&[family.pick("iptables-save", "ip6tables-save")], ""),
        ProxyMode::Nftables => net.tool(
            &[
                "nft",
                "list",
                "table",
                family.pick("ip", "ip6"),
                "kube-proxy",
            ],
            "",
        ),
    };
    families.iter().map(of_family).collect()
}
