//! A plain HTTP front for the API server, which sheds load and has a clock of its own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use webhook_trace_lab::cluster::NodeId;
use webhook_trace_lab::desk::Desk;
use webhook_trace_lab::relay::{ANY_LOOPBACK_PORT, Listener};

pub const RETRY_AFTER: u64 = 2;

pub struct Front {
    /// When each path was asked for.
    pub requests: Arc<Mutex<BTreeMap<String, Vec<Instant>>>>,
    _listener: Listener,
}

impl Front {
    /// The first request for each path gets a 429.
    pub fn put_before(desk: &mut Desk, date: &'static str) -> Result<Self> {
        let (api, requests) = (
            desk.lab.api.clone(),
            Arc::<Mutex<BTreeMap<_, Vec<_>>>>::default(),
        );
        let (log, net) = (Arc::clone(&requests), &desk.lab.node(NodeId::Cp).host.net);
        let listener = Listener::start(net, ANY_LOOPBACK_PORT, move |mut client, _| {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head
                .first()
                .and_then(|line| line.split(' ').nth(1))
                .context("no request")?;
            let mut log = log.lock().unwrap();
            let times = log.entry(path.to_owned()).or_default();
            times.push(Instant::now());
            let is_first = times.len() == 1;
            drop(log);
            let (code, body) = if is_first {
                (429, "Too many requests, please try again later.".to_owned())
            } else {
                api.request("GET", path, None)
                    .map(|it| (it.code, it.body))?
            };
            let head = format!(
                "HTTP/1.1 {code} -\r\nDate: {date}\r\nRetry-After: {RETRY_AFTER}\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            Ok(write!(client, "{head}\r\n\r\n{body}")?)
        })?;
        let server = json!({"server": format!("http://{}", listener.address)});
        desk.edit_kubeconfig("front", |cluster, user| {
            (*cluster, *user) = (server, json!({}));
        })?;
        Ok(Self {
            requests,
            _listener: listener,
        })
    }
}
