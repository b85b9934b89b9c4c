//! Somebody on `cp` who runs the client commands, with a kubeconfig and tunnels to some agents.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::agent::Agent;
use crate::cluster::{Lab, NodeId};
use crate::host::{Finished, Host, command};
use crate::programs;
use crate::relay::{Link, Relay};
use crate::terminal::Terminal;

pub struct Desk<'a> {
    pub lab: &'a Lab,
    pub kubeconfig: Option<PathBuf>,
    tunnels: Vec<Relay>,
}

impl<'a> Desk<'a> {
    pub fn new<'b>(lab: &'a Lab, agents: impl IntoIterator<Item = &'b Agent>) -> Result<Self> {
        let net = |node| lab.node(node).host.net.clone();
        let tunnel = |agent: &Agent| {
            Relay::start(&net(NodeId::Cp), vec![(net(agent.node), agent.ports.api)])
        };
        Ok(Self {
            lab,
            kubeconfig: Some(lab.kubeconfig.clone()),
            tunnels: agents.into_iter().map(tunnel).collect::<Result<_>>()?,
        })
    }

    /// Points the kubeconfig at something that stands before the API server, or in its place.
    pub fn reach_api_server_at(&mut self, address: SocketAddr) -> Result<()> {
        let lab = self.lab;
        let path = lab
            .site
            .dir
            .join(format!("{address}.kubeconfig").replace(':', "-"));
        let direct = fs::read_to_string(&lab.kubeconfig)?;
        fs::write(
            &path,
            direct.replace(&lab.api.url, &format!("https://{address}")),
        )?;
        self.kubeconfig = Some(path);
        Ok(())
    }

    /// Gives the desk a kubeconfig of its own, with other fields for the cluster or the user.
    pub fn edit_kubeconfig(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut Value, &mut Value),
    ) -> Result<()> {
        let mut config: Value = serde_json::from_slice(&fs::read(&self.lab.kubeconfig)?)?;
        let mut user = config["users"][0]["user"].take();
        edit(&mut config["clusters"][0]["cluster"], &mut user);
        config["users"][0]["user"] = user;
        let path = self
            .kubeconfig
            .insert(self.lab.site.dir.join(format!("{name}.kubeconfig")));
        Ok(fs::write(path, config.to_string())?)
    }

    /// Puts `link` before the API server, for as long as the relay lives.
    pub fn move_away(&mut self, link: Link) -> Result<Relay> {
        let net = &self.host().net;
        let link = Relay::over(link, net, vec![(net.clone(), self.lab.api.address()?)])?;
        self.reach_api_server_at(link.address)?;
        Ok(link)
    }

    pub fn host(&self) -> &'a Host {
        &self.lab.node(NodeId::Cp).host
    }

    /// `webhook-trace VERB`, to be started on [`Self::host`].
    pub fn command(&self, verb: &str) -> Result<Command> {
        let mut client = command(programs::product()?);
        client
            .arg(verb)
            .args(
                self.tunnels
                    .iter()
                    .map(|tunnel| format!("--agent={}", tunnel.address)),
            )
            .env("HOME", &self.lab.site.dir)
            .envs(self.kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
        Ok(client)
    }

    pub fn run(&self, verb: &str, args: &[&str]) -> Result<Finished> {
        let mut client = self.command(verb)?;
        client.args(args);
        self.host().run(client)
    }

    /// Starts `top` in a terminal of so many columns and rows.
    pub fn top(&self, args: &[&str], size: (u16, u16)) -> Result<Terminal> {
        let mut top = self.command("top")?;
        top.args(args);
        Terminal::start(&self.host().net, top, size)
    }
}
