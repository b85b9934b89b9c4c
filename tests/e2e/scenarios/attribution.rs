//! Holds every field of an event against what the lab knows to be true.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use webhook_trace_lab::agent::Event;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::scenario::{Installed, Route, Scenario};
use webhook_trace_lab::workload::PodState;

use crate::support::ensure_eq;

pub fn verify(
    event: &Event,
    scenario: &Scenario,
    installed: &Installed,
    began: SystemTime,
) -> Result<()> {
    ensure_eq!(event.version, 1);
    let time = humantime::parse_rfc3339(&event.time)?;
    ensure!(
        (began..SystemTime::now()).contains(&time),
        "its time is outside the test's"
    );
    ensure_eq!(event.webhooks, [installed.webhook.attribution()]);
    outcome(event, scenario)?;
    caller(event, installed)?;
    endpoint(event, installed)
}

fn outcome(event: &Event, scenario: &Scenario) -> Result<()> {
    let (stages, result): (&[_], _) = match event.outcome.as_str() {
        "refused" | "unreachable" | "syn_timeout" | "syn_dropped" | "syn_ignored"
        | "synack_timeout" => (&["connect"], "failure"),
        "established" => (&["tls"], "success"),
        "tls_reset" | "tls_eof" | "tls_timeout" | "tls_cert_rejected" | "tls_alert" | "not_tls" => {
            (&["tls"], "failure")
        }
        "request_cancelled" => (&["request"], "success"),
        "request_timeout" | "request_aborted" | "request_unacked" => (&["request"], "failure"),
        "packet_dropped" => (&["connect", "tls", "request"], "failure"),
        other => bail!("{other} is not an outcome that has events"),
    };
    ensure!(
        stages.contains(&event.stage.as_str()),
        "its stage is not among {stages:?}"
    );
    ensure_eq!(event.result, result);

    if event.outcome.ends_with("_dropped") {
        let reason = event
            .drop_reason
            .as_deref()
            .context("it has no drop_reason")?;
        ensure_eq!(reason, scenario.drop_reason.unwrap_or(reason));
    } else if result == "success" {
        ensure_eq!(event.drop_reason, None::<String>);
    }
    if event.outcome == "syn_timeout" {
        // The dial goes on for 30 s, and the report must not wait for that.
        let deadline = scenario.setup.webhook.timeout.as_secs_f64().min(3.0) * 1000.0;
        let took = event.duration_ms.context("it has no duration")?;
        ensure!(
            (deadline - 10.0..deadline + 1500.0).contains(&took),
            "it was due after {deadline} ms"
        );
    }
    Ok(())
}

fn caller(event: &Event, installed: &Installed) -> Result<()> {
    let options = &installed.namespace.lab.options;
    if event.side == "caller" {
        ensure_eq!(event.caller.kind, "apiserver");
        ensure_eq!(
            event.caller.process.as_deref(),
            Some(options.apiserver_name)
        );
        let dialed = event.dialed.context("it does not say what was dialled")?;
        if installed.route == Route::Service && !options.aggregator_routing {
            ensure_eq!(dialed, installed.service().address());
        } else {
            ensure!(
                installed.endpoints().contains(&dialed),
                "the API server dialled an endpoint"
            );
        }
        return Ok(());
    }
    // Behind a tunnel's or a bridge's address the webhook's node cannot tell who called.
    let source = event.caller.address.context("it has no caller address")?;
    if source.ip() == NodeId::Cp.address(options.primary_family()) {
        ensure_eq!(event.caller.kind, "apiserver");
    }
    ensure!(
        event.caller.kind != "other",
        "the API server's call would be ignored as another's"
    );
    Ok(())
}

fn endpoint(event: &Event, installed: &Installed) -> Result<()> {
    if installed
        .pods
        .iter()
        .all(|pod| pod.spec.state == PodState::NotReady)
    {
        ensure!(event.endpoint.is_none(), "no endpoint was chosen");
        return Ok(());
    }
    let endpoint = event.endpoint.as_ref().context("it has no endpoint")?;
    let mut pods = installed.pods.iter();
    let pod = pods.find(|pod| installed.endpoint_of(pod) == Some(endpoint.address));
    let pod = &pod.context("its endpoint is none of the webhook's")?.spec;
    // Only EndpointSlices name pods.
    if installed.route == Route::Service || endpoint.pod.is_some() {
        ensure_eq!(endpoint.pod.as_deref(), Some(pod.name.as_str()));
        ensure_eq!(endpoint.node.as_deref(), Some(pod.node.name()));
    }
    if event.side == "webhook" {
        ensure_eq!(event.node, pod.node.name());
    }
    Ok(())
}
