//! Runs a credential plugin. kube would run it three times to start with, and block meanwhile.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub expiration_timestamp: Option<Timestamp>,
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
}

pub async fn run(exec: &ExecConfig, cluster: &Cluster) -> Result<Status> {
    #[derive(Deserialize)]
    struct Credential {
        status: Status,
    }
    let program = exec.command.as_deref().context("exec has no command")?;
    let is_interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut info = json!({
        "apiVersion": exec.api_version, "kind": "ExecCredential",
        "spec": {"interactive": is_interactive},
    });
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(ExecAuthCluster::try_from(cluster)?);
    }
    let variables = exec.env.iter().flatten();
    let child = Command::new(program)
        .args(exec.args.iter().flatten())
        .envs(variables.filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let hint = exec
        .install_hint
        .iter()
        .map(|hint| format!(" ({})", hint.trim()));
    let hint = hint.collect::<String>();
    let child =
        child.with_context(|| format!("cannot run the credential plugin {program}{hint}"))?;
    let output = child.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "the credential plugin {program} failed ({})",
        output.status
    );
    // The parser's error could quote the token.
    let credential = serde_saphyr::from_slice::<Credential>(&output.stdout).ok();
    let status = credential.map(|it| it.status);
    status.with_context(|| format!("the credential plugin {program} printed no ExecCredential"))
}
