//! Whatever kubectl accepts, the client accepts.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::ADMIN_TOKEN;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::host::command;
use webhook_trace_lab::relay::Link;
use webhook_trace_lab::scenario::{Mode, Setup};

use crate::support::{Cluster, Pace, Test, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    tests!(on(Mode::Aggregator, Pace::Asking):
        what_kubectl_accepts_is_accepted,
        a_slow_plugin_runs_once,
        it_acts_as_another_user,
    )
}

/// Requires that both kubectl and `why` can read the configuration `name`.
fn both_read(desk: &Desk, name: &str, variables: &[(&str, &str)]) -> Result<()> {
    let mut kubectl = command("kubectl");
    kubectl
        .args(["get", "validatingwebhookconfigurations", name])
        .env("HOME", &desk.lab.site.dir)
        .envs(desk.kubeconfig.iter().map(|it| ("KUBECONFIG", it)))
        .envs(variables.iter().copied());
    desk.host().run(kubectl)?.success()?;
    let mut why = desk.command("why")?;
    why.arg(name).envs(variables.iter().copied());
    let finished = desk.host().run(why)?;
    ensure!(
        finished.stdout.contains(&format!("{name}/webhook:443")),
        "{finished}"
    );
    Ok(())
}

fn what_kubectl_accepts_is_accepted(cluster: &Cluster) -> Result<()> {
    const NAME: &str = "signed-in";
    let (lab, _installed) = (&cluster.lab, cluster.install(NAME, &Setup::default())?);
    let (mut desk, dir) = (Desk::new(lab, [])?, &lab.site.dir);
    let admin: Value = serde_json::from_slice(&fs::read(&lab.kubeconfig)?)?;
    let admin = &admin["users"][0]["user"];
    let certificate = admin["client-certificate"]
        .as_str()
        .context("no certificate")?;
    fs::write(
        dir.join("v1.crt"),
        lab.ca.reissue_as_v1(Path::new(certificate))?,
    )?;
    fs::write(dir.join("token"), format!("{ADMIN_TOKEN}\n"))?;
    for user in [
        json!({"tokenFile": "token"}),
        json!({"client-certificate": "v1.crt", "client-key": admin["client-key"]}),
        json!({"token": ADMIN_TOKEN, "username": "", "as": "", "client-certificate-data": ""}),
    ] {
        desk.edit_kubeconfig(NAME, |_, own| own.clone_from(&user))?;
        both_read(&desk, NAME, &[]).with_context(|| user.to_string())?;
    }

    desk.edit_kubeconfig(NAME, |it, _| {
        it["certificate-authority"] = json!("kube-apiserver.crt");
    })?;
    both_read(&desk, NAME, &[]).context("a pinned leaf")?;

    // Nothing listens at the proxy's address, so each of these has to be exempt.
    desk.edit_kubeconfig(NAME, |_, _| ())?;
    let exempt = format!("localhost,{},", lab.api.address()?.ip());
    both_read(
        &desk,
        NAME,
        &[("HTTPS_PROXY", "127.0.0.1:9"), ("NO_PROXY", &exempt)],
    )?;
    let _link = desk.move_away(Link::default())?;
    both_read(&desk, NAME, &[("HTTPS_PROXY", "http://127.0.0.1:9")]).context("a loopback server")
}

fn a_slow_plugin_runs_once(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("plugged", &Setup::default())?;
    let (mut desk, runs) = (
        Desk::new(&cluster.lab, [])?,
        cluster.lab.site.dir.join("runs"),
    );
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": ADMIN_TOKEN, "expirationTimestamp": "%s"}});
    // kube would take a token with under a minute left for expired.
    let script =
        format!(r#"echo >> "$0"; sleep 6; printf '{credential}' "$(date -u -d +50sec +%FT%TZ)""#);
    let exec = json!({"apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": ["-c", script, runs]});
    desk.edit_kubeconfig("plugged", |_, user| *user = json!({"exec": exec}))?;

    let finished = desk.run("why", &["plugged"])?;
    ensure!(
        finished.stdout.contains("plugged/webhook:443") && !finished.stdout.contains("no answer"),
        "{finished}"
    );
    ensure_eq!(fs::read_to_string(&runs)?, "\n");
    let hasty = desk.run("why", &["plugged", "--timeout=1s"])?;
    ensure!(
        hasty.status.code() == Some(3)
            && hasty.stderr.contains("credential plugin has not finished"),
        "{hasty}"
    );
    Ok(())
}

fn it_acts_as_another_user(cluster: &Cluster) -> Result<()> {
    let _installed = cluster.install("acted", &Setup::default())?;
    let desk = Desk::new(&cluster.lab, [])?;
    let nobody = desk.run("why", &["acted", "--as=nobody"])?;
    ensure!(
        nobody.status.code() == Some(3) && nobody.stderr.contains("forbidden"),
        "{nobody}"
    );
    let error = r#"failed calling webhook "acted.lab.test": context deadline exceeded"#;
    let master = desk.run(
        "why",
        &["--error", error, "--as=nobody", "--as-group=system:masters"],
    )?;
    ensure!(
        master
            .stdout
            .contains("--context=lab --as=nobody --as-group=system:masters"),
        "{master}"
    );
    Ok(())
}
