//! Reads from the API server, with a deadline on every request.

use std::{fmt::Debug, time::Duration};

use http::{Request, Response, StatusCode, header::CONNECTION};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Resource, api::ListParams, client::Body};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::cluster::describe;

/// One source that hangs must still leave an answer within five seconds.
pub const SOURCE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unread {
    #[error("forbidden (the ClusterRole webhook-trace-viewer allows it)")]
    Forbidden,
    #[error("no answer in time")]
    TimedOut,
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for Unread {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.is_forbidden() => Self::Forbidden,
            _ => Self::Failed(describe(&error)),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    deadline: Option<Instant>,
}

impl Api {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            deadline: None,
        }
    }

    /// For a series of requests that must end together.
    pub fn with_one_deadline(&self) -> Self {
        Self {
            deadline: Some(self.deadline()),
            ..self.clone()
        }
    }

    pub fn within(&self, time_limit: Duration) -> Self {
        Self {
            client: self.client.clone(),
            deadline: Some(Instant::now() + time_limit),
        }
    }

    fn deadline(&self) -> Instant {
        self.deadline
            .unwrap_or_else(|| Instant::now() + SOURCE_TIMEOUT)
    }

    async fn bounded<T>(&self, read: impl Future<Output = Result<T, Unread>>) -> Result<T, Unread> {
        timeout_at(self.deadline(), read)
            .await
            .unwrap_or(Err(Unread::TimedOut))
    }

    /// In one namespace, or in all.
    pub async fn list<K>(
        &self,
        namespace: Option<&str>,
        which: &ListParams,
    ) -> Result<Vec<K>, Unread>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let request = kube::core::Request::new(K::url_path(&(), namespace)).list(which);
        let request = request.map_err(|error| Unread::Failed(error.to_string()))?;
        let list = async {
            Ok(self
                .client
                .request::<kube::core::ObjectList<K>>(request)
                .await?
                .items)
        };
        self.bounded(list).await
    }

    /// `None` if there is no such object.
    pub async fn get<K>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>, Unread>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        // A list takes the name as an escaped value, where a path would take it as written.
        let only = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(self.list(namespace, &only).await?.pop())
    }

    pub async fn version(&self) -> Result<String, Unread> {
        self.bounded(async { Ok(self.client.apiserver_version().await?.git_version) })
            .await
    }

    /// It closes its connection, so that a load balancer can pick another replica for the next.
    pub async fn metrics(&self) -> Result<String, Unread> {
        let response = self.raw("/metrics", 256 << 20).await?;
        match response.status() {
            StatusCode::OK => response.into_body(),
            StatusCode::FORBIDDEN => Err(Unread::Forbidden),
            status => Err(Unread::Failed(format!("it answered {status}"))),
        }
    }

    /// The response has its body if that comes in time and is at most `limit` bytes long.
    pub async fn raw(
        &self,
        path: &str,
        limit: usize,
    ) -> Result<Response<Result<String, Unread>>, Unread> {
        let failed = |error: &dyn std::error::Error| Unread::Failed(error.to_string());
        let request = Request::get(path)
            .header(CONNECTION, "close")
            .body(Body::empty());
        let request = request.map_err(|error| failed(&error))?;
        let response = self
            .bounded(async { Ok(self.client.send(request).await?) })
            .await?;
        let (head, body) = response.into_parts();
        let body = self.bounded(async {
            let body = Limited::new(body, limit)
                .collect()
                .await
                .map_err(|error| failed(&*error))?;
            Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned())
        });
        Ok(Response::from_parts(head, body.await))
    }
}
