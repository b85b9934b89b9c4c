//! A webhook that a Deployment runs, and the scheduler places.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::roles::review::Handler;
use webhook_trace_lab::workload::{Reply, Target, Webhook, WebhookSpec};
use webhook_trace_lab::{programs, wait};

use crate::cluster::Cluster;
use crate::webhook::{POD, pod, surroundings};

pub struct Deployed<'a> {
    pub webhook: Webhook<'a>,
    name: &'a str,
    cluster: &'a Cluster,
}

impl<'a> Deployed<'a> {
    /// Returns once it serves. Its container runs `script`, in which `/lab` is the server.
    pub fn start(cluster: &'a Cluster, name: &'a str, script: &str) -> Result<Self> {
        cluster.install(&[])?;
        let namespace = surroundings(cluster, name)?;
        let mut spec = pod(name, script)?["spec"].take();
        spec["nodeName"].take();
        spec["terminationGracePeriodSeconds"] = json!(1);
        let labels = json!({"app": POD});
        cluster.lab.api.create(&json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": name, "name": POD},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        }))?;
        wait::until("the server to start", || {
            let logs = cluster.kubectl(&format!("-n {name} logs deployment/{POD}"));
            Ok(logs.is_ok_and(|logs| logs.contains("ready")))
        })?;
        // No call may fail before the test has begun.
        let address = wait::some("the pod's address", || {
            let pods = cluster
                .lab
                .api
                .get(&format!("/api/v1/namespaces/{name}/pods"))?;
            Ok(pods["items"][0]["status"]["podIP"]
                .as_str()
                .and_then(|it| it.parse().ok()))
        })?;
        let proxy = cluster.lab.kube_proxy(NodeId::Cp);
        proxy.wait_for(&format!("{name}/webhook"), &[address])?;
        let target = Target::Service {
            name: "webhook",
            port: 443,
        };
        let webhook = Webhook::create(&namespace, name, &target, WebhookSpec::default())?;
        let deployed = Self {
            webhook,
            name,
            cluster,
        };
        wait::until("the agents to see a call", || {
            deployed.call_until_it(true)?;
            Ok(deployed.why()?["endpoints"][0]["status"] == "healthy")
        })?;
        Ok(deployed)
    }

    /// Calls, each time on a new connection, until one works or until one fails.
    pub fn call_until_it(&self, works: bool) -> Result<()> {
        wait::until(&format!("a call to work: {works}"), || {
            sleep(Duration::from_millis(100));
            Ok(matches!(
                self.webhook.call(Handler::AllowAndClose)?,
                Reply::Allowed(_)
            ) == works)
        })
    }

    pub fn kubectl(&self, args: &str) -> Result<String> {
        self.cluster.kubectl(&format!("-n {} {args}", self.name))
    }

    pub fn pod(&self) -> Result<Value> {
        let path = format!("/api/v1/namespaces/{}/pods", self.name);
        Ok(self.cluster.lab.api.get(&path)?["items"][0].clone())
    }

    pub fn why(&self) -> Result<Value> {
        let product = programs::product()?;
        let product = product.to_str().context("the path is not text")?;
        let finished = self
            .cluster
            .admin(product, &["why", self.name, "-o", "json"])?;
        let answer = serde_json::from_str::<Value>(&finished.stdout);
        Ok(answer.with_context(|| finished.to_string())?["backends"][0].take())
    }

    /// Requires this status and this first cause, and returns the steps of its fix.
    pub fn is(&self, status: &str, cause: &str) -> Result<Vec<String>> {
        let answer = self.why()?;
        ensure!(
            answer["status"] == status
                && answer["findings"][0]["cause"] == cause
                && !answer.to_string().contains(" delete "),
            "expected {status} {cause}: {answer:#}"
        );
        Ok(serde_json::from_value(
            answer["findings"][0]["fix"].clone(),
        )?)
    }

    /// Runs a command that `why` printed.
    pub fn obey(&self, printed: &str) -> Result<String> {
        self.cluster.admin("sh", &["-ec", printed])?.success()
    }
}
