//! `wait` holds an install until the webhook really serves.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use webhook_trace_lab::cluster::path_of;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::fault::Fault;
use webhook_trace_lab::host::{Finished, Process};
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::scenario::{Mode, Route, Setup};
use webhook_trace_lab::workload::{Certificate, Listen, PodSpec, PodState, Program, Tls};

use crate::support::{Cluster, Pace, Test, allowed, ensure_eq, tests};

pub fn tests() -> Vec<Test> {
    tests![on(Mode::Aggregator, Pace::Crowd):
        it_holds_an_install_until_a_late_listener_is_up,
        it_waits_for_the_ca_bundle_and_a_ready_endpoint,
        ignore_and_loopback_do_not_fool_it,
        one_endpoint_behind_a_security_group_does_not_fool_it,
        an_answer_that_does_not_last_does_not_fool_it,
        agents_let_it_check_the_certificate,
        it_says_when_it_cannot_tell,
        a_webhook_on_the_api_server_needs_its_api,
    ]
}

fn start(desk: &Desk, args: &[&str]) -> Result<Process> {
    let mut wait = desk.command("wait")?;
    wait.args(args);
    desk.host().spawn("wait", wait)
}

fn shows(wait: &mut Process, text: &str) -> Result<()> {
    wait.wait_until(|process| process.stderr().contains(text))
}

fn ends(finished: &Finished, code: i32, texts: &[&str]) -> Result<()> {
    let said = finished.to_string();
    ensure!(
        finished.status.code() == Some(code) && texts.iter().all(|text| said.contains(text)),
        "expected exit code {code} and {texts:?}: {said}"
    );
    Ok(())
}

fn it_holds_an_install_until_a_late_listener_is_up(cluster: &Cluster) -> Result<()> {
    let desk = Desk::new(&cluster.lab, [])?;
    let mut wait = start(&desk, &["wait-late"])?;
    shows(&mut wait, "named \"wait-late\" to exist")?;
    let mut installed = cluster.install("wait-late", &Setup::running(Program::Idle))?;
    shows(&mut wait, "connection refused")?;
    sleep(Duration::from_secs(4));
    wait.ensure_running()?;

    let began = Instant::now();
    installed.pods[0].run(Tls::default())?;
    ends(
        &wait.finish()?,
        0,
        &[
            "wait-late/webhook:443 serves",
            "certificate was not checked",
        ],
    )?;
    ensure!(began.elapsed() >= Duration::from_secs(3), "--stable is 3 s");
    allowed(&installed.webhook.call(Handler::Allow)?)
}

fn it_waits_for_the_ca_bundle_and_a_ready_endpoint(cluster: &Cluster) -> Result<()> {
    let setup = Setup::with_pods([PodSpec::new(Tls::default()).in_state(PodState::NotReady)]);
    let mut installed = cluster.install("wait-bundle", &setup)?;
    let (api, path) = (
        &cluster.lab.api,
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/wait-bundle",
    );
    let whole = api.get(path)?["webhooks"].take();
    let mut bare = whole.clone();
    bare[0]["clientConfig"]["caBundle"].take();
    api.patch(path, &json!({"webhooks": bare}))?;

    let desk = Desk::new(&cluster.lab, [])?;
    let mut wait = start(&desk, &["wait-bundle", "--stable=0"])?;
    shows(&mut wait, "to have a caBundle")?;
    api.patch(path, &json!({"webhooks": whole}))?;
    shows(&mut wait, "to have a ready endpoint")?;
    installed.pods[0].set_state(PodState::Ready)?;
    installed.sync_endpoints()?;
    ends(&wait.finish()?, 0, &["serves"])
}

fn ignore_and_loopback_do_not_fool_it(cluster: &Cluster) -> Result<()> {
    let mut setup = Setup::with_pods([PodSpec::new(Tls::default()).listening(Listen::OnLoopback)]);
    setup.webhook.failure_policy = "Ignore";
    let _installed = cluster.install("wait-loopback", &setup)?;
    let desk = Desk::new(&cluster.lab, &cluster.agents)?;
    let finished = desk.run("wait", &["wait-loopback", "--timeout=6s", "--stable=0"])?;
    ends(
        &finished,
        1,
        &[
            "gave up after 6s",
            "connection refused",
            "listening_on_loopback",
        ],
    )
}

fn one_endpoint_behind_a_security_group_does_not_fool_it(cluster: &Cluster) -> Result<()> {
    let pods = ["a", "b"].map(|replica| PodSpec::new(Tls::default()).of("webhook", replica));
    let installed = cluster.install("wait-firewall", &Setup::with_pods(pods))?;
    Fault::NetworkDrops.inject(&installed.pods[1])?;
    let desk = Desk::new(&cluster.lab, &cluster.agents)?;
    let finished = desk.run("wait", &["wait-firewall", "--timeout=8s", "--stable=0"])?;
    ends(
        &finished,
        1,
        &["waiting for pod webhook-7d9f-b", "dropped_in_network"],
    )
}

fn an_answer_that_does_not_last_does_not_fool_it(cluster: &Cluster) -> Result<()> {
    let mut installed = cluster.install("wait-stable", &Setup::default())?;
    let desk = Desk::new(&cluster.lab, [])?;
    let mut wait = start(&desk, &["wait-stable", "--stable=6s"])?;
    shows(&mut wait, "to go on answering")?;
    installed.pods[0].run(Program::Idle)?;
    shows(&mut wait, "connection refused")?;
    let began = Instant::now();
    installed.pods[0].run(Tls::default())?;
    ends(&wait.finish()?, 0, &["serves"])?;
    ensure!(
        began.elapsed() >= Duration::from_secs(6),
        "the time did not begin anew"
    );
    Ok(())
}

fn agents_let_it_check_the_certificate(cluster: &Cluster) -> Result<()> {
    let untrusted = Tls {
        certificate: Certificate::Untrusted,
        ..Tls::default()
    };
    let mut installed = cluster.install("wait-certificate", &Setup::running(untrusted))?;
    let desk = Desk::new(&cluster.lab, &cluster.agents)?;
    let mut wait = start(&desk, &["wait-certificate", "--stable=1s"])?;
    shows(&mut wait, "is not signed by the caBundle")?;
    installed.pods[0].run(Tls::default())?;
    let finished = wait.finish()?;
    ends(&finished, 0, &["serves"])?;
    ensure_eq!(finished.stderr.contains("not checked"), false);
    Ok(())
}

fn it_says_when_it_cannot_tell(cluster: &Cluster) -> Result<()> {
    let url = Setup {
        route: Route::UrlWithAddress,
        ..Setup::default()
    };
    cluster.install("wait-url", &url)?;
    let mut desk = Desk::new(&cluster.lab, [])?;
    ends(
        &desk.run("wait", &["wait-url"])?,
        3,
        &["does not lead to pods"],
    )?;
    ends(
        &desk.run("wait", &["wait-nothing", "--timeout=10s"])?,
        1,
        &["\"wait-nothing\" to exist"],
    )?;
    desk.kubeconfig = Some(cluster.lab.kubeconfig_for("wait-nobody", None)?);
    ends(&desk.run("wait", &["wait-url"])?, 3, &["forbidden"])
}

fn a_webhook_on_the_api_server_needs_its_api(cluster: &Cluster) -> Result<()> {
    let desk = Desk::new(&cluster.lab, [])?;
    let mut configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "wait-aggregated"},
        "webhooks": [{
            "name": "wait-aggregated.lab.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": "kubernetes", "path": "/apis/absent.lab.test/v1/reviews"}},
        }],
    });
    let path = path_of(&cluster.lab.api.create(&configuration)?)?;
    let mut wait = start(&desk, &["wait-aggregated", "--stable=0"])?;
    shows(&mut wait, "the API absent.lab.test/v1 to be served")?;
    configuration["webhooks"][0]["clientConfig"]["service"]["path"] =
        json!("/apis/apps/v1/reviews");
    cluster.lab.api.patch(&path, &configuration)?;
    ends(&wait.finish()?, 0, &["the API in its path answers"])?;
    cluster.lab.api.delete(&path)
}
