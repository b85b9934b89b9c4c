//! The agent: joins the sensor to the cluster, and serves what they find.

mod api;
mod history;
mod http;
mod listeners;
mod metrics;
mod observation;
mod probe;
mod procfs;
mod state;
mod status;
mod tasks;
mod tracer;
mod watchlist;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use ipnet::IpNet;
use tokio::signal::unix::{SignalKind, signal};

use self::{
    history::History,
    state::StateDir,
    tracer::{Shared, Tracer},
    watchlist::Watchlist,
};
use crate::{
    cluster::{self, KubeOptions, Watcher},
    sensor::{self, Loaded, cgroup::Cgroup, preflight},
};

pub struct Config {
    pub node_name: Option<String>,
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub state_dir: Option<PathBuf>,
    pub state_limit: u64,
    pub cgroup: Option<PathBuf>,
    pub apiserver_cidrs: Vec<IpNet>,
    pub targets: Vec<(String, SocketAddr)>,
    pub conversion_webhooks: bool,
    pub probe: bool,
    pub sensor: sensor::Options,
}

/// Returns on SIGTERM or SIGINT.
pub async fn run(config: Config, kube: &KubeOptions) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    preflight::capabilities()?;
    preflight::btf()?;
    let cgroup = Cgroup::find(config.cgroup.as_deref(), cluster::in_pod())?;
    let client = if kube.names_a_cluster() {
        Some(kube.client().await?)
    } else if config.targets.is_empty() {
        let nothing = "there is no cluster to watch and no --target NAME=IP:PORT to trace";
        Some(kube.client().await.context(nothing)?)
    } else {
        None
    };
    let state = config
        .state_dir
        .as_deref()
        .map(StateDir::lock)
        .transpose()?
        .flatten();
    let events = http::bind(config.listen, "--listen")?;
    let metrics = http::bind(config.metrics_listen, "--metrics-listen")?;
    if !config.listen.ip().is_loopback() {
        tracing::warn!(
            "the event API has no authentication, and {} is not loopback",
            config.listen
        );
    }

    let node = match config.node_name {
        Some(name) if !name.is_empty() => name,
        _ => nix::unistd::gethostname()?.to_string_lossy().to_lowercase(),
    };
    let mut loaded = Loaded::new(config.sensor)?;
    let (drop_reasons, logger) = (loaded.drop_reasons.clone(), loaded.logger.take());
    let sensor = loaded.attach(&cgroup)?;
    sensor::release_memory();
    let log = state
        .as_ref()
        .map(|state| (state.history_path(), config.state_limit));
    let history = History::open(
        observation::Narrator {
            node: node.clone(),
            drop_reasons,
        },
        log,
    );
    let watchlist = Watchlist::new(node.clone(), &config.targets, config.apiserver_cidrs);
    tracing::info!(
        "tracing {cgroup} as node {node}; events on {}, metrics on {}",
        config.listen,
        config.metrics_listen
    );
    let tracer = Shared::new(Tracer::new(sensor, cgroup, watchlist, history));

    let saved = state
        .as_ref()
        .filter(|_| client.is_some())
        .and_then(StateDir::load_index);
    tracer.lock().start(client.is_some(), saved)?;
    let watcher = client.map(|client| Watcher::start(client, config.conversion_webhooks));
    let probe = probe::routes(tracer.clone(), config.probe);
    let result = tokio::select! {
        error = tasks::run(&tracer, watcher, state.as_ref(), logger) => error,
        () = http::serve(events, api::events(tracer.clone()).merge(probe)) => Ok(()),
        () = http::serve(metrics, api::metrics(tracer.clone())) => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let mut tracer = tracer.lock();
    tracer.drain();
    tracer.history.flush();
    if let Some(state) = &state {
        state.save_index(&tracer);
    }
    result
}
