//! Reaches the cluster as kubectl does.

mod credentials;
mod kubeconfig;
mod oidc;
mod plugin;
mod session;
mod tls;
mod transport;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, bail};
use kube::{Client, Config};

use self::{kubeconfig::Chosen, session::Session};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeOptions {
    /// The kubeconfig file [default: those in KUBECONFIG, then ~/.kube/config, then the pod's own]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, value_name = "USER")]
    pub user: Option<String>,
    /// Act as a member of this group, together with --as (repeatable)
    #[arg(
        long = "as-group",
        global = true,
        value_name = "GROUP",
        requires = "user"
    )]
    pub groups: Vec<String>,
}

pub struct Connection {
    pub client: Client,
    /// What a printed command needs to reach the same cluster as the same user.
    pub kubectl_flags: Vec<String>,
}

pub fn in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

impl KubeOptions {
    /// Whether the user, or the pod around us, points at a cluster. `~/.kube/config` merely exists.
    pub fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || !kubeconfig::listed_in_env().is_empty()
            || in_pod()
    }

    /// Sends no request, but may run a credential plugin.
    pub async fn connect(&self) -> Result<Connection> {
        let files = kubeconfig::files(self.kubeconfig.as_deref())?;
        let (session, context) = if files.is_empty() {
            (self.in_cluster()?, None)
        } else {
            let mut chosen = Chosen::read(files, self.context.as_deref())?;
            self.impersonate(&mut chosen.user);
            let context = chosen.context.clone();
            (Session::sign_in(chosen).await?, Some(context))
        };
        Ok(Connection {
            client: session.into_client(),
            kubectl_flags: self.kubectl_flags(context.as_ref()),
        })
    }

    /// `current` is named too, as it may be another by the time that a command is pasted.
    pub fn kubectl_flags(&self, current: Option<&String>) -> Vec<String> {
        let (file, context) = (self.kubeconfig.iter(), self.context.as_ref().or(current));
        (file.map(|file| format!("--kubeconfig={}", file.display())))
            .chain(context.map(|name| format!("--context={name}")))
            .chain(self.user.iter().map(|user| format!("--as={user}")))
            .chain(self.groups.iter().map(|it| format!("--as-group={it}")))
            .collect()
    }

    fn in_cluster(&self) -> Result<Session> {
        if !in_pod() {
            bail!("there is no kubeconfig. Pass --kubeconfig or set KUBECONFIG");
        }
        let mut config = Config::incluster().context(
            "cannot use this pod's service account. Set automountServiceAccountToken, or pass \
             --kubeconfig",
        )?;
        self.impersonate(&mut config.auth_info);
        Session::of_service_account(config)
    }

    fn impersonate(&self, user: &mut kube::config::AuthInfo) {
        if self.user.is_some() {
            user.impersonate.clone_from(&self.user);
        }
        if !self.groups.is_empty() {
            user.impersonate_groups = Some(self.groups.clone());
        }
    }
}
