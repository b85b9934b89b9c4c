//! Looks at the node: what listens in its pods, and which datapaths it has.
//!
//! On a large node that takes long, so it runs on a thread of its own and holds the tracer's lock
//! only before and after.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{datapaths, listeners::Listeners, tracer::Shared};
use crate::sensor::DropReasons;

/// A pod can start or die, and a device appear, without any listener changing.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Surveyor(Arc<Mutex<Survey>>);

struct Survey {
    tracer: Shared,
    listeners: Listeners,
    drop_reasons: DropReasons,
    began: Option<Instant>,
}

impl Surveyor {
    pub(super) fn new(tracer: Shared, listeners: Listeners, drop_reasons: DropReasons) -> Self {
        Self(Arc::new(Mutex::new(Survey {
            tracer,
            listeners,
            drop_reasons,
            began: None,
        })))
    }

    /// Returns once the tracer knows the node as it is now. `is_asked` means that a client waits.
    pub(super) async fn refresh(&self, is_asked: bool) -> Result<()> {
        let mut survey = self.0.clone().lock_owned().await;
        let is_recent = survey.began.is_some_and(|began| began.elapsed() < FRESH);
        if is_recent && !survey.tracer.lock().node.has_news {
            return Ok(());
        }
        spawn_blocking(move || survey.run(is_asked)).await?
    }
}

impl Survey {
    fn run(&mut self, is_asked: bool) -> Result<()> {
        self.began = Some(Instant::now());
        let (wanted, news) = {
            let mut tracer = self.tracer.lock();
            tracer.node.has_news = false;
            let news = mem::take(&mut tracer.node.listen_records);
            (tracer.watchlist.maybe_local(), news)
        };
        for (record, time) in news {
            self.listeners.note(&record, time);
        }
        let pods = self.listeners.scan(&wanted, is_asked);
        let datapaths = datapaths::find(&self.drop_reasons)
            .map_err(|error| format!("the node's devices cannot be listed: {error}"));
        self.tracer.lock().note_survey(pods, datapaths)
    }
}
