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
        wait::until(
            &format!("kube-proxy to route {service} to {endpoints:?}"),
            || {
                let rules = self
                    .rules
                    .get(|| read_rules(&self.net, self.mode, self.families))?;
                let (port_follows, path_follows) = (format!("{service}:"), format!("{service}/"));
                let own: Vec<_> = rules
                    .lines()
                    .filter(|line| line.contains(&port_follows) || line.contains(&path_follows))
                    .collect();
                let rejected =
                    |line: &&str| line.contains("REJECT") || line.contains("reject-chain");
                let leads_to = |endpoint: &IpAddr| {
                    let spellings = match self.mode {
                        ProxyMode::Iptables => {
                            [format!(" {endpoint}:"), format!("[{endpoint}]:")].to_vec()
                        }
                        ProxyMode::Nftables => vec![format!("__{endpoint}/").replace(':', ".")],
                    };
                    own.iter()
                        .any(|line| spellings.iter().any(|text| line.contains(text)))
                };
                Ok(match endpoints {
                    [] => own.iter().any(rejected),
                    _ => endpoints.iter().all(leads_to),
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
