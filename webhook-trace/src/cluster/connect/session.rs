//! What every request passes through: fresh credentials, `Retry-After` and gzip.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use jiff::Timestamp;
use kube::{Client, Config, client::Body};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use super::{
    credentials::{self, Credentials},
    kubeconfig::Chosen,
    transport,
};

const IN_CLUSTER_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Credentials that were refused or stale from the start are not obtained again any sooner.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);
/// A command's own deadline usually ends the retries first.
const MOST_RETRIES: usize = 30;

pub struct Session {
    /// Unset for a service account, whose token kube renews.
    chosen: Option<Chosen>,
    current: Mutex<Current>,
}

struct Current {
    client: Client,
    credentials: Credentials,
    obtained: Instant,
    renew_at: Option<Instant>,
}

impl Current {
    fn new(client: Client, credentials: Credentials, expiry: Option<Timestamp>) -> Self {
        let life = |expiry: Timestamp| expiry.duration_since(Timestamp::now()).try_into();
        let obtained = Instant::now();
        Self {
            client,
            credentials,
            obtained,
            renew_at: expiry.map(|expiry| obtained + life(expiry).unwrap_or(RENEWAL_PAUSE)),
        }
    }

    async fn renew(&mut self, chosen: &Chosen) -> Result<()> {
        // Requests that queue behind a failing plugin must not each run it.
        self.obtained = Instant::now();
        self.renew_at = Some(self.obtained + RENEWAL_PAUSE);
        let (credentials, expiry) = credentials::obtain(chosen).await?;
        let client = if credentials == self.credentials {
            self.client.clone()
        } else {
            transport::client(chosen, &credentials)?
        };
        *self = Self::new(client, credentials, expiry);
        Ok(())
    }
}

impl Session {
    pub async fn sign_in(chosen: Chosen) -> Result<Self> {
        let current = credentials::obtain(&chosen).await.and_then(|(it, expiry)| {
            Ok(Current::new(transport::client(&chosen, &it)?, it, expiry))
        });
        let current = current.map_err(|error| {
            anyhow!(
                "cannot use the kubeconfig's context {:?}: {error:#}. Check that `kubectl version` \
                 works with it",
                chosen.context
            )
        })?;
        Ok(Self {
            chosen: Some(chosen),
            current: current.into(),
        })
    }

    pub fn of_service_account(mut config: Config) -> Result<Self> {
        config.connect_timeout = Some(IN_CLUSTER_CONNECT_TIMEOUT);
        // kube would also retry a 503, which to a probe is the answer.
        config.default_retry = false;
        Ok(Self {
            chosen: None,
            current: Current::new(config.try_into()?, Credentials::default(), None).into(),
        })
    }

    pub fn into_client(self) -> Client {
        let is_plain = (self.chosen.iter()).any(|it| it.cluster.disable_compression == Some(true));
        let namespace = self.chosen.as_ref().and_then(|it| it.namespace.clone());
        let session = Arc::new(self);
        let service = ServiceBuilder::new()
            .layer(DecompressionLayer::new().gzip(!is_plain))
            .service_fn(move |request| Box::pin(Arc::clone(&session).send(request)));
        Client::new(service, namespace.unwrap_or("default".to_owned()))
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        // Through the pod proxy, the status and the headers may be the pod's.
        let is_proxied = head.uri.path().ends_with("/proxy/");
        let mut retries = 0;
        loop {
            let request = Request::from_parts(head.clone(), body.clone().into());
            let response = self.client().await?.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                let mut current = self.current.lock().await;
                let soonest = current.obtained + RENEWAL_PAUSE;
                current.renew_at = Some(current.renew_at.map_or(soonest, |it| it.min(soonest)));
            }
            match retry_after(&response) {
                Some(pause) if !is_proxied && retries < MOST_RETRIES => sleep(pause).await,
                _ => return Ok(response),
            }
            retries += 1;
        }
    }

    async fn client(&self) -> Result<Client> {
        let mut current = self.current.lock().await;
        if let Some(chosen) = &self.chosen
            && current.renew_at.is_some_and(|time| time <= Instant::now())
        {
            current.renew(chosen).await?;
        }
        Ok(current.client.clone())
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER);
    let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => seconds.or(Some(1)),
        status => seconds.filter(|_| status.is_server_error()),
    }
    .map(Duration::from_secs)
}
