//! Reads from the API server, a page at a time. The caller has the deadline.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::{AsyncBufReadExt, TryStreamExt};
use http::{
    Request, Response, StatusCode,
    header::{CONNECTION, DATE},
};
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{ListMeta, ObjectMeta},
    version::Info,
};
use kube::{Client, Resource, api::ListParams, client::Body, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::clock::Offset;
use crate::cluster::describe;

/// Each request in flight takes a connection of its own.
const AT_ONCE: usize = 24;
const PAGE: u32 = 250;
const LARGEST_PAGE: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("forbidden (the ClusterRole webhook-trace-viewer allows it)")]
    Forbidden,
    /// It was asked for, and the answer is still outstanding.
    #[error("no answer in time")]
    Unanswered,
    /// There is no kubeconfig, or it cannot be used.
    #[error("{0}")]
    NoCluster(String),
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for Unread {
    fn from(error: kube::Error) -> Self {
        Self::Failed(describe(&error))
    }
}

fn failed(error: impl std::fmt::Display) -> Unread {
    Unread::Failed(error.to_string())
}

/// An object of a metadata-only list or watch.
#[derive(Clone, Deserialize)]
pub struct Metadata {
    pub metadata: ObjectMeta,
}

/// A list to ask for.
pub struct List {
    pub path: String,
    pub parameters: ListParams,
    is_metadata_only: bool,
}

impl List {
    /// In one namespace, or in all.
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::at(K::url_path(&(), namespace))
    }

    pub fn at(path: String) -> Self {
        Self {
            path,
            parameters: ListParams::default().limit(PAGE),
            is_metadata_only: false,
        }
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.parameters = self.parameters.labels(selector);
        self
    }

    /// A selector takes a name as an escaped value, where a path would take it as written.
    pub fn field(mut self, field: &str, value: &str) -> Self {
        self.parameters = self.parameters.fields(&format!("{field}={value}"));
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.field("metadata.name", name)
    }

    pub fn page_size(mut self, size: u32) -> Self {
        self.parameters = self.parameters.limit(size);
        self
    }

    /// Spares etcd a scan. The API server's cache does not page, so the list must be short.
    pub fn cached(mut self) -> Self {
        self.parameters.limit = None;
        self.parameters = self.parameters.match_any();
        self
    }

    pub fn metadata_only(mut self) -> Self {
        self.is_metadata_only = true;
        self
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// Where the next page begins, if there is one.
    pub rest: Option<String>,
    pub version: String,
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    clock: Arc<Mutex<Option<Offset>>>,
    turns: Arc<Semaphore>,
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            clock: Arc::default(),
            turns: Semaphore::new(AT_ONCE).into(),
        }
    }

    /// How far the API server's clock is ahead of ours, going by the dates of its answers.
    pub fn clock(&self) -> Option<Offset> {
        *self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Objects are large, so each is reduced before the next is parsed.
    pub async fn list<K: DeserializeOwned, T>(
        &self,
        mut list: List,
        reduce: impl Fn(&K) -> T,
    ) -> Result<Vec<T>, Unread> {
        let mut all = Vec::new();
        loop {
            let page = self.page(&list, &reduce).await?;
            all.extend(page.items);
            list.parameters.continue_token = page.rest;
            if list.parameters.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn page<K: DeserializeOwned, T>(
        &self,
        list: &List,
        reduce: impl Fn(&K) -> T,
    ) -> Result<Page<T>, Unread> {
        #[derive(Deserialize)]
        struct Unparsed<'a> {
            metadata: ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let request = kube::core::Request::new(&list.path);
        let request = if list.is_metadata_only {
            request.list_metadata(&list.parameters)
        } else {
            request.list(&list.parameters)
        };
        let body = self.fetch(request.map_err(failed)?).await?;
        let page: Unparsed = serde_json::from_slice(&body).map_err(not_kubernetes)?;
        let items = page.items.into_iter().flatten();
        let items = items.map(|item| Ok(reduce(&serde_json::from_str(item.get())?)));
        Ok(Page {
            items: items.collect::<Result<_, _>>().map_err(not_kubernetes)?,
            rest: page.metadata.continue_.filter(|token| !token.is_empty()),
            version: page.metadata.resource_version.unwrap_or_default(),
        })
    }

    pub async fn version(&self) -> Result<String, Unread> {
        let body = self.fetch(get("/version")?).await?;
        let info: Info = serde_json::from_slice(&body).map_err(not_kubernetes)?;
        Ok(info.git_version)
    }

    /// Closes its connection, so that a load balancer can pick another replica for the next.
    pub async fn metrics(&self, mut take_line: impl FnMut(&str)) -> Result<(), Unread> {
        let body = self.send(closing(get("/metrics")?)).await?;
        let chunks = body.into_data_stream().map_err(std::io::Error::other);
        let mut lines = chunks.into_async_read().lines();
        while let Some(line) = lines.try_next().await.map_err(failed)? {
            take_line(&line);
        }
        Ok(())
    }

    /// Any answer is a success here. Its body is left unread.
    pub async fn raw(&self, path: &str) -> Result<Response<Body>, Unread> {
        Ok(self
            .client
            .send(closing(get(path)?).map(Body::from))
            .await?)
    }

    async fn fetch(&self, request: Request<Vec<u8>>) -> Result<Bytes, Unread> {
        let _turn = self.turns.acquire().await;
        collect(self.send(request).await?, LARGEST_PAGE).await
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Body, Unread> {
        let asked = Timestamp::now();
        let (head, body) = self
            .client
            .send(request.map(Body::from))
            .await?
            .into_parts();
        let date = head.headers.get(DATE);
        if let Some(date) = date.and_then(|it| DateTimeParser::new().parse_timestamp(it).ok()) {
            let latest = Offset::measure(asked, date, SignedDuration::from_secs(1));
            let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
            *clock = Some(clock.and_then(|it| it.overlap(latest)).unwrap_or(latest));
        }
        match head.status {
            StatusCode::OK => Ok(body),
            StatusCode::FORBIDDEN => Err(Unread::Forbidden),
            code => {
                let body = collect(body, 1 << 16).await.unwrap_or_default();
                let status = serde_json::from_slice::<Status>(&body).ok();
                let message = status.map(|it| it.message).filter(|it| !it.is_empty());
                Err(Unread::Failed(
                    message.unwrap_or(format!("it answered {code}")),
                ))
            }
        }
    }
}

pub async fn collect(body: Body, limit: usize) -> Result<Bytes, Unread> {
    let whole = Limited::new(body, limit).collect().await;
    Ok(whole.map_err(failed)?.to_bytes())
}

fn get(path: &str) -> Result<Request<Vec<u8>>, Unread> {
    Request::get(path).body(Vec::new()).map_err(failed)
}

fn closing(mut request: Request<Vec<u8>>) -> Request<Vec<u8>> {
    let close = http::HeaderValue::from_static("close");
    request.headers_mut().insert(CONNECTION, close);
    request
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn not_kubernetes(error: serde_json::Error) -> Unread {
    Unread::Failed(format!("its answer is not that of an API server: {error}"))
}
