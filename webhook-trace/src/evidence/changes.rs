//! Watches that say which object to read again. They carry metadata alone.

use std::time::Duration;

use futures::{StreamExt, stream, stream::LocalBoxStream};
use k8s_openapi::{
    api::{core::v1::Service, discovery::v1::EndpointSlice},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{api::WatchParams, core::WatchEvent};
use tokio::time::{sleep, timeout};

use super::{
    api::{Api, List, Metadata, Unread},
    objects::specs,
};
use crate::model::WebhookKind;

/// The API server ends a watch before this, so a longer silence is a dead link.
const SILENCE: Duration = Duration::from_mins(5);
/// A proxy may end every watch at once.
const REOPEN_PAUSE: Duration = Duration::from_secs(1);

pub enum Watched {
    Definitions(WebhookKind),
    Services,
    /// With a label selector.
    Slices(String),
}

/// Ends when changes may have been missed.
pub type Changes = LocalBoxStream<'static, ObjectMeta>;

/// Whatever changes after this has returned is in the stream.
pub async fn watch(api: &Api, watched: &Watched) -> Result<Changes, Unread> {
    let list = match watched {
        Watched::Definitions(kind) => specs::list(kind),
        Watched::Services => List::of::<Service>(None),
        Watched::Slices(selector) => List::of::<EndpointSlice>(None).labels(selector),
    };
    let list = list.metadata_only().page_size(1);
    let version = api.page(&list, |_: &Metadata| ()).await?.version;
    let mut watch = Watch {
        api: api.clone(),
        list,
        version,
        events: stream::empty().boxed_local(),
    };
    watch.open().await?;
    let changes = stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)));
    Ok(changes.boxed_local())
}

struct Watch {
    api: Api,
    list: List,
    version: String,
    events: LocalBoxStream<'static, kube::Result<WatchEvent<Metadata>>>,
}

impl Watch {
    async fn open(&mut self) -> kube::Result<()> {
        let parameters = WatchParams {
            label_selector: self.list.parameters.label_selector.clone(),
            ..WatchParams::default()
        };
        let request = kube::core::Request::new(&self.list.path);
        let request = request.watch_metadata(&parameters, &self.version);
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.events = self.api.client.request_events(request).await?.boxed_local();
        Ok(())
    }

    async fn next(&mut self) -> Option<ObjectMeta> {
        use WatchEvent::{Added, Bookmark, Deleted, Error, Modified};
        loop {
            match timeout(SILENCE, self.events.next()).await.ok()? {
                Some(Ok(Added(object) | Modified(object) | Deleted(object))) => {
                    self.version = object.metadata.resource_version.clone()?;
                    return Some(object.metadata);
                }
                Some(Ok(Bookmark(mark))) => self.version = mark.metadata.resource_version,
                Some(Ok(Error(_)) | Err(_)) => return None,
                None => {
                    sleep(REOPEN_PAUSE).await;
                    timeout(SILENCE, self.open()).await.ok()?.ok()?;
                }
            }
        }
    }
}
