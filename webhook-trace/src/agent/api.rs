//! The routes of the event API and of the metrics port. `docs/api.md` describes them.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Query, State},
    http::{Extensions, HeaderMap, StatusCode, Version, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use bytes::Bytes;
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use tokio::sync::watch;
use tower_http::{CompressionLevel, compression::CompressionLayer};

use super::{
    history::{Selection, SharedHistory},
    metrics,
    survey::Surveyor,
    tracer::Shared,
};
use crate::model::{EventLine, LatestWebhooks};

/// Lets a follower tell a quiet agent from a dead tunnel.
const HEARTBEAT: Duration = Duration::from_secs(5);

type Answer<T> = Result<T, (StatusCode, String)>;

pub(super) fn events(tracer: Shared, surveyor: Surveyor) -> Router {
    Router::new()
        .route(
            "/v1/status",
            get(status).with_state((tracer.clone(), surveyor)),
        )
        .route("/v1/events", get(stream_events))
        .route("/v1/changes", get(changes))
        .with_state(tracer)
        .layer(
            CompressionLayer::new()
                .quality(CompressionLevel::Fastest)
                .compress_when(is_wanted),
        )
}

/// Marks an answer that may be compressed. `Accept-Encoding` is not enough: Go sends that unasked.
#[derive(Clone)]
struct Compress;

fn is_wanted(_: StatusCode, _: Version, _: &HeaderMap, extensions: &Extensions) -> bool {
    extensions.get::<Compress>().is_some()
}

pub(super) fn metrics(tracer: Shared) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(tracer)
}

#[derive(Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are the query's")]
struct Parameters {
    name: Option<String>,
    since: Option<String>,
    until: Option<String>,
    cursor: Option<u64>,
    limit: Option<usize>,
    #[serde(default)]
    failures: bool,
    #[serde(default)]
    follow: bool,
    /// This and `compact` are between our own client and agent, and may change.
    #[serde(default)]
    own: bool,
    #[serde(default)]
    compact: bool,
}

impl Parameters {
    /// A compressor would hold back a followed stream's lines.
    fn compression(&self) -> Option<Extension<Compress>> {
        (self.compact && !self.follow).then_some(Extension(Compress))
    }

    fn selection(&self) -> Answer<Selection> {
        Ok(Selection {
            name: self.name.clone(),
            since: time("since", self.since.as_deref())?.unwrap_or(Timestamp::MIN),
            until: time("until", self.until.as_deref())?.unwrap_or(Timestamp::MAX),
            limit: self.limit,
            failures: self.failures,
        })
    }
}

/// `text` is a time, or a number of seconds before the node's own clock.
fn time(parameter: &str, text: Option<&str>) -> Answer<Option<Timestamp>> {
    let time = text.map(|text| match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            let ago = SignedDuration::try_from_secs_f64(seconds);
            let time = ago.and_then(|ago| Timestamp::now().checked_sub(ago));
            Ok(time.unwrap_or(Timestamp::MIN))
        }
        _ => text.parse(),
    });
    time.transpose().map_err(|_| {
        let why = format!("{parameter} must be an RFC 3339 time or a number of seconds\n");
        (StatusCode::BAD_REQUEST, why)
    })
}

fn internal(error: impl Into<anyhow::Error>) -> (StatusCode, String) {
    (
        StatusCode::INTERNAL_SERVER_ERROR,
        format!("{:#}\n", error.into()),
    )
}

async fn status(
    State((tracer, surveyor)): State<(Shared, Surveyor)>,
    Query(parameters): Query<Parameters>,
) -> Answer<impl IntoResponse> {
    tracer.lock().drain();
    // An endpoint that came during the survey would look as if no process had its address.
    for _ in 0..3 {
        let wanted = tracer.lock().watchlist.maybe_local();
        surveyor.refresh(true).await.map_err(internal)?;
        if tracer.lock().watchlist.maybe_local().is_subset(&wanted) {
            break;
        }
    }
    let mut status = tracer.lock().status().map_err(internal)?;
    if let Some(name) = &parameters.name {
        status.backends.retain(|backend| backend.is_named(name));
    }
    if parameters.own {
        status.keep_own();
    }
    Ok((parameters.compression(), Json(status)))
}

async fn changes(
    State(tracer): State<Shared>,
    Query(parameters): Query<Parameters>,
) -> Answer<impl IntoResponse> {
    let selection = parameters.selection()?;
    let tracer = tracer.lock();
    let mut changes = tracer.history.lock().changes(&selection);
    if let Some(name) = &parameters.name {
        let named = tracer.watchlist.backends().map(|watched| &watched.identity);
        let named: Vec<_> = named.filter(|identity| identity.is_named(name)).collect();
        changes.retain(|change| {
            change.backend == *name
                || named
                    .iter()
                    .any(|identity| *identity.name == change.backend)
        });
    }
    Ok((parameters.compression(), Json(changes)))
}

async fn scrape(State(tracer): State<Shared>) -> Answer<impl IntoResponse> {
    let status = tracer.lock().status().map_err(internal)?;
    let expiries = tracer.lock().expiries.by_backend();
    Ok((
        [(CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        metrics::render(&status, &expiries).map_err(internal)?,
    ))
}

async fn ready(State(tracer): State<Shared>) -> (StatusCode, &'static str) {
    let tracer = tracer.lock();
    let why = match (&tracer.index, tracer.node.is_surveyed) {
        (Some(_), true) => return (StatusCode::OK, "ok\n"),
        (Some(_), false) => "still looking for the node's pods\n",
        (None, _) => "no index yet: see the agent's log\n",
    };
    (StatusCode::SERVICE_UNAVAILABLE, why)
}

async fn stream_events(
    State(shared): State<Shared>,
    Query(parameters): Query<Parameters>,
) -> Answer<impl IntoResponse> {
    let selection = parameters.selection()?;
    let mut tracer = shared.lock();
    tracer.drain();
    let history = tracer.history.lock();
    let latest = history.subscribe();
    let history_ends = Some(*latest.borrow());
    let reader = Reader {
        history: tracer.history.clone(),
        selection,
        cursor: parameters
            .cursor
            .map_or(0, |cursor| history.resume_from(cursor)),
        history_ends,
        latest,
        follow: parameters.follow,
        sent: parameters.compact.then(LatestWebhooks::default),
    };
    let chunks = futures::stream::unfold(reader, async |mut reader| {
        let chunk = reader.next().await?;
        Some((Ok::<_, Infallible>(chunk), reader))
    });
    Ok((
        [(CONTENT_TYPE, "application/x-ndjson")],
        parameters.compression(),
        // The compressor reads on after the end.
        Body::from_stream(chunks.fuse()),
    ))
}

/// A client is only a cursor into the history, so a slow one holds no memory.
struct Reader {
    history: SharedHistory,
    selection: Selection,
    cursor: u64,
    /// `None` once the line that marks the end of the history is sent.
    history_ends: Option<u64>,
    latest: watch::Receiver<u64>,
    follow: bool,
    /// Unset if each event is to repeat its webhooks.
    sent: Option<LatestWebhooks>,
}

impl Reader {
    async fn next(&mut self) -> Option<Bytes> {
        if self.history_ends.is_none() {
            if !self.follow {
                return None;
            }
            let _ = tokio::time::timeout(
                HEARTBEAT,
                self.latest.wait_for(|latest| *latest > self.cursor),
            )
            .await;
        }
        // Formatting a storm for one client must not keep the ring buffer waiting.
        tokio::task::yield_now().await;
        let until = self.history_ends.unwrap_or_else(|| *self.latest.borrow());
        let page = self
            .history
            .lock()
            .events(&self.selection, self.cursor, until);
        let mut chunk = Vec::new();
        let mut gap = page.gap;
        let mut write = |cursor: u64, event| {
            let (cursor, gap) = (cursor.to_string(), std::mem::take(&mut gap));
            let mut line = EventLine {
                cursor,
                event,
                gap,
                same_webhooks: false,
            };
            if let Some(sent) = &mut self.sent {
                sent.leave_out(&mut line);
            }
            if serde_json::to_writer(&mut chunk, &line).is_ok() {
                chunk.push(b'\n');
            }
        };
        page.events
            .into_iter()
            .for_each(|(cursor, event)| write(cursor, Some(event)));
        self.cursor = page.cursor;
        if self.cursor >= until {
            write(self.cursor, None);
            (self.history_ends, self.selection.limit) = (None, None);
        }
        Some(chunk.into())
    }
}
