//! One watch, and what we keep of its objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::describe;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// A watch that has lasted this long has recovered.
const STEADY: Duration = Duration::from_secs(30);

type Key = (String, String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    pub(super) message: String,
    /// Retrying will not help until somebody changes a role or a credential.
    pub(super) denied: bool,
}

pub(super) struct Store<K, T> {
    api: Api<K>,
    config: watcher::Config,
    stream: Option<BoxStream<'static, watcher::Result<Event<K>>>>,
    retry: Option<Instant>,
    delay: Duration,
    started: Instant,
    /// During a list, what it has not shown yet. Until it ends, we go on using them.
    unconfirmed: BTreeSet<Key>,
    pub(super) items: BTreeMap<Key, T>,
    /// It has been listed to the end at least once.
    pub(super) listed: bool,
    /// What it finds now may be old news.
    pub(super) is_listing: bool,
    pub(super) trouble: Option<Trouble>,
}

impl<K, T> Store<K, T>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    T: PartialEq,
{
    /// It watches nothing until [`start`](Self::start). Small pages keep the peak of a list low.
    pub(super) fn new(client: &Client, page_size: u32) -> Self {
        Self {
            api: Api::all(client.clone()),
            config: watcher::Config::default().page_size(page_size),
            stream: None,
            retry: None,
            delay: FIRST_RETRY,
            started: Instant::now(),
            unconfirmed: BTreeSet::new(),
            items: BTreeMap::new(),
            listed: false,
            is_listing: false,
            trouble: None,
        }
    }

    pub(super) fn start(&mut self) {
        self.stream = Some(watcher::watcher(self.api.clone(), self.config.clone()).boxed());
        (self.retry, self.started, self.is_listing) = (None, Instant::now(), true);
    }

    pub(super) fn select(&mut self, labels: &str) {
        self.config.label_selector = Some(labels.to_owned());
        if self.retry.is_none() {
            self.start();
        }
    }

    /// Waits until the items or the watch's health change. Safe to cancel.
    pub(super) async fn changed(&mut self, mut reduce: impl FnMut(K) -> Option<T>) {
        loop {
            if let Some(retry) = self.retry {
                tokio::time::sleep_until(retry).await;
                self.start();
            }
            let Some(stream) = &mut self.stream else {
                return std::future::pending().await;
            };
            let changed = match stream.next().await {
                Some(Ok(event)) => self.apply(event, &mut reduce),
                Some(Err(error)) => self.fail(&error),
                None => self.fail(&watcher::Error::NoResourceVersion),
            };
            if changed {
                return;
            }
        }
    }

    fn apply(&mut self, event: Event<K>, reduce: impl FnOnce(K) -> Option<T>) -> bool {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        match event {
            Event::Init => self.unconfirmed = self.items.keys().cloned().collect(),
            Event::InitApply(object) => {
                self.put(key(&object), reduce(object));
            }
            Event::InitDone => {
                let gone = std::mem::take(&mut self.unconfirmed);
                self.items.retain(|key, _| !gone.contains(key));
                (self.listed, self.is_listing, self.trouble) = (true, false, None);
                return true;
            }
            Event::Apply(object) => return self.put(key(&object), reduce(object)),
            Event::Delete(object) => {
                let key = key(&object);
                // The reducer sees it too, so that it knows of every object that the watch spoke of.
                reduce(object);
                return self.put(key, None);
            }
        }
        false
    }

    fn put(&mut self, key: Key, item: Option<T>) -> bool {
        self.unconfirmed.remove(&key);
        if self.items.get(&key) == item.as_ref() {
            return false;
        }
        match item {
            Some(item) => self.items.insert(key, item),
            None => self.items.remove(&key),
        };
        true
    }

    /// kube would resume in silence. Listing again tells us when the index is current.
    fn fail(&mut self, error: &watcher::Error) -> bool {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        let (reason, code) = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
                match error {
                    kube::Error::Api(status) => (describe(error), status.code),
                    _ => (describe(error), 0),
                }
            }
            WatchError(status) => (status.message.clone(), status.code),
            NoResourceVersion => (error.to_string(), 0),
        };
        let plural = K::plural(&());
        let remedy = match code {
            401 => "The API server does not accept these credentials: renew them".to_owned(),
            403 => format!(
                "Grant list and watch on {plural}, as the ClusterRole in \
                 deploy/webhook-trace.yaml does"
            ),
            _ => "Tracing goes on, and so do retries".to_owned(),
        };
        if self.started.elapsed() > STEADY {
            self.delay = FIRST_RETRY;
        }
        // Thousands of agents lose the API server at the same moment.
        self.retry = Some(Instant::now() + self.delay.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.delay = (self.delay * 2).min(LAST_RETRY);
        self.stream = None;
        self.trouble = Some(Trouble {
            message: format!("cannot watch {plural}: {reason}. {remedy}"),
            denied: matches!(code, 401 | 403),
        });
        true
    }
}
