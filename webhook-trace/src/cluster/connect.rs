//! Finds the cluster as kubectl does.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeOptions {
    /// The kubeconfig file [default: those in KUBECONFIG, then ~/.kube/config, then the pod's own]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

pub fn in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

impl KubeOptions {
    /// Whether the user, or the pod around us, points at a cluster. `~/.kube/config` merely exists.
    pub fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some()
            || self.context.is_some()
            || !listed_in_env().is_empty()
            || in_pod()
    }

    /// Contacts nothing, but may run a credential plugin.
    pub async fn client(&self) -> Result<Client> {
        Ok(self.client_and_context().await?.0)
    }

    /// A pod's own service account has no context.
    pub async fn client_and_context(&self) -> Result<(Client, Option<String>)> {
        let (mut config, context) = self.config().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Callers have their own deadlines, and to a probe a 503 is the answer.
        config.default_retry = false;
        let client = Client::try_from(config).map_err(|error| {
            anyhow!(
                "cannot use the kubeconfig's credentials: {}. Check that `kubectl version` works \
                 with it",
                describe(&error)
            )
        })?;
        Ok((client, context))
    }

    async fn config(&self) -> Result<(Config, Option<String>)> {
        let files = self.files()?;
        if files.is_empty() {
            if in_pod() {
                return Config::incluster().map(|config| (config, None)).context(
                    "cannot use this pod's service account. Set automountServiceAccountToken, or \
                     pass --kubeconfig",
                );
            }
            bail!("there is no kubeconfig. Pass --kubeconfig or set KUBECONFIG");
        }
        let shown = files
            .iter()
            .map(|file| file.display().to_string())
            .collect::<Vec<_>>()
            .join(", ");
        let unusable = |error: kube::config::KubeconfigError| {
            anyhow!(
                "cannot use the kubeconfig {shown}: {}. Correct it, or pass another with \
                 --kubeconfig",
                causes(&error)
            )
        };
        let mut merged = Kubeconfig::default();
        for file in &files {
            merged = Kubeconfig::read_from(file)
                .and_then(|next| merged.merge(next))
                .map_err(unusable)?;
        }
        let contexts: Vec<_> = merged
            .contexts
            .iter()
            .map(|context| context.name.as_str())
            .collect();
        let known = if contexts.is_empty() {
            "it has none".to_owned()
        } else {
            format!("it has {}", contexts.join(", "))
        };
        match self
            .context
            .as_deref()
            .or(merged.current_context.as_deref())
        {
            Some(name) if contexts.contains(&name) => {}
            Some(name) if !name.is_empty() => {
                bail!(
                    "the kubeconfig {shown} has no context {name:?} ({known}). Choose one with \
                     --context"
                );
            }
            _ => bail!(
                "the kubeconfig {shown} has no current context ({known}). Choose one with \
                 --context"
            ),
        }
        let options = KubeConfigOptions {
            context: self.context.clone().or(merged.current_context.clone()),
            ..KubeConfigOptions::default()
        };
        let config = Config::from_custom_kubeconfig(merged, &options).await;
        Ok((config.map_err(unusable)?, options.context))
    }

    /// Like kubectl, passes over the files of KUBECONFIG that do not exist.
    fn files(&self) -> Result<Vec<PathBuf>> {
        if let Some(file) = &self.kubeconfig {
            return Ok(vec![file.clone()]);
        }
        let listed = listed_in_env();
        let Some(first) = listed.first() else {
            let usual = env::home_dir().map(|home| home.join(".kube/config"));
            return Ok(usual.into_iter().filter(|file| file.exists()).collect());
        };
        let existing: Vec<_> = listed
            .iter()
            .filter(|file| Path::exists(file))
            .cloned()
            .collect();
        if existing.is_empty() {
            bail!(
                "the kubeconfig {} does not exist. Correct KUBECONFIG, or pass --kubeconfig",
                first.display()
            );
        }
        Ok(existing)
    }
}

fn listed_in_env() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}

/// One line on why a request failed.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if !status.message.is_empty() => status.message.clone(),
        kube::Error::Service(inner) => causes(inner.as_ref()),
        _ => causes(error),
    }
}

/// kube's errors often repeat their source, and a parser's may quote the file, secrets and all.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let whole = cause.to_string();
        let line = whole.lines().next().unwrap_or_default();
        if !text.contains(line) {
            text = if text.is_empty() {
                line.to_owned()
            } else {
                format!("{text}: {line}")
            };
        }
    }
    text
}
