//! Finds agents, and reads their event API.

mod ask;
mod discover;
mod follow;
mod transport;

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use http::Method;
use serde::de::DeserializeOwned;

use self::transport::Line;
pub use self::{
    ask::{ask_all, ask_all_within},
    discover::{AgentOptions, Finder, Scope, TUNNEL_LABELS},
    follow::{Follower, Notice},
};
use crate::model::{AgentStatus, Change, Event, EventLine};

/// Each port-forward costs the API server a connection to a kubelet.
const AT_ONCE: usize = 16;
/// For an answer to begin, and for each next piece of it. A followed stream beats faster.
const AGENT_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Clone)]
pub struct Agent {
    /// Its node, or the address that `--agent` gave.
    pub label: String,
    line: Line,
}

/// Which part of an agent's history to read.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// A webhook, a configuration or a backend.
    pub name: Option<String>,
    /// Measured on the agent's clock, which may differ from ours.
    pub since: Option<Duration>,
    /// The latest so many failures, and as many successes, of each backend.
    pub limit: Option<usize>,
    pub failures: bool,
    pub cursor: Option<String>,
}

impl Query {
    fn path(&self, route: &str, follow: bool) -> String {
        let parameters = [
            ("name", self.name.clone()),
            (
                "since",
                self.since.map(|since| since.as_secs_f64().to_string()),
            ),
            ("limit", self.limit.map(|limit| limit.to_string())),
            ("cursor", self.cursor.clone()),
            ("failures", self.failures.then(|| "true".to_owned())),
            ("follow", follow.then(|| "true".to_owned())),
        ];
        let given = parameters
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        format!(
            "/v1/{route}?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(given)
                .finish()
        )
    }
}

impl Agent {
    /// Takes over how a newer listing reaches the same node, unless that is how it does already.
    pub fn reroute(&mut self, newer: Self) {
        if !self.line.is_like(&newer.line) {
            self.line = newer.line;
        }
    }

    pub async fn status(&self, name: Option<&str>) -> Result<AgentStatus> {
        let query = Query {
            name: name.map(str::to_owned),
            ..Query::default()
        };
        self.json(Method::GET, &query.path("status", false)).await
    }

    pub async fn changes(&self, query: &Query) -> Result<Vec<Change>> {
        self.json(Method::GET, &query.path("changes", false)).await
    }

    /// The events, and the cursor to go on from.
    pub async fn events(&self, query: &Query) -> Result<(Vec<Event>, String)> {
        let mut lines = std::pin::pin!(self.lines(query, false).await?);
        let (mut events, mut end) = (Vec::new(), None);
        while let Some(line) = lines.try_next().await? {
            match line.event {
                Some(event) => events.push(event),
                None => end = Some(line.cursor),
            }
        }
        Ok((events, end.context("its answer was cut short")?))
    }

    pub async fn json<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        let lines: Vec<_> = self.line.request(method, path).await?.try_collect().await?;
        serde_json::from_slice(&lines.concat())
            .context("its answer is not that of a webhook-trace agent")
    }

    async fn lines(
        &self,
        query: &Query,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<EventLine>> + use<>> {
        let lines = self
            .line
            .request(Method::GET, &query.path("events", follow))
            .await?;
        Ok(lines.map(|line| {
            serde_json::from_slice(&line?)
                .context("its answer is not that of a webhook-trace agent")
        }))
    }
}
